"""What a sample of the images says about all: their shape, and whether night is among them."""

from contextlib import suppress

import numpy as np

from dist_reid.data.images import open_rgb
from dist_reid.data.sets import ImageSet
from dist_reid.data.store import ImageStore
from dist_reid.errors import UserError

_SAMPLE = 128
_STEP = 16  # pixels: a ViT's patch
_TOLERANCE = 1.5  # Aspect ratios within this factor of the recipe's keep the recipe's size.
_GREY = 1.0  # The most that an infrared image's colours vary, in grey levels.
_LEAST_SHARE = 0.1  # of day and of night


def fitted_size(images: ImageSet, size: tuple[int, int]) -> tuple[int, int]:
    """About as many pixels as `size`, in the median shape of the images."""
    aspects = []
    for row in _sample(len(images)):
        with suppress(UserError):  # The store names it.
            image = open_rgb(images.root / images.paths[row])
            aspects.append(image.height / image.width)
    usual = size[0] / size[1]
    aspect = float(np.clip(np.median(aspects or [usual]), 1 / 4, 4))
    if usual / _TOLERANCE <= aspect <= usual * _TOLERANCE:
        return size
    sides = np.sqrt(size[0] * size[1] * np.array([aspect, 1 / aspect]))
    height, width = ((sides / _STEP).round().clip(1) * _STEP).astype(int).tolist()
    return height, width


def has_day_and_night(store: ImageStore) -> bool:
    """Whether both grey and coloured images are common."""
    share = _is_grey(store.take(_sample(len(store)))).mean()
    return bool(_LEAST_SHARE <= share <= 1 - _LEAST_SHARE)


def night_or_day(store: ImageStore) -> np.ndarray:
    """0 for each grey image and 1 for each other, to stand in for cameras."""
    blocks = np.array_split(np.arange(len(store)), len(store) // _SAMPLE + 1)
    return np.concatenate([~_is_grey(store.take(rows)) for rows in blocks]).astype(np.int64)


def _is_grey(pixels: np.ndarray) -> np.ndarray:
    """An even tint does not count as colour."""
    values = pixels[:, ::4, ::4].astype(np.float32)
    colours = values - values.mean(axis=3, keepdims=True)
    return np.sqrt(colours.var(axis=(1, 2)).mean(axis=1)) <= _GREY


def _sample(count: int) -> np.ndarray:
    return np.random.default_rng(0).choice(count, min(count, _SAMPLE), replace=False)
