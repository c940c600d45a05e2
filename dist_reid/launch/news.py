"""Passing a run's records to its caller, although its ranks may restart."""

from collections.abc import Callable
from typing import Any

from dist_reid.distributed.world import Listener


def each_epoch_once(on_epoch: Callable[[dict[str, Any]], object]) -> Listener:
    """A listener for lists of records: all so far when the ranks start, and then each new one.

    Lost ranks may have saved an epoch that they never reported, or reported one that they repeat.
    """
    last: int | None = None

    def listen(records: list[dict[str, Any]]) -> None:
        nonlocal last
        if last is None:  # These ended before this call.
            last = records[-1]["epoch"] if records else -1
        for record in records:
            if record["epoch"] > last:
                last = record["epoch"]
                on_epoch(record)

    return listen
