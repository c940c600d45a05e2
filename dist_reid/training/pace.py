"""How long a run will take, judged from work that has warmed up.

The first step, clustering and epoch each include compilation, so no estimate multiplies them.
"""

import time
from collections import deque
from dataclasses import dataclass, field
from datetime import timedelta
from statistics import median

import numpy as np
import torch
from torch import Tensor

from dist_reid.console import say
from dist_reid.data.store import ImageStore
from dist_reid.inference.devices import choose_batch_size, embed_pixels
from dist_reid.training.plan import Plan
from dist_reid.training.trainer import Trainer

_PASSES_PER_STEP = 3  # training on an image costs about three forward passes
_WARM_UP_STEPS = 4
_SECONDS_TIMED = 2
_WORTH_A_GUESS = timedelta(minutes=10)
_LONG_CPU_RUN = timedelta(hours=2)


@dataclass
class Pace:
    plan: Plan
    training_images: int
    test_images: int
    evaluate_every: int
    views: int = 1
    """Forward passes that embedding an image takes."""
    _steps_seen: int = 0
    _timed_from: float = 0
    _estimated: bool = False
    _epoch_began: float | None = None
    _epoch_seconds: deque[float] = field(default_factory=lambda: deque(maxlen=5))
    _evaluation_seconds: float = 0

    def guess(self, trainer: Trainer, store: ImageStore, batch_size: int | str, step: int) -> None:
        """Warn of a long run from one forward pass: the first step may be many minutes away."""
        network, world = trainer.teacher.eval(), trainer.world
        count = min(choose_batch_size(batch_size, network, world.device), len(store))
        pixels = torch.from_numpy(store.take(np.arange(count)))
        for _ in range(2):  # the first pass warms up
            started = time.perf_counter()
            embed_pixels(network, pixels, trainer.dtype).cpu()
        left = self._left(step, (time.perf_counter() - started) / (count * world.size * self.views))
        if left > _WORTH_A_GUESS:
            say(f"First guess: training will take {in_words(left)}.")
        if left > _LONG_CPU_RUN and world.device.type == "cpu":
            say("A GPU would be far quicker. On a CPU, try the recipe `-c laptop`.", "yellow")

    def after_step(self, step: int, loss: Tensor) -> None:
        """Time the first steps after the warm-up, and say once what they imply."""
        self._steps_seen += 1
        timed = self._steps_seen - _WARM_UP_STEPS
        if self._estimated or timed < 0:
            return
        ends_epoch = step % self.plan.steps_per_epoch == 0
        if timed == 0:
            loss.item()  # waits for a GPU
            self._timed_from = time.perf_counter()
            if ends_epoch:  # the labelling that follows is not to be timed
                self._steps_seen -= 1
        elif ends_epoch or time.perf_counter() - self._timed_from > _SECONDS_TIMED:
            loss.item()
            step_seconds = (time.perf_counter() - self._timed_from) / timed
            left = self._left(step, step_seconds / self.plan.batch_size / _PASSES_PER_STEP)
            say(f"Training will take about {in_words(left)}, plus clustering.")
            self._estimated = True

    def after_epoch(self, epoch: int, evaluation_seconds: float) -> timedelta | None:
        """The time left, by the clock, once an epoch after the first has been seen."""
        began, self._epoch_began = self._epoch_began, time.perf_counter()
        if began is None:
            return None
        self._epoch_seconds.append(self._epoch_began - began - evaluation_seconds)
        self._evaluation_seconds = evaluation_seconds or self._evaluation_seconds
        training = median(self._epoch_seconds) * (self.plan.epochs - epoch)
        return timedelta(seconds=training + self._evaluation_seconds * self._evaluations(epoch))

    def _left(self, step: int, pass_seconds: float) -> timedelta:
        """After `step` steps, if all ranks together pass an image forward in `pass_seconds`."""
        plan = self.plan
        finished, begun = step // plan.steps_per_epoch, -(-step // plan.steps_per_epoch)
        passes = _PASSES_PER_STEP * plan.batch_size * (plan.steps - step)
        passes += self.views * self.training_images * (plan.epochs - begun)
        passes += self.views * self.test_images * self._evaluations(finished)
        return timedelta(seconds=passes * pass_seconds)

    def _evaluations(self, finished: int) -> int:
        later = range(finished + 1, self.plan.epochs + 1)
        return sum(is_evaluated(epoch, self.plan, self.evaluate_every) for epoch in later)


def is_evaluated(epoch: int, plan: Plan, every: int) -> bool:
    return epoch in (0, plan.epochs) or (every > 0 and epoch % every == 0)


def in_words(duration: timedelta) -> str:
    seconds = duration.total_seconds()
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 100 * 60 else f"{seconds / 3600:.1f} h"
