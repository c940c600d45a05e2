"""The metrics of a run, for TensorBoard."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from torch.utils.tensorboard import SummaryWriter

from dist_reid.files import atomic_write
from dist_reid.reporting.record import Record

_GROUPS = {
    "train": ("loss", "learning_rate"),
    "labels": ("clusters", "outliers", "eps"),
    "health": ("stability", "cross_camera_share", "largest_share"),
    "evaluation": ("mean_ap", "rank1"),
}


def write_curves(folder: Path, record: Record) -> None:
    """Add one line of metrics.jsonl to `folder`/tensorboard.

    Each epoch has a file, so a repeated epoch replaces its points, and a kill tears no record.
    """
    path = folder / "tensorboard" / f"events.out.tfevents.{record.epoch:06}"
    with TemporaryDirectory() as scratch, atomic_write(path) as partial:
        with SummaryWriter(scratch) as writer:
            for tag, value in _scalars(record):
                writer.add_scalar(tag, value, record.epoch)
        shutil.copyfile(next(Path(scratch).iterdir()), partial)


def _scalars(record: Record) -> Iterator[tuple[str, float]]:
    values = record.as_dict()
    for group, keys in _GROUPS.items():
        if record.epoch or group == "evaluation":  # Epoch 0 clusters and trains nothing.
            yield from ((f"{group}/{k}", values[k]) for k in keys if values.get(k) is not None)
    for rank in (5, 10, 20):
        if rank <= len(record.cmc):
            yield f"evaluation/rank{rank}", record.cmc[rank - 1]
    for group in ("losses", "seconds", "clustering", "clustering_uncalibrated"):
        yield from ((f"{group}/{key}", value) for key, value in values.get(group, {}).items())
