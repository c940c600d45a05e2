"""The epochs of a run: embed, label, train, evaluate, save."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from dist_reid.config import Config
from dist_reid.console import progress
from dist_reid.distributed.world import World
from dist_reid.errors import Interrupted, UserError
from dist_reid.inference.embedding import embed_store
from dist_reid.labelling.pipeline import PseudoLabels
from dist_reid.reporting.tensorboard import write_curves
from dist_reid.training.batches import epoch_batches
from dist_reid.training.inputs import TrainingImages
from dist_reid.training.labelling import label_images
from dist_reid.training.monitor import Monitor, Record, timed
from dist_reid.training.plan import Plan, learning_rate
from dist_reid.training.run_folder import write_metrics
from dist_reid.training.state import State, diverged
from dist_reid.training.targets import Targets, start_targets
from dist_reid.training.trainer import Trainer

_STEPS_BETWEEN_LOOKS = 100  # at the loss: each look waits for the GPU


@dataclass
class Epochs:
    config: Config
    plan: Plan
    folder: Path
    world: World
    images: TrainingImages
    trainer: Trainer
    monitor: Monitor
    state: State
    stop_requested: Callable[[], bool]

    def run(self) -> None:
        state, settings = self.state, self.config.evaluation
        finished = state.records[-1]["epoch"] if state.records else 0
        if finished < self.plan.epochs:
            store = self.images.store
            self.world.on_each(
                lambda: self.monitor.pace.guess(
                    self.trainer, store, settings.batch_size, state.step
                )
            )
        if not (state.step or state.records) and (settings.at_start or not self.plan.epochs):
            self._score_start()
        elif finished == self.plan.epochs and "mean_ap" not in state.records[-1]:
            # train.epochs was lowered to here, or the data has gained a test set.
            self._evaluate(state.records[-1])
            self._finish(state.records.pop())
        for epoch in range(finished + 1, self.plan.epochs + 1):
            if state.unfinished is None or state.targets is None:
                state.unfinished, state.targets = self._label(epoch)
            record = state.unfinished
            self._train(record, state.targets)
            self._evaluate(record)
            self._finish(record)

    def save(self) -> None:
        self.state.save(self.folder, self.trainer, self.config, self.world)

    def _score_start(self) -> None:
        record: Record = {"epoch": 0, "clusters": 0, "outliers": 0, "loss": None, "seconds": {}}
        self._evaluate(record)
        if self.plan.epochs:
            self.monitor.show(record)
        else:
            self._finish(record)

    def _evaluate(self, record: Record) -> None:
        self.monitor.evaluate(self.trainer, record, self.stop_requested)

    def _finish(self, record: Record) -> None:
        state, epoch = self.state, record["epoch"]
        state.records.append(record)
        state.unfinished, state.loss_sum = None, 0
        # Before the checkpoint, after which a resumed run would not come back to this epoch.
        self.world.on_first(lambda: write_curves(self.folder, record))
        if epoch == self.plan.epochs or epoch % self.config.train.checkpoint_epochs == 0:
            self.save()
        self.world.on_first(lambda: write_metrics(self.folder, state.records))
        self.monitor.show(record)

    def _label(self, epoch: int) -> tuple[Record, Targets]:
        config, images, trainer, world = self.config, self.images, self.trainer, self.world
        previous = self.state.targets.labels if self.state.targets else None
        seconds: dict[str, float] = {}
        with timed(seconds, "embed"), trainer.teacher.unwhitened() as network:
            features = embed_store(
                network,
                images.store,
                world,
                trainer.dtype,
                config.evaluation.batch_size,
                self.stop_requested,
            )
        with timed(seconds, "cluster"):
            found, features = label_images(features, previous, images, trainer, config, world)
            _check_clusters(found, epoch)
            labels = found.labels
            targets = start_targets(
                labels, found.memory_init_features, images.cameras, config.memory, world
            )
        seconds["calibrate"] = found.calibration_seconds
        seconds["cluster"] -= found.calibration_seconds
        record = self.monitor.describe(found, features, previous, epoch)
        return record | {"seconds": seconds}, targets

    def _train(self, record: Record, targets: Targets) -> None:
        config, plan, state, world = self.config, self.plan, self.state, self.world
        epoch = record["epoch"]
        last_step = epoch * plan.steps_per_epoch
        steps_left = last_step - state.step
        batches = epoch_batches(
            self.images,
            targets.labels,
            self.trainer.network,
            config,
            plan,
            world,
            epoch=epoch,
            first_step=plan.steps_per_epoch - steps_left,
        )
        losses: list[Tensor] = []
        with timed(record["seconds"], "train"), progress(f"Epoch {epoch}", steps_left) as advance:
            for done, batch in enumerate(batches, 1):
                losses.append(self.trainer.step(batch, targets, state.step))
                state.step += 1
                advance(1)
                self.monitor.pace.after_step(state.step, losses[-1])
                overdue = time.monotonic() - state.saved_at > 60 * config.train.checkpoint_minutes
                stopping, saving = world.any(self.stop_requested(), overdue)
                looking = done % _STEPS_BETWEEN_LOOKS == 0 or done == steps_left
                if stopping or saving or looking:
                    self._count(losses)
                if stopping:
                    raise Interrupted
                if saving:
                    self.save()
        record["loss"] = state.loss_sum / plan.steps_per_epoch
        record["learning_rate"] = learning_rate(config.train, plan, last_step - 1)

    def _count(self, losses: list[Tensor]) -> None:
        """Move the latest steps' losses, averaged over the ranks, into the state."""
        total = self.world.gather_rows(torch.stack(losses)).double().sum() / self.world.size
        losses.clear()
        if not total.isfinite():
            raise diverged(self.state.step)
        self.state.loss_sum += total.item()


def _check_clusters(found: PseudoLabels, epoch: int) -> None:
    clusters, outliers = found.labels.max() + 1, (found.labels < 0).sum()
    if clusters < 2:
        remedy = "Lower clustering.eps or clustering.k1"
        if 2 * outliers > len(found.labels):
            remedy = "Raise clustering.eps or lower clustering.min_samples"
        raise UserError(
            f"Training needs two clusters, and epoch {epoch} found {clusters} among "
            f"{len(found.labels):,} images ({outliers:,} outliers) at eps {found.eps}.\n"
            f"{remedy}, or add images."
        )
