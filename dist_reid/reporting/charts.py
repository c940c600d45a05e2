"""The report's line charts: which there are, and where their marks go in an SVG."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from dist_reid.reporting.record import Record

LEFT, RIGHT, TOP, BOTTOM = 46, 328, 8, 158  # The plot's edges, in a picture of 340 x 184.
_SCORES = {
    "ami": "Adjusted mutual info",
    "ari": "Adjusted Rand index",
    "fowlkes_mallows": "Fowlkes-Mallows index",
    "v_measure": "V-measure",
}

Series = Iterable[tuple[int, float | None]]


class Mark(NamedTuple):
    x: float
    y: float
    text: str


class Chart(NamedTuple):
    title: str
    axis: str
    lines: dict[str, list[Mark]]
    x_ticks: list[Mark]
    y_ticks: list[Mark]


def chart_sections(records: list[Record]) -> dict[str, list[Chart]]:
    """The charts that have something to show, by section."""
    trained = [record for record in records if record.epoch]

    def field(name: str, among: list[Record] = trained) -> Series:
        return [(record.epoch, getattr(record, name)) for record in among]

    def entry(name: str, key: str) -> Series:
        return [(record.epoch, getattr(record, name).get(key)) for record in trained]

    def score(key: str) -> dict[str, Series]:
        before = entry("clustering_uncalibrated", key)
        if any(value is not None for _, value in before):
            return {"After calibration": entry("clustering", key), "Before": before}
        return {"": entry("clustering", key)}

    ranked = [record for record in records if record.cmc]
    ends = {f"Epoch {r.epoch}": enumerate(r.cmc, 1) for r in ranked[-1:] + ranked[:1]}
    scores = {"mAP": field("mean_ap", records), "Rank-1": field("rank1", records)}
    shares = {"Outliers": field("outlier_share"), "Largest cluster": field("largest_share")}
    stages = dict.fromkeys(stage for record in trained for stage in record.seconds)
    names = dict.fromkeys(name for record in trained for name in record.losses)
    terms = {name: entry("losses", name) for name in names if len(names) > 1}
    sections = {
        "retrieval": [
            line_chart("Scores", scores, percent=True),
            line_chart("Queries matched (CMC)", ends, percent=True, axis="rank"),
        ],
        "training": [
            line_chart("Loss", {"total" if terms else "": field("loss")} | terms),
            line_chart("Clusters", {"": field("clusters")}),
            line_chart("Share of the images", shares, percent=True),
            line_chart("Stability of the labels", {"": field("stability")}),
            line_chart("Cross-camera clusters", {"": field("cross_camera_share")}, percent=True),
            line_chart("Clustering radius (eps)", {"": field("eps")}),
            line_chart("Learning rate", {"": field("learning_rate")}),
            line_chart("Seconds", {stage: entry("seconds", stage) for stage in stages}),
        ],
        "quality": [line_chart(title, score(key), zero=False) for key, title in _SCORES.items()],
    }
    return {name: [chart for chart in charts if chart] for name, charts in sections.items()}


def compared_charts(runs: Mapping[str, list[Record]]) -> list[Chart]:
    """Charts with a line for each run."""

    def chart(title: str, value: Callable[[Record], float | None], **how: Any) -> Chart | None:
        lines = {name: [(x.epoch, value(x)) for x in records] for name, records in runs.items()}
        return line_chart(title, lines, **how)

    charts = [
        chart("mAP", lambda x: x.mean_ap, percent=True),
        chart("Rank-1", lambda x: x.rank1, percent=True),
        chart("Labels against identities (ARI)", lambda x: x.clustering.get("ari"), zero=False),
        chart("Clusters", lambda x: x.clusters if x.epoch else None),
        chart("Outliers", lambda x: x.outlier_share, percent=True),
        chart("Loss", lambda x: x.loss),
    ]
    return [chart for chart in charts if chart]


def line_chart(
    title: str,
    series: Mapping[str, Series],
    *,
    percent: bool = False,
    zero: bool = True,
    axis: str = "epoch",
) -> Chart | None:
    """Lay out named lines, or return None if they have no points. `zero` keeps 0 on the axis."""
    scale, unit = (100, "%") if percent else (1, "")
    lines = {
        name: [(x, scale * y) for x, y in points if y is not None and math.isfinite(y)]
        for name, points in series.items()
    }
    if not any(lines.values()):
        return None
    xs, ys = zip(*(point for points in lines.values() for point in points), strict=True)
    first, last = min(xs), max(xs)
    low, high = min(*ys, 0 if zero else math.inf), max(ys)
    y_step = _round_step(high - low or abs(high) or 1)
    lowest = math.floor(low / y_step)
    highest = max(math.ceil(high / y_step - 1e-9), lowest + 1)

    def mark(x: float, y: float, text: str) -> Mark:
        across = (x - first) / (last - first) if last > first else 0.5
        up = (y / y_step - lowest) / (highest - lowest)
        return Mark(
            round(LEFT + across * (RIGHT - LEFT), 1), round(BOTTOM - up * (BOTTOM - TOP), 1), text
        )

    x_step = int(_round_step(max(last - first, 5)))
    levels = [y_step * index for index in range(lowest, highest + 1)]
    return Chart(
        title,
        axis,
        {
            name: [mark(x, y, f"{axis} {x}: {round(y, 8):,.5g}{unit}") for x, y in points]
            for name, points in lines.items()
        },
        [mark(x, low, str(x)) for x in range(first + -first % x_step, last + 1, x_step)],
        [mark(first, y, f"{y:,g}{unit}") for y in levels],
    )


def _round_step(span: float) -> float:
    """1, 2 or 5 times a power of ten, which cuts `span` into five parts at most."""
    power = 10.0 ** math.floor(math.log10(span / 5))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor * 5 >= span)
