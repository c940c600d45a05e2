"""The illumination correction that precedes LOMO's colour histograms.

Liao's own Retinex is closed. The constants here were fitted to its output pixels.
"""

from functools import lru_cache

import numpy as np
from scipy.ndimage import gaussian_filter1d

OFFSET = 70
SIGMAS = (5, 20)
BLACK_AND_WHITE = (0.09, 0.98)  # the quantiles that become 0 and 255
FLAT_RANGE = 1e-4  # above float32's rounding, and far below the 3e-3 of one grey level


def retinex(planes: np.ndarray) -> np.ndarray:
    """Brighten the shadows of one uint8 image, (3, H, W) in and out."""
    _, height, width = planes.shape
    light = np.add(planes, OFFSET, dtype=np.float32)
    near, far = (_blur(height, sigma) @ light @ _blur(width, sigma).T for sigma in SIGMAS)
    log_light = np.log(light)
    # Twice the reflectance: the stretch below removes any factor.
    reflectance = 3 * log_light - log_light.mean(axis=0) - np.log(near * far)
    black, white = _quantiles(reflectance.ravel())
    if white - black < FLAT_RANGE:
        return planes
    reflectance -= black
    reflectance *= 255 / (white - black)
    return np.maximum(reflectance.clip(0, 255).astype(np.uint8), planes)


@lru_cache
def _blur(length: int, sigma: int) -> np.ndarray:
    """A Gaussian blur as a matrix: with kernels as wide as the image, a product beats a filter."""
    weights = gaussian_filter1d(np.eye(length), sigma, axis=0, mode="nearest", truncate=4)
    return weights.astype(np.float32)


def _quantiles(values: np.ndarray) -> list[float]:
    """As `np.quantile`, whose selection of several ranks is far slower than NumPy's SIMD sort."""
    ordered = np.sort(values)
    places = (divmod(quantile * (len(values) - 1), 1) for quantile in BLACK_AND_WHITE)
    return [
        float((1 - part) * ordered[int(rank)] + part * ordered[int(rank) + 1])
        for rank, part in places
    ]
