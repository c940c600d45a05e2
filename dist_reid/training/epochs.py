"""The epochs of a run: embed, label, train, evaluate, save."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dist_reid.config import Config
from dist_reid.console import progress, say
from dist_reid.distributed.world import World
from dist_reid.errors import Interrupted
from dist_reid.labelling.estimates import estimate
from dist_reid.reporting.record import Record, write_records
from dist_reid.reporting.tensorboard import write_curves
from dist_reid.training.batches import epoch_batches
from dist_reid.training.inputs import TrainingImages, Truth
from dist_reid.training.labeller import Labeller
from dist_reid.training.pace import Pace, in_words, timed
from dist_reid.training.plan import Plan, learning_rate
from dist_reid.training.state import State, diverged
from dist_reid.training.targets import Targets
from dist_reid.training.trainer import Trainer

_STEPS_BETWEEN_LOOKS = 100  # at the loss: each look waits for the GPU
_WORK_PER_SAVE = 20  # in time
_LONG_CPU_RUN = 2 * 3600  # seconds


@dataclass
class Epochs:
    config: Config
    plan: Plan
    folder: Path
    world: World
    images: TrainingImages
    truth: Truth
    trainer: Trainer
    state: State
    stop_requested: Callable[[], bool]

    def __post_init__(self) -> None:
        store = self.truth.labelled_store
        self.labeller = Labeller(
            self.config, self.folder, self.images, store, self.trainer, self.stop_requested
        )
        self.views = 1 + self.config.model.mirror
        counts = len(self.images.store), sum(map(len, self.truth.test_stores()))
        passes = self.views**self.config.clustering.mirror * counts[0], self.views * counts[1]
        self.pace = Pace(self.plan, *passes, self.config.evaluation.every)

    def run(self) -> None:
        state = self.state
        finished = state.records[-1].epoch if state.records else 0
        # train.epochs was lowered to here, or the test set is new.
        stale = bool(state.records) and finished == self.plan.epochs
        stale = stale and not (state.is_final and self._is_scored(state.records[-1]))
        self._notify(state.records[:-1] if stale else state.records)
        if finished < self.plan.epochs:
            self.world.on_each(lambda: self._foretell(finished))
        if not (state.step or state.records):
            if self.config.evaluation.at_start or not self.plan.epochs:
                self._score_start()
        elif stale:
            self._evaluate(state.records[-1])
            self._finish(state.records.pop())
        for epoch in range(finished + 1, self.plan.epochs + 1):
            if state.unfinished is None or state.targets is None:
                state.is_final = False
                # The last epoch's whitening is fitted after its steps.
                scored = self.pace.is_evaluated(epoch) and epoch < self.plan.epochs
                labelled = self.labeller.label(epoch, state, fit_whitening=scored)
                state.unfinished, state.targets = labelled
            record = state.unfinished
            self._train(record, state.targets)
            self._evaluate(record)
            self._finish(record)

    def save(self) -> None:
        self.state.save(self.folder, self.trainer, self.config, self.world)

    def _foretell(self, finished: int) -> None:
        encoder, store = self.trainer.encoder(self.config.evaluation.batch_size), self.images.store
        rows = np.arange(len(store))[: encoder.batch_size]
        passes = len(rows) * self.world.size * self.views
        self.pace.probe(lambda: encoder.embed(store.take, rows), passes)
        left = self.pace.seconds_left(finished)
        say(f"Training will take about {in_words(left)}, plus clustering.")
        if left > _LONG_CPU_RUN and encoder.device.type == "cpu":
            say("A GPU would be far quicker. On a CPU, try the recipe `-c laptop`.", "yellow")

    def _score_start(self) -> None:
        record = Record(epoch=0, clusters=0, outliers=0, loss=None, seconds={})
        self._evaluate(record)
        if self.plan.epochs:
            say(record.line(self.plan.epochs))
        else:
            self._finish(record)

    def _finalize(self, record: Record) -> None:
        targets, images = self.state.targets, self.images
        with timed(record.seconds, "finalize"):
            self.labeller.finalize(targets.labels if targets else None)
        if images.known.answers:
            paths = images.store.images.paths
            record.estimates = self.world.on_first(
                lambda: estimate(self.folder, paths, images.known)
            )
        self.state.is_final = True

    def _evaluate(self, record: Record) -> None:
        """Add the scores to the record, if its epoch is due and there is a test set."""
        if record.epoch == self.plan.epochs and not self.state.is_final:
            self._finalize(record)
        if (test_set := self.truth.test_set) and self.pace.is_evaluated(record.epoch):
            network, dtype = self.trainer.teacher, self.trainer.dtype
            how = (self.world, dtype, self.config.evaluation.batch_size)
            with timed(record.seconds, "evaluate"):
                scores = test_set.score(network, *how, stop_requested=self.stop_requested)
            record.mean_ap, record.cmc = scores.mean_ap, scores.cmc[:20].tolist()
            record.rank1, record.protocol = record.cmc[0], test_set.protocol.as_dict()

    def _is_scored(self, record: Record) -> bool:
        test_set = self.truth.test_set
        return (
            not test_set
            or record.protocol.get("fingerprint") == test_set.protocol.as_dict()["fingerprint"]
        )

    def _finish(self, record: Record) -> None:
        state, epoch, epochs = self.state, record.epoch, self.plan.epochs
        state.records.append(record)
        state.unfinished, state.loss_sum, state.term_sums = None, 0, {}
        # Before the checkpoint, after which a resumed run would not come back to this epoch.
        self.world.on_first(lambda: write_curves(self.folder, record))
        if epoch == epochs or self._is_checkpoint_due(epoch):
            self.save()
        self.world.on_first(lambda: write_records(self.folder / "metrics.jsonl", state.records))
        self.pace.add(record)
        left = f"  {in_words(self.pace.seconds_left(epoch))} left" if epoch < epochs else ""
        say(record.line(epochs) + left)
        self._notify([record])

    def _is_checkpoint_due(self, epoch: int) -> bool:
        if (every := self.config.train.checkpoint_epochs) != "auto":
            return epoch % every == 0
        # On a GPU, a small set's epoch takes little longer than saving a large model.
        worked = time.monotonic() - self.state.saved_at
        return self.world.any(worked >= _WORK_PER_SAVE * self.state.save_seconds)[0]

    def _notify(self, records: list[Record]) -> None:
        self.world.on_each(lambda: self.world.notify([record.as_dict() for record in records]))

    def _train(self, record: Record, targets: Targets) -> None:
        config, plan, state, world = self.config, self.plan, self.state, self.world
        epoch = record.epoch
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
        with timed(record.seconds, "train"), progress(f"Epoch {epoch}", steps_left) as advance:
            for done, batch in enumerate(batches, 1):
                losses.append(self.trainer.step(batch, targets, state.step))
                state.step += 1
                advance(1)
                overdue = time.monotonic() - state.saved_at > 60 * config.train.checkpoint_minutes
                stopping, saving = world.any(self.stop_requested(), overdue)
                looking = done % _STEPS_BETWEEN_LOOKS == 0 or done == steps_left
                if stopping or saving or looking:
                    self._count(losses)
                if stopping:
                    raise Interrupted
                if saving:
                    self.save()
        record.loss = state.loss_sum / plan.steps_per_epoch
        record.losses = {
            name: state.term_sums[name] / plan.steps_per_epoch for name in record.losses
        }
        record.learning_rate = learning_rate(config.train, plan, last_step - 1)

    def _count(self, losses: list[Tensor]) -> None:
        """Move the latest steps' losses, averaged over the ranks, into the state."""
        sums = self.world.gather_rows(torch.stack(losses)).double().sum(dim=0) / self.world.size
        losses.clear()
        total, *terms = sums.tolist()
        if not math.isfinite(total):
            raise diverged(self.state.step)
        self.state.loss_sum += total
        for name, term in zip(self.trainer.loss_weights, terms, strict=True):
            self.state.term_sums[name] = self.state.term_sums.get(name, 0) + term
