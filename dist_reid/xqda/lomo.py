"""Local Maximal Occurrence features (Liao et al., CVPR 2015)."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np
from PIL import Image
from threadpoolctl import threadpool_limits

from dist_reid.errors import UserError
from dist_reid.xqda.array_kind import same_kind, without_torch
from dist_reid.xqda.lomo_histograms import SCALES, WINDOW, describe, feature_length
from dist_reid.xqda.retinex import retinex

LOMO_SIZE = (128, 48)
SMALLEST_SIDE = WINDOW << (SCALES - 1)  # one window at the coarsest scale
LARGEST_SIDE = 1024
IMAGES_PER_TASK = 64


def lomo(images: Any, *, size: tuple[int, int] = LOMO_SIZE) -> Any:
    """Describe one image as (D,) or a batch as (N, D), in float32. D is 26,960 at 128 x 48.

    An image is a PIL image, or a uint8 array or tensor: (H, W, 3), (3, H, W) or grey (H, W).
    A batch is a list of images or a 4-D array. Each image is resized to `size`, (height, width).
    """
    if not SMALLEST_SIDE <= min(size) <= max(size) <= LARGEST_SIDE:
        raise UserError(
            f"LOMO cannot work at size {size}. "
            f"Choose a height and width from {SMALLEST_SIDE} to {LARGEST_SIDE}."
        )
    is_list = isinstance(images, list | tuple)
    single = not is_list and getattr(images, "ndim", 0) != 4
    batch = [images] if single else without_torch(images)
    features = np.empty((len(batch), feature_length(size[0])), np.float32)

    def fill(start: int) -> None:
        for index in range(start, min(start + IMAGES_PER_TASK, len(batch))):
            planes = _planes(batch[index], size)
            describe(planes, retinex(planes), features[index])

    if len(batch) <= IMAGES_PER_TASK:
        fill(0)
    else:
        for image in batch if is_list else ():
            if isinstance(image, Image.Image):
                image.load()  # PIL decodes on first use, which two threads must not do at once
        threads = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
        with threadpool_limits(1, "blas"), ThreadPoolExecutor(threads) as pool:
            list(pool.map(fill, range(0, len(batch), IMAGES_PER_TASK)))
    return same_kind(
        features[0] if single else features, images[0] if is_list and images else images
    )


def _planes(image: Any, size: tuple[int, int]) -> np.ndarray:
    """One image as uint8 (3, height, width)."""
    pixels = np.asarray(image.convert("RGB")) if isinstance(image, Image.Image) else _rgb(image)
    if pixels.size == 0:
        raise UserError("An image has no pixels. Leave empty crops out.")
    if pixels.shape[:2] != tuple(size):
        resized = Image.fromarray(pixels).resize(size[::-1], Image.Resampling.BICUBIC)
        pixels = np.asarray(resized)
    return pixels.transpose(2, 0, 1).copy()


def _rgb(image: Any) -> np.ndarray:
    """An array or tensor as (H, W, 3)."""
    pixels = without_torch(image)
    if not isinstance(pixels, np.ndarray):
        raise UserError(f"LOMO takes PIL images or uint8 arrays, not {type(image).__name__}.")
    if pixels.dtype != np.uint8:
        raise UserError(f"LOMO takes uint8 pixels, not {pixels.dtype}. Scale to 0-255 and convert.")
    match pixels.shape:
        case (_, _):
            return np.stack([pixels] * 3, axis=-1)
        case (_, _, 3):
            return pixels
        case (3, _, _):
            return pixels.transpose(1, 2, 0)
    raise UserError(
        f"An image has the shape {pixels.shape}. LOMO takes (H, W, 3), (3, H, W) or (H, W)."
    )
