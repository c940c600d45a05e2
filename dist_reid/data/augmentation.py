"""Augmentation: drawn on the host for the whole global batch, applied on the device in batches."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dist_reid.config import AugmentationConfig

_ERASED_AREA = (0.02, 0.4)
_ERASED_ASPECT = (0.3, 3.3)
_ERASE_TRIES = 10


class AugmentationParams[Values: (np.ndarray, Tensor)](NamedTuple):
    """What happens to each of b images."""

    source_rows: Values  # [b, height]: the row that each output row shows, -1 for padding
    source_columns: Values  # [b, width]
    erased_rows: Values  # [b, height], bool
    erased_columns: Values  # [b, width], bool


def draw_augmentation(
    settings: AugmentationConfig, count: int, size: tuple[int, int], rng: np.random.Generator
) -> AugmentationParams[np.ndarray]:
    rows, columns = (_draw_sources(settings.pad, count, length, rng) for length in size)
    columns = np.where(rng.random((count, 1)) < settings.flip, columns[:, ::-1], columns)
    return AugmentationParams(rows, columns, *_draw_rectangles(settings.erase, count, size, rng))


def augment(pixels: Tensor, changes: AugmentationParams[Tensor], fill: Tensor) -> Tensor:
    """uint8 [b, height, width, 3] -> float [b, 3, height, width]. uint8 `fill` [3] erases."""
    count, height, width, _ = pixels.shape
    rows, columns = changes.source_rows, changes.source_columns
    images = torch.arange(count, device=pixels.device)[:, None]
    # Rows as flat runs of width * 3 bytes: a last axis of 3 would defeat vector instructions.
    flat = pixels.view(count * height, width * 3)
    moved = flat.index_select(0, (images * height + rows.clamp(min=0)).flatten())
    channels = torch.arange(3, device=pixels.device)
    sources = (3 * columns.clamp(min=0)[:, :, None] + channels).view(count, 1, -1)
    moved = moved.view(count, height, -1).gather(2, sources.expand(-1, height, -1))
    _keep_only(moved, rows >= 0, columns >= 0)
    # Bytes wrap around, so adding this difference gives exactly `fill`.
    moved += _keep_only(fill.repeat(width) - moved, changes.erased_rows, changes.erased_columns)
    return moved.view(pixels.shape).permute(0, 3, 1, 2).float()


def draw_light(count: int, rng: np.random.Generator) -> np.ndarray:
    """[3, count]: whether each image turns grey, its contrast, and its change of brightness."""
    grey, contrast, brightness = rng.random((3, count))
    return np.array([grey < 0.5, 2 ** (2.2 * contrast - 1.4), 100 * brightness - 50], np.float32)


def relight(images: Tensor, light: Tensor) -> Tensor:
    """Apply `draw_light` to float [b, 3, height, width]."""
    grey, contrast, brightness = light[:, :, None, None, None]
    images = images.lerp(images.mean(dim=1, keepdim=True), grey)
    mean = images.mean(dim=(1, 2, 3), keepdim=True)
    return torch.addcmul(mean + brightness, images - mean, contrast).clamp_(0, 255)


def zoom(images: Tensor, amounts: Tensor) -> Tensor:
    """Resample float [b, 3, height, width]. `amounts` [4, b]: size, shape, across and down."""
    size, shape, across, down = amounts
    zeros = torch.zeros_like(size)
    entries = [2 ** (size + shape / 2), zeros, across / 2, zeros, 2**size, down / 3]
    grid = F.affine_grid(torch.stack(entries, dim=1).view(-1, 2, 3), list(images.shape), False)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def expose(images: Tensor, stops: Tensor) -> Tensor:
    """Change float [b, 3, height, width]. `stops` [5, b]: gamma, exposure, and each colour's."""
    gamma, exposure, colours = stops.T[:, :, None, None].split([1, 1, 3], dim=1)
    gain = 255 * 2 ** (exposure + colours / 4)
    return (images / 255).pow_(2**gamma).mul_(gain).clamp_(max=255)


def _keep_only(flat: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Zero [b, height, width * 3] in place, outside the rows [b, height] and columns [b, width]."""
    channels = columns.byte()[:, None, :, None].expand(-1, -1, -1, 3).flatten(2)
    return flat.mul_(rows.byte()[:, :, None]).mul_(channels)


def _draw_sources(pad: int, count: int, length: int, rng: np.random.Generator) -> np.ndarray:
    sources = np.arange(length) + rng.integers(-pad, pad + 1, (count, 1))
    return np.where((sources >= 0) & (sources < length), sources, -1)


def _draw_rectangles(
    chance: float, count: int, size: tuple[int, int], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Random erasing (Zhong et al., AAAI 2020): the first of a few rectangles that fits."""
    areas = size[0] * size[1] * rng.uniform(*_ERASED_AREA, (count, _ERASE_TRIES))
    aspects = rng.uniform(*_ERASED_ASPECT, (count, _ERASE_TRIES))
    tries = np.rint(np.sqrt(np.stack([areas * aspects, areas / aspects], axis=2))).astype(int)
    fits = np.asarray((tries < size).all(axis=2))
    wanted = fits.any(axis=1) & (rng.random(count) < chance)
    extents = tries[np.arange(count), fits.argmax(axis=1)] * wanted[:, None]  # [count, 2]
    starts = rng.integers(size - extents + 1)

    def covered(axis: int) -> np.ndarray:
        offsets = np.arange(size[axis]) - starts[:, axis, None]
        return (offsets >= 0) & (offsets < extents[:, axis, None])

    return covered(0), covered(1)
