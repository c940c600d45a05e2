"""A run's report: one page that needs no other file, no network and no script."""

from collections import Counter
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from dist_reid.config import DEMO_DATA
from dist_reid.errors import UserError
from dist_reid.reporting import charts
from dist_reid.reporting.pages import write_html
from dist_reid.reporting.record import Record, read_records
from dist_reid.reporting.snapshot import load_snapshot
from dist_reid.reporting.verdicts import judge


class StoredRun(NamedTuple):
    settings: dict[str, Any]
    records: list[Record]


def read_run(folder: Path) -> StoredRun:
    try:
        settings = _read_settings(folder / "config.yaml")
        return StoredRun(settings, _comparable(read_records(folder / "metrics.jsonl")))
    except OSError as error:
        raise UserError(
            f"Cannot read {error.filename}: {error.strerror}."
            " Name a run's folder, which is the --out of `dist-reid train`."
        ) from error


def write_report(folder: Path) -> Path:
    """Write report.html in a run's folder, from what the run has finished so far."""
    settings, records = read_run(folder)
    write_html(
        folder / "report.html",
        "report.html",
        name=folder.resolve().name,
        settings=settings,
        demo=settings.get("data.path") == DEMO_DATA,
        epoch=records[-1].epoch if records else None,
        headlines=headlines(records),
        protocol=next((r.protocol for r in reversed(records) if r.protocol), {}).get("description"),
        verdicts=judge(records, proxies=bool(settings.get("memory.proxy_weight"))),
        charts=charts.chart_sections(records),
        plot=charts,
        seconds=_seconds(records),
        snapshot=load_snapshot(folder),
    )
    return folder / "report.html"


def _seconds(records: list[Record]) -> Counter[str]:
    return sum((Counter(record.seconds) for record in records), Counter[str]())


def _read_settings(path: Path) -> dict[str, Any]:
    """Values by dotted key. They are not checked, so that any version's run can be reported."""
    try:
        tree = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError:
        tree = None
    if not isinstance(tree, dict):
        raise UserError(f"{path} does not hold a run's settings. Restore it from a copy.")
    settings: dict[str, Any] = {}
    for section, values in tree.items():
        if isinstance(values, dict):
            settings |= {f"{section}.{key}": value for key, value in values.items()}
        else:
            settings[str(section)] = values
    return settings


def _comparable(records: list[Record]) -> list[Record]:
    """Without the scores that were taken on another test set than the last one."""
    tests = [record.protocol.get("fingerprint") for record in records]
    last = next(filter(None, reversed(tests)), None)
    unscored: dict[str, Any] = {"mean_ap": None, "rank1": None, "cmc": []}
    return [
        record if test in (None, last) else record.model_copy(update=unscored)
        for record, test in zip(records, tests, strict=True)
    ]


def headlines(records: list[Record]) -> list[tuple[str, str, str]]:
    """The figures at the top, each as a name, a value and a note."""
    figures = []
    for name, key in ("mAP", "mean_ap"), ("Rank-1", "rank1"):
        scores = [(r.epoch, getattr(r, key)) for r in records if getattr(r, key) is not None]
        if scores:
            (first_epoch, first), (epoch, last) = scores[0], scores[-1]
            start = f", from {first:.1%} at epoch {first_epoch}" if epoch > first_epoch else ""
            figures.append((name, f"{last:.1%}", f"at epoch {epoch}{start}"))
    if records and (latest := records[-1]).epoch:
        note = f"of {latest.images:,} images, with {latest.outliers:,} outliers"
        figures.append(("Clusters", f"{latest.clusters:,}", note))
        if latest.estimates:
            basis = f"from {latest.estimates['answers']} random answers, before training on them"
            for name, form in ("precision", ".0%"), ("individuals", ","):
                low, best, high = (format(x, form) for x in latest.estimates[name])
                figures.append((name.title(), best, f"95% interval {low} to {high}; {basis}"))
    if records:
        spent = timedelta(seconds=round(_seconds(records).total()))
        figures.append(("Time", str(spent), "in the timed stages"))
    return figures
