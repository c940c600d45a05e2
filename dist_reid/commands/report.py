"""`dist-reid report`: one run's page, or a page that compares several."""

from pathlib import Path

from dist_reid.commands.outputs import check_output
from dist_reid.console import say
from dist_reid.reporting.comparison import write_comparison
from dist_reid.reporting.report import write_report


def run_report(runs: list[Path], out: Path) -> None:
    if len(runs) == 1:
        say(f"Report: {write_report(runs[0])}")
        return
    check_output(out, ".html", command="report")
    write_comparison(runs, out)
    say(f"Comparison: {out}")
