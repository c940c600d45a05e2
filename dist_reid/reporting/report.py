"""A run's report: one page that needs no other file, no network and no script."""

from collections import Counter
from datetime import timedelta
from pathlib import Path
from typing import Any

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from dist_reid.config import DEMO_DATA
from dist_reid.errors import UserError
from dist_reid.files import atomic_write
from dist_reid.reporting import charts
from dist_reid.reporting.record import Record, read_records
from dist_reid.reporting.snapshot import load_snapshot
from dist_reid.reporting.verdicts import judge


def write_report(folder: Path) -> Path:
    """Write report.html in a run's folder, from what the run has finished so far."""
    try:
        settings = _read_settings(folder / "config.yaml")
        records = _comparable(read_records(folder / "metrics.jsonl"))
    except OSError as error:
        raise UserError(
            f"Cannot read {error.filename}: {error.strerror}."
            " Name a run's folder, which is the --out of `dist-reid train`."
        ) from error
    seconds: Counter[str] = Counter()
    for record in records:
        seconds.update(record.seconds)
    templates = Environment(
        loader=PackageLoader("dist_reid.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("report.html").render(
        name=folder.resolve().name,
        settings=settings,
        demo=settings.get("data.path") == DEMO_DATA,
        epoch=records[-1].epoch if records else None,
        headlines=_headlines(records, seconds.total()),
        protocol=next((r.protocol for r in reversed(records) if r.protocol), {}).get("description"),
        verdicts=judge(records, proxies=bool(settings.get("memory.proxy_weight"))),
        charts=charts.chart_sections(records),
        plot=charts,
        seconds=+seconds,
        snapshot=load_snapshot(folder),
    )
    path = folder / "report.html"
    with atomic_write(path, private=True) as partial:  # As the checkpoints are.
        partial.write_text(page, encoding="utf-8", errors="replace")
    return path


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


def _headlines(records: list[Record], seconds: float) -> list[tuple[str, str, str]]:
    """The figures at the top, each as a name, a value and a note."""
    headlines = []
    for name, key in ("mAP", "mean_ap"), ("Rank-1", "rank1"):
        scores = [(r.epoch, getattr(r, key)) for r in records if getattr(r, key) is not None]
        if scores:
            (first_epoch, first), (epoch, last) = scores[0], scores[-1]
            start = f", from {first:.1%} at epoch {first_epoch}" if epoch > first_epoch else ""
            headlines.append((name, f"{last:.1%}", f"at epoch {epoch}{start}"))
    if records and (latest := records[-1]).epoch:
        note = f"of {latest.images:,} images, with {latest.outliers:,} outliers"
        headlines.append(("Clusters", f"{latest.clusters:,}", note))
    if records:
        headlines.append(("Time", str(timedelta(seconds=round(seconds))), "in the timed stages"))
    return headlines
