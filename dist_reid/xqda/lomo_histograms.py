"""LOMO's compiled core: colour and texture codes, and their histograms over three scales."""

import numpy as np
from numba import njit

SCALES = 3
WINDOW = 10
STRIDE = 5
COLOUR_BINS = 8**3
TEXTURE_BINS = 3**4
RADII = (3, 5)

_LOG_COUNTS = np.log1p(np.arange(WINDOW * WINDOW + 1))
_compiled = njit(cache=True, nogil=True, error_model="numpy")


def feature_length(height: int) -> int:
    rows = sum(((height >> scale) - WINDOW) // STRIDE + 1 for scale in range(SCALES))
    return rows * (COLOUR_BINS + len(RADII) * TEXTURE_BINS)


@_compiled
def describe(raw: np.ndarray, corrected: np.ndarray, feature: np.ndarray) -> None:
    """Fill `feature` from a uint8 image (3, H, W) and its Retinex version."""
    rows = len(feature) // (COLOUR_BINS + len(RADII) * TEXTURE_BINS)
    colour = np.zeros((rows, COLOUR_BINS), np.uint8)
    fine = np.zeros((rows, TEXTURE_BINS), np.uint8)
    coarse = np.zeros((rows, TEXTURE_BINS), np.uint8)
    hue, saturation, value = _hsv_bins(corrected)
    grey = _grey(raw)
    row = 0
    for _ in range(SCALES):
        codes = (
            _colour_codes(hue, saturation, value),
            _texture_codes(grey, RADII[0]),
            _texture_codes(grey, RADII[1]),
        )
        row += _pool(codes, colour[row:], fine[row:], coarse[row:])
        hue, saturation, value = _shrink(hue, 2), _shrink(saturation, 2), _shrink(value, 2)
        grey = _shrink(grey, 0)  # texture compares ratios, so exact sums serve as means
    start = 0
    for counts in (colour, fine, coarse):
        _write_unit_logs(counts.ravel(), feature[start : start + counts.size])
        start += counts.size


@_compiled
def _hsv_bins(image: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each of H, S and V as one of eight bins, (H, W)."""
    _, height, width = image.shape
    bins = np.empty((3, height, width), np.int32)
    for y in range(height):
        for x in range(width):
            red, green = np.float32(image[0, y, x]), np.float32(image[1, y, x])
            blue = np.float32(image[2, y, x])
            top = max(red, green, blue)
            spread = top - min(red, green, blue)
            # The hue, as a share of 6 * spread.
            if top == red:
                turn = green - blue + (np.float32(6) * spread if green < blue else np.float32(0))
            elif top == green:
                turn = np.float32(2) * spread + blue - red
            else:
                turn = np.float32(4) * spread + red - green
            bins[0, y, x] = _eighth(turn, np.float32(6) * spread)
            bins[1, y, x] = _eighth(spread, top)
            bins[2, y, x] = _eighth(top, np.float32(255))
    return bins[0], bins[1], bins[2]


@_compiled
def _eighth(part: np.float32, whole: np.float32) -> np.int32:
    # With integers this small, a float32 quotient floors exactly, and unlike `//` it vectorises.
    return np.int32(min(np.float32(8) * part / max(whole, np.float32(1)), np.float32(7)))


@_compiled
def _grey(image: np.ndarray) -> np.ndarray:
    return (0.298936 * image[0] + 0.587043 * image[1] + 0.114021 * image[2] + 0.5).astype(np.int32)


@_compiled
def _shrink(plane: np.ndarray, shift: int) -> np.ndarray:
    """The sum of each 2 x 2 block, divided by 2 ** shift and floored."""
    small = np.empty((plane.shape[0] // 2, plane.shape[1] // 2), np.int32)
    for y in range(small.shape[0]):
        upper, lower = plane[2 * y], plane[2 * y + 1]
        for x in range(small.shape[1]):
            total = upper[2 * x] + upper[2 * x + 1] + lower[2 * x] + lower[2 * x + 1]
            small[y, x] = total >> shift
    return small


@_compiled
def _colour_codes(hue: np.ndarray, saturation: np.ndarray, value: np.ndarray) -> np.ndarray:
    return (hue + 8 * saturation + 64 * value).astype(np.uint16)


@_compiled
def _texture_codes(grey: np.ndarray, radius: int) -> np.ndarray:
    """Scale-invariant local ternary patterns of the four neighbours at `radius`, (H, W)."""
    height, width = grey.shape
    codes = np.empty((height, width), np.uint16)
    left, right = np.empty(width, np.int32), np.empty(width, np.int32)
    for y in range(height):
        centre, up, down = grey[y], grey[max(y - radius, 0)], grey[min(y + radius, height - 1)]
        for x in range(width):
            left[x], right[x] = centre[max(x - radius, 0)], centre[min(x + radius, width - 1)]
        for x in range(width):
            codes[y, x] = (
                _digit(right[x], centre[x])
                + 3 * _digit(up[x], centre[x])
                + 9 * _digit(left[x], centre[x])
                + 27 * _digit(down[x], centre[x])
            )
    return codes


@_compiled
def _digit(neighbour: int, centre: int) -> int:
    return (10 * neighbour < 7 * centre) + 2 * (10 * neighbour > 13 * centre)


@_compiled
def _pool(
    codes: tuple[np.ndarray, np.ndarray, np.ndarray],
    colour: np.ndarray,
    fine: np.ndarray,
    coarse: np.ndarray,
) -> int:
    """Keep each bin's largest count along each row of windows. Returns the number of rows."""
    colour_codes, fine_codes, coarse_codes = codes
    height, width = colour_codes.shape
    counts = np.zeros((3, COLOUR_BINS), np.uint8)
    rows = (height - WINDOW) // STRIDE + 1
    for row in range(rows):
        for left in range(0, width - WINDOW + 1, STRIDE):
            # Neighbours mostly share a bin; counting three kinds at once hides that dependency.
            for y in range(np.uintp(row * STRIDE), np.uintp(row * STRIDE + WINDOW)):
                for step in range(WINDOW):
                    x = np.uintp(left + step)  # unsigned, so no check for negative indices
                    counts[0, colour_codes[y, x]] += 1
                    counts[1, fine_codes[y, x]] += 1
                    counts[2, coarse_codes[y, x]] += 1
            _keep_largest(counts[0], colour[row])
            _keep_largest(counts[1], fine[row])
            _keep_largest(counts[2], coarse[row])
    return rows


@_compiled
def _keep_largest(counts: np.ndarray, largest: np.ndarray) -> None:
    """Also clears `counts` for the next window."""
    for index in range(len(largest)):
        largest[index] = max(largest[index], counts[index])
        counts[index] = 0


@_compiled
def _write_unit_logs(counts: np.ndarray, block: np.ndarray) -> None:
    energy = 0.0
    for count in counts:
        energy += _LOG_COUNTS[count] ** 2
    values = (_LOG_COUNTS / np.sqrt(energy)).astype(np.float32)
    for index in range(len(counts)):
        block[index] = values[counts[index]]
