"""Augmentation: drawn on the host for the whole global batch, applied on the device in batches."""

from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from dist_reid.config import AugmentationConfig

Values = TypeVar("Values", np.ndarray, Tensor)

_ERASED_AREA = (0.02, 0.4)
_ERASED_ASPECT = (0.3, 3.3)
_ERASE_TRIES = 10


class Changes(NamedTuple, Generic[Values]):
    """What happens to each of b images."""

    source_rows: Values  # [b, height]: the row that each output row shows, -1 for padding
    source_columns: Values  # [b, width]
    erased_rows: Values  # [b, height], bool
    erased_columns: Values  # [b, width], bool
    gains: Values  # [b, 3]


def draw_changes(
    settings: AugmentationConfig, count: int, size: tuple[int, int], rng: np.random.Generator
) -> Changes[np.ndarray]:
    rows, columns = (_draw_sources(settings, count, length, rng) for length in size)
    columns = np.where(rng.random((count, 1)) < settings.flip, columns[:, ::-1], columns)
    brightness = settings.brightness * rng.uniform(-1, 1, (count, 1))
    gains = np.exp(brightness + settings.tint * rng.uniform(-1, 1, (count, 3)))
    erased = _draw_rectangles(settings.erase, count, size, rng)
    return Changes(rows, columns, *erased, gains.astype(np.float32))


def augment(pixels: Tensor, changes: Changes[Tensor], fill: Tensor) -> Tensor:
    """uint8 [b, height, width, 3] -> float [b, 3, height, width]. `fill` [3] is what erases."""
    count, height, width, _ = pixels.shape
    rows, columns = changes.source_rows, changes.source_columns
    images = torch.arange(count, device=pixels.device)[:, None]
    # Rows as flat runs of width * 3 values: a last axis of 3 would defeat vector instructions.
    flat = pixels.view(count * height, width * 3)
    moved = flat.index_select(0, (images * height + rows.clamp(min=0)).flatten())
    channels = torch.arange(3, device=pixels.device)
    sources = (3 * columns.clamp(min=0)[:, :, None] + channels).view(count, 1, -1)
    moved = moved.view(count, height, -1).gather(2, sources.expand(-1, height, -1))

    gains = ((columns >= 0)[:, :, None] * changes.gains[:, None]).view(count, 1, -1)
    lit = moved.float().mul_(gains).mul_((rows >= 0).float()[:, :, None]).clamp_(max=255)
    erased_columns = changes.erased_columns.repeat_interleave(3, dim=1)
    erased = changes.erased_rows.float()[:, :, None] * erased_columns.float()[:, None]
    return lit.lerp_(fill.repeat(width), erased).view(pixels.shape).permute(0, 3, 1, 2)


def _draw_sources(
    settings: AugmentationConfig, count: int, length: int, rng: np.random.Generator
) -> np.ndarray:
    shifts = rng.integers(-settings.pad, settings.pad + 1, (count, 1))
    scales = np.exp(settings.zoom * rng.uniform(-1, 1, (count, 1)))
    middle = (length - 1) / 2
    sources = np.rint((np.arange(length) - middle) * scales + middle).astype(np.int64) + shifts
    return np.where((sources >= 0) & (sources < length), sources, -1)


def _draw_rectangles(
    chance: float, count: int, size: tuple[int, int], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Random erasing (Zhong et al., AAAI 2020): the first of a few rectangles that fits."""
    areas = size[0] * size[1] * rng.uniform(*_ERASED_AREA, (count, _ERASE_TRIES))
    aspects = rng.uniform(*_ERASED_ASPECT, (count, _ERASE_TRIES))
    tries = np.rint(np.sqrt(np.stack([areas * aspects, areas / aspects], axis=2))).astype(int)
    fits = (tries < size).all(axis=2)
    wanted = fits.any(axis=1) & (rng.random(count) < chance)
    extents = tries[np.arange(count), fits.argmax(axis=1)] * wanted[:, None]  # [count, 2]
    starts = rng.integers(size - extents + 1)
    offsets = [np.arange(size[axis]) - starts[:, axis, None] for axis in (0, 1)]
    rows, columns = (
        (0 <= offsets[axis]) & (offsets[axis] < extents[:, axis, None]) for axis in (0, 1)
    )
    return rows, columns
