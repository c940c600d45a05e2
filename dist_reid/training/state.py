"""Where a run has got to, and saving that."""

import time
from dataclasses import dataclass, field, replace
from pathlib import Path

from dist_reid.config import Config
from dist_reid.console import say
from dist_reid.distributed.world import World
from dist_reid.errors import UserError
from dist_reid.recipes import settings_of
from dist_reid.reporting.record import Record
from dist_reid.training.checkpoints import Checkpoint, prefixed, save_checkpoint
from dist_reid.training.plan import Plan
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
    term_sums: dict[str, float] = field(default_factory=dict)
    """The same for each loss term."""
    targets: Targets | None = None
    is_final: bool = False
    """Whether the whitening and the scale have been fitted to the present weights."""
    answers: str | None = None
    """The fingerprint of the latest answers."""
    added_epochs: int = 0
    """Beyond `train.epochs`, for answers that came after the run had ended."""
    saved_at: float = field(default_factory=time.monotonic)
    save_seconds: float = 0
    """How long the last save took."""

    @classmethod
    def restore(cls, saved: Checkpoint, config: Config, world: World) -> "State":
        targets, position = saved.part("targets"), saved.metadata["position"]
        return cls(
            {name: saved.metadata[name] for name in ("images", "weights")},
            position["step"],
            [Record(**record) for record in position["records"]],
            position["unfinished"] and Record(**position["unfinished"]),
            position["loss_sum"],
            targets=restore_targets(targets, config.memory, world) if targets else None,
            # Release 0.1.0 stored none of these. Its finished models stay as they are.
            **saved.metadata.get("progress", {"is_final": _had_ended(saved)}),
        )

    @staticmethod
    def has_begun(saved: Checkpoint) -> bool:
        position = saved.metadata["position"]
        return bool(position["step"] or position["records"])

    def extend(self, plan: Plan, answers: str | None) -> Plan:
        """The plan, made longer if no epoch is left that could learn from new answers."""
        labelled = -(-self.step // plan.steps_per_epoch)
        if answers and answers != self.answers and labelled >= plan.epochs + self.added_epochs > 0:
            more = max(plan.epochs // 2, 2)
            say(f"There are new answers, so the run goes on for {more} more epochs.")
            self.added_epochs += more
        self.answers = answers
        return replace(plan, epochs=plan.epochs + self.added_epochs)

    def save(self, folder: Path, trainer: Trainer, config: Config, world: World) -> None:
        began = time.monotonic()
        if not trainer.is_finite():
            raise diverged(self.step)
        tensors, metadata = trainer.state()
        if self.targets:
            tensors |= prefixed("targets", self.targets.state())
        position = {
            "step": self.step,
            "records": [record.as_dict() for record in self.records],
            "unfinished": self.unfinished and self.unfinished.as_dict(),
            "loss_sum": self.loss_sum,
        }
        metadata["progress"] = {
            x: getattr(self, x) for x in ("term_sums", "is_final", "answers", "added_epochs")
        }
        metadata |= {"position": position, "settings": settings_of(config), **self.origin}
        checkpoint, kept = Checkpoint(tensors, metadata), config.train.checkpoints_kept
        world.on_first(lambda: save_checkpoint(folder / "checkpoints", self.step, checkpoint, kept))
        self.saved_at = time.monotonic()
        self.save_seconds = self.saved_at - began


def _had_ended(saved: Checkpoint) -> bool:
    epochs = [record["epoch"] for record in saved.metadata["position"]["records"]]
    return saved.metadata["settings"]["train.epochs"] in epochs


def diverged(step: int) -> UserError:
    return UserError(
        f"The loss or the weights became non-finite by step {step}; nothing of that was saved. "
        "Lower train.learning_rate, or in fp16 set train.precision=bf16 or fp32."
    )
