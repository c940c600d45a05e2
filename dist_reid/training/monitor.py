"""Evaluation, diagnostics and the lines that a user reads: the only holder of true identities."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from dist_reid.algorithms.clustering.scores import clustering_health, clustering_scores
from dist_reid.config import Config
from dist_reid.console import say
from dist_reid.distributed.world import World
from dist_reid.labelling.pipeline import PseudoLabels, assign_labels
from dist_reid.recipes import override
from dist_reid.reporting.snapshot import save_snapshot
from dist_reid.training.inputs import Truth
from dist_reid.training.pace import Pace, in_words, is_evaluated
from dist_reid.training.plan import Plan
from dist_reid.training.trainer import Trainer

Record = dict[str, Any]


class Monitor:
    def __init__(self, truth: Truth, config: Config, plan: Plan, folder: Path, world: World):
        self._truth = truth
        self.config, self.plan, self.folder, self.world = config, plan, folder, world
        test_images = sum(map(len, truth.test_stores()))
        every, views = config.evaluation.every, 1 + config.model.mirror
        self.pace = Pace(plan, len(truth.labelled_store), test_images, every, views)

    def announce(self, trainer: Trainer) -> None:
        images, plan, spec = self._truth.labelled_store.images, self.plan, trainer.network.spec
        cameras = "no cameras"
        if images.cameras is not None and self.config.data.use_cameras:
            cameras = f"{len(np.unique(images.cameras)):,} cameras"
        say(
            f"{self.config.name}: {len(images):,} images, {cameras}; {spec.backbone} at "
            f"{spec.input_size[0]} x {spec.input_size[1]}; {plan.epochs} epochs of "
            f"{plan.steps_per_epoch} steps of {plan.batch_size} images; {self.world.size} x "
            f"{self.world.device.type}, {str(trainer.dtype).removeprefix('torch.')}"
        )
        if self.config.train.supervised:
            say("SUPERVISED: this run trains on the true identities.", "bold")

    def describe(
        self, found: PseudoLabels, features: Tensor, previous: np.ndarray | None, epoch: int
    ) -> Record:
        """The record of an epoch's labels."""
        store = self._truth.labelled_store
        labels, images = found.labels, store.images
        uncalibrated = None
        if images.identities is not None and found.calibrated is not None:
            plain = override(self.config, ["calibration.layers=0"])
            uncalibrated = assign_labels(features, images.cameras, images.tracks, plain, self.world)

        def on_first() -> Record:
            record: Record = {
                "epoch": epoch,
                "images": len(labels),
                "clusters": int(labels.max()) + 1,
                "outliers": int((labels < 0).sum()),
                "eps": found.eps,
                **clustering_health(labels, previous, images.cameras),
            }
            for name, result in ("clustering", found), ("clustering_uncalibrated", uncalibrated):
                if result and images.identities is not None:
                    record[name] = clustering_scores(result.labels, images.identities)
            if epoch == self.plan.epochs:
                calibrated = (
                    None if found.calibrated is None else found.calibrated.numpy(force=True)
                )
                rows = features.numpy(force=True)
                save_snapshot(self.folder, store, labels, rows, calibrated, epoch=epoch)
            return record

        return self.world.on_first(on_first)

    def evaluate(
        self, trainer: Trainer, record: Record, stop_requested: Callable[[], bool]
    ) -> None:
        """Add the scores to the record, if its epoch is due and there is a test set."""
        epoch, settings, test_set = record["epoch"], self.config.evaluation, self._truth.test_set
        if test_set and is_evaluated(epoch, self.plan, settings.every):
            with timed(record["seconds"], "evaluate"):
                scores = test_set.score(
                    trainer.teacher,
                    self.world,
                    trainer.dtype,
                    settings.batch_size,
                    stop_requested=stop_requested,
                )
            record |= {
                "mean_ap": scores.mean_ap,
                "rank1": float(scores.cmc[0]),
                "cmc": scores.cmc[:20].tolist(),
            }

    def show(self, record: Record) -> None:
        total = self.plan.epochs
        parts = [f"epoch {record['epoch']:{len(str(total))}}/{total}"]
        if record["epoch"]:
            parts += [f"{record['clusters']:5,} clusters", f"{record['outliers']:5,} outliers"]
            parts += [f"eps {record['eps']:.3f}"] if record["eps"] else []
            parts += [f"loss {record['loss']:.3f}", f"{sum(record['seconds'].values()):5.1f} s"]
        else:
            parts.append("the starting model")
        if "mean_ap" in record:
            parts += [f"mAP {record['mean_ap']:.1%}", f"rank-1 {record['rank1']:.1%}"]
        if 0 < record["epoch"] < total and (
            left := self.pace.after_epoch(record["epoch"], record["seconds"].get("evaluate", 0))
        ):
            parts.append(f"{in_words(left)} left")
        say("  ".join(parts))


@contextmanager
def timed(seconds: dict[str, float], stage: str) -> Iterator[None]:
    started = time.perf_counter()
    try:
        yield
    finally:
        seconds[stage] = seconds.get(stage, 0) + time.perf_counter() - started
