"""The results of `dist-reid xqda`: a table, JSON and the CMC curves."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from rich import box
from rich.console import Console
from rich.table import Table

from dist_reid.algorithms.ranking.matches import RankMetrics
from dist_reid.files import atomic_write
from dist_reid.xqda.methods import METHODS

RANKS = (1, 5, 10, 20)
HEADINGS = {f"rank{rank}": f"Rank-{rank}" for rank in RANKS} | {"mean_ap": "mAP"}


def summary(splits: list[RankMetrics]) -> dict[str, float]:
    """One method's means and deviations over the splits, as fractions."""
    scores = np.array(
        [[*(split.cmc[rank - 1] for rank in RANKS), split.mean_ap] for split in splits]
    )
    return {
        **dict(zip(HEADINGS, scores.mean(axis=0).tolist(), strict=True)),
        **dict(zip((f"{key}_std" for key in HEADINGS), _deviation(scores).tolist(), strict=True)),
        "skipped_queries": sum(split.skipped_queries for split in splits),
        "splits": len(splits),
    }


def print_table(summaries: dict[str, dict[str, float]]) -> None:
    table = Table(
        "Method", box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 1, 0, 0)
    )
    for heading in HEADINGS.values():
        table.add_column(heading, justify="right")
    for method, scores in summaries.items():
        form = "{:.1f}±{:.1f}" if scores["splits"] > 1 else "{:.1f}"
        cells = (form.format(100 * scores[key], 100 * scores[f"{key}_std"]) for key in HEADINGS)
        table.add_row(method, *cells)
    out = Console(markup=False, emoji=False, highlight=False)
    out.print(table)
    for method in summaries:
        if METHODS[method]:
            out.print(f"{method} is transductive: it needs {METHODS[method]}.", soft_wrap=True)
    if skipped := next(iter(summaries.values()))["skipped_queries"]:
        out.print(f"Skipped {skipped:,} queries in all, which have no match in the gallery.")


def draw_curves(results: dict[str, list[RankMetrics]], title: str, path: Path) -> None:
    """Each method's mean CMC, in a band of one deviation."""
    figure = Figure(figsize=(7, 4.5), dpi=150, layout="constrained")
    axes = figure.subplots()
    for method, splits in results.items():
        curves = 100 * np.array([split.cmc for split in splits])
        mean, deviation = curves.mean(axis=0), _deviation(curves)
        ranks = np.arange(1, len(mean) + 1)
        label = f"{mean[0]:.1f}%  {method}" + (" (transductive)" if METHODS[method] else "")
        (line,) = axes.plot(ranks, mean, "--" if METHODS[method] else "-", label=label)
        band = mean - deviation, np.minimum(mean + deviation, 100)
        axes.fill_between(ranks, *band, color=line.get_color(), alpha=0.12, linewidth=0)
    axes.set(xlabel="Rank", ylabel="Queries matched (%)", xlim=(1, len(ranks)))
    axes.set_xticks([1, *ranks[4::5]])
    axes.set_title(title, parse_math=False)
    axes.grid(alpha=0.3)
    axes.legend(title="Rank-1", loc="lower right", alignment="left")
    with atomic_write(path) as partial:
        figure.savefig(partial)


def _deviation(rows: np.ndarray) -> np.ndarray:
    """The sample standard deviation of each column; 0 for a single row."""
    return rows.std(axis=0, ddof=min(1, len(rows) - 1))
