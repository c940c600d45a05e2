"""How long a run will take: the forward passes left, times the seconds that one has taken."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import median

from dist_reid.reporting.record import Record
from dist_reid.training.plan import Plan

_PASSES_PER_STEP = 3  # training on an image costs about three forward passes


@dataclass
class Pace:
    plan: Plan
    labelling_passes: int
    evaluation_passes: int
    evaluate_every: int
    _pass_seconds: deque[float] = field(default_factory=lambda: deque(maxlen=5))
    _is_warm: bool = False

    def probe(self, embed: Callable[[], object], passes: int) -> None:
        """A first measure, since the first epoch may end many minutes from now."""
        embed()  # warms up
        started = time.perf_counter()
        embed()
        self._pass_seconds.append((time.perf_counter() - started) / passes)

    def add(self, record: Record) -> None:
        """Learn from an epoch, unless it is the first, which compiles and may be a part of one."""
        if self._is_warm:
            passes = self._passes(record.epoch - 1) - self._passes(record.epoch)
            self._pass_seconds.append(sum(record.seconds.values()) / passes)
        self._is_warm = True

    def seconds_left(self, finished_epochs: int) -> float:
        return self._passes(finished_epochs) * median(self._pass_seconds)

    def is_evaluated(self, epoch: int) -> bool:
        every = self.evaluate_every
        return epoch in (0, self.plan.epochs) or (every > 0 and epoch % every == 0)

    def _passes(self, finished_epochs: int) -> int:
        later = range(finished_epochs + 1, self.plan.epochs + 1)
        training = _PASSES_PER_STEP * self.plan.batch_size * self.plan.steps_per_epoch
        evaluations = sum(map(self.is_evaluated, later))
        return (training + self.labelling_passes) * len(
            later
        ) + self.evaluation_passes * evaluations


def in_words(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 100 * 60 else f"{seconds / 3600:.1f} h"


@contextmanager
def timed(seconds: dict[str, float], stage: str) -> Iterator[None]:
    started = time.perf_counter()
    try:
        yield
    finally:
        seconds[stage] = seconds.get(stage, 0) + time.perf_counter() - started
