"""Several runs on one page: their last figures, their curves, and the settings that differ."""

import os
from pathlib import Path

from dist_reid.errors import UserError
from dist_reid.reporting import charts
from dist_reid.reporting.pages import write_html
from dist_reid.reporting.record import Record
from dist_reid.reporting.report import headlines, read_run

MOST_RUNS = 16


def write_comparison(folders: list[Path], path: Path) -> None:
    if len(folders) > MOST_RUNS:
        raise UserError(f"A page compares {MOST_RUNS} runs at most. Name fewer.")
    shared = os.path.commonpath([folder.resolve().parent for folder in folders])
    runs = {str(folder.resolve().relative_to(shared)): read_run(folder) for folder in folders}
    records = {name: run.records for name, run in runs.items()}
    keys = dict.fromkeys(key for run in runs.values() for key in run.settings)
    settings = {key: [run.settings.get(key, "") for run in runs.values()] for key in keys}
    figures = [{title: value for title, value, _ in headlines(x)} for x in records.values()]
    protocols = {name: _last_protocol(x) for name, x in records.items()}
    write_html(
        path,
        "comparison.html",
        names=list(runs),
        figures={
            title: [run.get(title, "") for run in figures] for run in figures for title in run
        },
        protocols={name: x["description"] for name, x in protocols.items() if x},
        # A run of release 0.1.0 does not say what it was scored on.
        comparable=len({x.get("fingerprint", name) for name, x in protocols.items()}) == 1,
        charts=charts.compared_charts(records),
        plot=charts,
        settings={
            key: values for key, values in settings.items() if len(set(map(str, values))) > 1
        },
    )


def _last_protocol(records: list[Record]) -> dict[str, str]:
    return next((record.protocol for record in reversed(records) if record.protocol), {})
