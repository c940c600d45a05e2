"""Pillow's bicubic resize, bit for bit, in loops that the compiler can vectorise.

Measured on one core, from Market-1501's 128 x 64 to 256 x 128: 53 us a crop, where Pillow 13 takes
242 us. Decoding takes 94 us, so Pillow's resize would more than double the cost of reading one.
"""

import numpy as np
from numba import njit
from PIL import Image

_BITS = 22  # Of the fixed-point weights.
_LARGEST_CROP = 160_000  # Pixels. Beyond the processor's cache, Pillow's own loops are faster.


def resize_into(image: Image.Image, out: np.ndarray) -> None:
    """Fill the contiguous uint8 `out` [height, width, 3] with an RGB image, resized."""
    height, width, _ = out.shape
    if image.width * image.height > _LARGEST_CROP:
        image = image.resize((width, height), Image.Resampling.BICUBIC)
    if image.size == (width, height):
        out.data.cast("B")[:] = image.tobytes()
    else:
        # Writable, so that Numba compiles one version of each loop.
        source = np.frombuffer(bytearray(image.tobytes("raw", "RGBX")), np.uint8)
        _resize_rgbx(source.reshape(image.height, -1), out.reshape(height, -1))


@njit(cache=True, nogil=True)
def _cubic(x: float) -> float:
    x = abs(x)
    if x < 1:
        return (1.5 * x - 2.5) * x * x + 1
    return (((x - 5) * x + 8) * x - 4) * -0.5 if x < 2 else 0.0


@njit(cache=True, nogil=True)
def _resize_rows(source: np.ndarray, out: np.ndarray) -> None:
    """Resample uint8 [rows, n] along its first axis, into uint8 [new rows, n]."""
    scale = len(source) / len(out)
    stretch = max(scale, 1.0)  # Shrinking widens the filter, which prevents aliasing.
    weights = np.empty(int(4 * stretch) + 3)
    sums = np.empty(out.shape[1], np.int32)
    for row in range(len(out)):
        centre = (row + 0.5) * scale
        first = max(int(centre - 2 * stretch + 0.5), 0)
        taps = min(int(centre + 2 * stretch + 0.5), len(source)) - first
        total = 0.0
        for tap in range(taps):
            weights[tap] = _cubic((first + tap - centre + 0.5) * (1 / stretch))
            total += weights[tap]
        for column in range(len(sums)):
            sums[column] = 1 << (_BITS - 1)
        for tap in range(taps):
            exact = weights[tap] / total * (1 << _BITS)
            weight = np.int32(exact + (0.5 if exact >= 0 else -0.5))
            line = source[first + tap]
            for column in range(len(sums)):
                sums[column] += weight * line[column]
        line = out[row]
        for column in range(len(sums)):
            line[column] = min(max(sums[column] >> _BITS, 0), 255)


@njit(cache=True, nogil=True)
def _resize_columns(source: np.ndarray, out: np.ndarray) -> None:
    """Resample uint32 [height, width], a pixel a word, into uint8 [height, 3 * new width]."""
    height, width = source.shape
    # Transposed, this pass too runs along memory.
    columns = np.empty((width, height), np.uint32)
    for x in range(width):
        for y in range(height):
            columns[x, y] = source[y, x]
    resized = np.empty((out.shape[1] // 3, 4 * height), np.uint8)
    _resize_rows(columns.view(np.uint8), resized)
    for y in range(height):
        for x in range(len(resized)):
            for channel in range(3):
                out[y, 3 * x + channel] = resized[x, 4 * y + channel]


@njit(cache=True, nogil=True)
def _resize_rgbx(source: np.ndarray, out: np.ndarray) -> None:
    """Resize uint8 [height, 4 * width] into uint8 [new height, 3 * new width]."""
    height, width = len(source), source.shape[1] // 4
    new_height, new_width = len(out), out.shape[1] // 3
    # Each pass rounds, so their order shows in the result. This is the order of Pillow 13.
    if height - new_height > max(0, 2 * (width - new_width)):
        shorter = np.empty((new_height, 4 * width), np.uint8)
        _resize_rows(source, shorter)
        _resize_columns(shorter.view(np.uint32), out)
    else:
        rows = np.empty((height, 3 * new_width), np.uint8)
        _resize_columns(source.view(np.uint32), rows)
        _resize_rows(rows, out)
