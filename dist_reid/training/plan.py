"""The size of a run, and its learning rate at each step."""

import math
from dataclasses import dataclass

import torch

from dist_reid.config import Config, TrainConfig
from dist_reid.console import say
from dist_reid.errors import UserError
from dist_reid.training.compiler import why_cannot_compile

_BATCH_DOUBLES_AT = (10_000, 100_000, 1_000_000, 4_000_000)  # images
_RESNET_NORM_GROUP = 64
_STEPS_WORTH_COMPILING = 2000


@dataclass(frozen=True)
class Plan:
    epochs: int
    steps_per_epoch: int
    batch_size: int

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch


def make_plan(settings: TrainConfig, images: int, ranks: int) -> Plan:
    """Fill in what is `auto`, from the number of images and never from the hardware."""
    batch_size, steps, epochs = settings.batch_size, settings.steps_per_epoch, settings.epochs
    if batch_size == "auto":
        batch_size = 64 << sum(images >= count for count in _BATCH_DOUBLES_AT)
    if steps == "auto":
        steps = min(max(math.ceil(images / batch_size), 10), 2000)  # about one pass
    if epochs == "auto":
        epochs = 40
    if batch_size % settings.images_per_cluster:
        raise UserError(
            f"train.batch_size ({batch_size}) must be a multiple of train.images_per_cluster "
            f"({settings.images_per_cluster}). Change either."
        )
    if batch_size < ranks:
        raise UserError(
            f"{ranks} ranks cannot share a batch of {batch_size} images. Start fewer, or "
            "raise train.batch_size."
        )
    return Plan(epochs, steps, batch_size)


def learning_rate(settings: TrainConfig, plan: Plan, step: int) -> float:
    """At a step counted from 0 over the whole run."""
    warmup = settings.warmup * plan.steps
    factor = min(1, (step + 1) / warmup) if warmup else 1.0
    if settings.schedule == "step":
        factor *= 0.1 ** (step // plan.steps_per_epoch // settings.decay_epochs)
    elif settings.schedule == "cosine" and step > warmup:
        factor *= (1 + math.cos(math.pi * (step - warmup) / (plan.steps - warmup))) / 2
    return settings.learning_rate * math.sqrt(batch_growth(settings, plan)) * factor


def batch_growth(settings: TrainConfig, plan: Plan) -> float:
    """How many times larger the batch is than the one that the recipe's rate is for."""
    return max(plan.batch_size / (settings.reference_batch_size or plan.batch_size), 1)


def norm_group(config: Config, plan: Plan, is_vit: bool) -> int:
    group = config.model.norm_group
    if group == "auto":
        whole = is_vit or plan.batch_size % _RESNET_NORM_GROUP
        return plan.batch_size if whole else _RESNET_NORM_GROUP
    if group < 2 or plan.batch_size % group:
        raise UserError(
            f"model.norm_group ({group}) must be at least 2, and divide train.batch_size "
            f"({plan.batch_size})."
        )
    return group


def should_compile(settings: TrainConfig, plan: Plan, device: torch.device) -> bool:
    on_gpu, automatic = device.type == "cuda", settings.compile == "auto"
    wanted = on_gpu and plan.steps >= _STEPS_WORTH_COMPILING if automatic else settings.compile
    if not (wanted and on_gpu and (obstacle := why_cannot_compile())):
        return bool(wanted)
    if not automatic:
        raise UserError(f"train.compile=true cannot work here: {obstacle}")
    say(f"Training uncompiled, which is slower: {obstacle}", "yellow")
    return False
