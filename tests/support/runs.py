"""Tiny training runs: in this process, or several in one start of the ranks."""

import csv
import json
import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch
from safetensors.torch import load_file
from support.tiny import TINY

from dist_reid import load_config
from dist_reid.data.demo import demo_manifest
from dist_reid.errors import Interrupted, UserError
from dist_reid.launch.local import run_locally
from dist_reid.training.checkpoints import load_checkpoint
from dist_reid.training.loop import train
from dist_reid.training.targets import Targets

RESNET = ["model.backbone=resnet18", "model.options=", "model.norm_group=8"]
# Every part that has a state of its own.
STATEFUL = ["train.teacher_momentum=0.9", "memory.proxy_weight=1", "train.schedule=cosine"]


@dataclass
class TinyRun:
    folder: Path
    settings: list[str]
    stop_at: int | None = None
    """Ask for a stop once this step is saved, so that the run takes at most one more."""

    def config(self):
        every_step = ["train.checkpoint_minutes=0"] if self.stop_at is not None else []
        return load_config("demo", [*TINY, *self.settings, *every_step])

    def __call__(self, world):
        return train(self.config(), self.folder, world, self.stop_requested)

    def stop_requested(self):
        steps = [int(path.stem.removeprefix("step-")) for path in checkpoints(self.folder)]
        return self.stop_at is not None and max(steps, default=0) >= self.stop_at


def run(folder, *settings, stop_at=None):
    """The records of a run on one rank."""
    job = TinyRun(folder, list(settings), stop_at)
    return run_locally(job, (), 1, job.config().device)


def on_ranks(ranks, jobs):
    """For each named function of the world, every rank's result, mistake or interruption."""
    return run_locally(_do_all, (jobs,), ranks, "cpu")


def _do_all(jobs, world):
    outcomes = {}
    for name, job in jobs.items():
        try:
            outcome = job(world)
        except (UserError, Interrupted) as error:
            outcome = error
        outcomes[name] = world.gather_objects(outcome)
    return outcomes


def by_rank(*jobs):
    """A job in which each rank does something else, as on nodes that differ."""
    return partial(_do_own, jobs)


def _do_own(jobs, world):
    return jobs[world.rank](world)


def memory_after_each_step(job, world):
    update, seen = Targets.update, []

    def watched(targets, *batch):
        update(targets, *batch)
        seen.append(b"".join(memory.bank.numpy().tobytes() for memory in targets.memories))

    with patch.object(Targets, "update", watched):
        job(world)
    return seen


def checkpoints(folder):
    return sorted(folder.glob("checkpoints/step-*.safetensors"))


def saved(folder):
    """Every tensor of the model and of the newest checkpoint."""
    return (
        load_file(folder / "model.safetensors") | load_checkpoint(checkpoints(folder)[-1]).tensors
    )


def assert_same(folder, other, tolerance=0, but=()):
    first, second = (
        {name: tensor for name, tensor in saved(run).items() if not name.startswith(but)}
        for run in (folder, other)
    )
    torch.testing.assert_close(first, second, rtol=0, atol=tolerance)


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def demo_rows(train=179, query=3, gallery=31):
    """Rows of the demo's manifest. No rank count divides them, and four outnumber the queries."""
    with demo_manifest().open() as file:
        rows = list(csv.DictReader(file))
    counts = {"train": train, "query": query, "gallery": gallery}
    return [
        row
        for split, count in counts.items()
        for row in [row for row in rows if row["split"] == split][:count]
    ]


def write_set(folder, rows):
    """Copy these demo images under names that say nothing. Returns the settings that use them."""
    folder.mkdir(parents=True)
    with (folder / "list.csv").open("w") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        for number, row in enumerate(rows):
            shutil.copy(demo_manifest().parent / row["path"], folder / f"{number:04}.jpg")
            writer.writerow(row | {"path": f"{number:04}.jpg"})
    return use_set(folder)


def use_set(folder):
    return [f"data.path={folder / 'list.csv'}", "data.train_identities=", "data.test_identities="]
