"""The metrics of a run, for TensorBoard."""

import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from dist_reid.files import atomic_write

_GROUPS = {
    "train": ("loss", "learning_rate"),
    "labels": ("clusters", "outliers", "eps"),
    "health": ("stability", "cross_camera_share", "largest_share"),
    "evaluation": ("mean_ap", "rank1"),
}


def write_curves(folder: Path, record: Mapping[str, Any]) -> None:
    """Add one line of metrics.jsonl to `folder`/tensorboard.

    Each epoch has a file, so a repeated epoch replaces its points, and a kill tears no record.
    """
    epoch, now = record["epoch"], time.time()
    values = [Summary.Value(tag=tag, simple_value=value) for tag, value in _scalars(record)]
    events = (
        Event(wall_time=now, file_version="brain.Event:2"),
        Event(wall_time=now, step=epoch, summary=Summary(value=values)),
    )
    path = folder / "tensorboard" / f"events.out.tfevents.{epoch:06}"
    with atomic_write(path) as partial, partial.open("wb") as file:
        for event in events:
            RecordWriter(file).write(event.SerializeToString())


def _scalars(record: Mapping[str, Any]) -> Iterator[tuple[str, float]]:
    for group, keys in _GROUPS.items():
        if record["epoch"] or group == "evaluation":  # Epoch 0 clusters and trains nothing.
            yield from ((f"{group}/{k}", record[k]) for k in keys if record.get(k) is not None)
    for rank in (5, 10, 20):
        if rank <= len(record.get("cmc", ())):
            yield f"evaluation/rank{rank}", record["cmc"][rank - 1]
    for group in ("seconds", "clustering", "clustering_uncalibrated"):
        yield from ((f"{group}/{key}", value) for key, value in record.get(group, {}).items())
