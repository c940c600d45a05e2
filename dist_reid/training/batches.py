"""A rank's slice of each global batch. All chance comes from (seed, epoch, step, slot)."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dist_reid.config import Config
from dist_reid.data.augmentation import (
    AugmentationParams,
    augment,
    draw_augmentation,
    draw_light,
    expose,
    relight,
    zoom,
)
from dist_reid.data.prefetch import prefetched, staged
from dist_reid.data.sampler import sample_epoch
from dist_reid.distributed.world import World
from dist_reid.models.network import Network
from dist_reid.training.inputs import TrainingImages
from dist_reid.training.plan import Plan

_SAMPLING, _CHANGING = 0, 1  # keep the two random streams apart


class Batch(NamedTuple):
    indices: Tensor  # [global batch], of the training images
    pixels: Tensor  # [this rank's slice, 3, height, width]
    drop_path_scales: Tensor | None  # [depth, 2, this rank's slice]: stochastic depth


def epoch_batches(
    images: TrainingImages,
    labels: np.ndarray,
    network: Network,
    config: Config,
    plan: Plan,
    world: World,
    *,
    epoch: int,
    first_step: int = 0,
) -> Iterator[Batch]:
    chosen = sample_epoch(
        labels,
        images.known.cameras,
        steps=plan.steps_per_epoch,
        batch_size=plan.batch_size,
        images_per_cluster=config.train.images_per_cluster,
        rng=np.random.default_rng([config.seed, _SAMPLING, epoch]),
        tracks=images.known.tracks if config.clustering.use_tracks else None,
    )
    slots = np.asarray(world.shard(plan.batch_size))
    drop_rates = np.linspace(0, config.model.drop_path, network.backbone.depth)[:, None, None]
    fill = (255 * torch.tensor(network.spec.mean, device=world.device)).round().byte()

    def load(step: int) -> list[Tensor]:
        rng = np.random.default_rng([config.seed, _CHANGING, epoch, step])
        changes = draw_augmentation(config.augmentation, plan.batch_size, images.store.size, rng)
        kept = rng.random((len(drop_rates), 2, plan.batch_size)) >= drop_rates
        scales = np.ascontiguousarray((kept / (1 - drop_rates))[:, :, slots], np.float32)
        light = np.ascontiguousarray(draw_light(plan.batch_size, rng)[:, slots])
        # Five for `expose`, and four for `zoom`.
        amounts = rng.uniform(-1, 1, (9, plan.batch_size))[:, slots].astype(np.float32, order="C")
        pixels = images.store.take(chosen[step, slots])
        arrays = [
            chosen[step],
            pixels,
            scales,
            light,
            amounts,
            *(change[slots] for change in changes),
        ]
        return [staged(array, world.device) for array in arrays]

    for loaded in prefetched(load, range(first_step, plan.steps_per_epoch), world.device):
        on_device = (tensor.to(world.device, non_blocking=True) for tensor in loaded)
        indices, pixels, scales, light, amounts, *changes = on_device
        augmented = augment(pixels, AugmentationParams(*changes), fill)
        if images.varies_light:
            augmented = relight(augmented, light)
        if strength := config.augmentation.exposure:
            augmented = expose(augmented, strength * amounts[:5])
        if strength := config.augmentation.zoom:
            augmented = zoom(augmented, strength * amounts[5:])
        yield Batch(indices, augmented, scales if drop_rates.any() else None)
