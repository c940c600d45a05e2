"""Where a run has got to, and saving that."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dist_reid.config import Config
from dist_reid.distributed.world import World
from dist_reid.errors import UserError
from dist_reid.recipes import settings_of
from dist_reid.training.checkpoints import Checkpoint, prefixed, save_checkpoint
from dist_reid.training.monitor import Record
from dist_reid.training.targets import Targets, restore_targets
from dist_reid.training.trainer import Trainer


@dataclass
class State:
    origin: dict[str, str | None]
    """Fingerprints of the `images` and the starting `weights`."""
    step: int = 0
    """Steps done, over all epochs."""
    records: list[Record] = field(default_factory=list)
    unfinished: Record | None = None
    """The record of the epoch under way, once it has its labels."""
    loss_sum: float = 0
    """Over the steps of the epoch under way."""
    targets: Targets | None = None
    saved_at: float = field(default_factory=time.monotonic)

    @classmethod
    def restore(cls, saved: Checkpoint, config: Config, world: World) -> "State":
        targets = saved.part("targets")
        return cls(
            {name: saved.metadata[name] for name in ("images", "weights")},
            **saved.metadata["position"],
            targets=restore_targets(targets, config.memory, world) if targets else None,
        )

    @staticmethod
    def has_begun(saved: Checkpoint) -> bool:
        position = saved.metadata["position"]
        return bool(position["step"] or position["records"])

    def save(self, folder: Path, trainer: Trainer, config: Config, world: World) -> None:
        if not trainer.is_finite():
            raise diverged(self.step)
        tensors, metadata = trainer.state()
        if self.targets:
            tensors |= prefixed("targets", self.targets.state())
        names = ("step", "records", "unfinished", "loss_sum")
        position: dict[str, Any] = {name: getattr(self, name) for name in names}
        metadata |= {"position": position, "settings": settings_of(config), **self.origin}
        checkpoint, kept = Checkpoint(tensors, metadata), config.train.checkpoints_kept
        world.on_first(lambda: save_checkpoint(folder / "checkpoints", self.step, checkpoint, kept))
        self.saved_at = time.monotonic()


def diverged(step: int) -> UserError:
    return UserError(
        f"The loss or the weights became non-finite by step {step}; nothing of that was saved. "
        "Lower train.learning_rate, or in fp16 set train.precision=bf16 or fp32."
    )
