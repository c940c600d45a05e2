"""From samples of more than 8 bits to 8, with their contrast intact."""

import io

import numpy as np
from PIL import Image, ImageFile

_SENSOR_BITS = (8, 10, 12, 14, 16)
_OUTLIERS = 0.002  # The share of samples at each end that may be dead or hot pixels.
_FEWEST_LEVELS = 32


def to_8_bits(samples: np.ndarray) -> np.ndarray:
    """Scale by the fewest bits that hold the samples, since sensors rarely fill 16.

    Samples in a narrow band, as a thermal camera's are, or outside any such range, are stretched.
    """
    values = samples.astype(np.float64)
    if not (finite := np.isfinite(values)).any():
        return np.zeros(values.shape, np.uint8)
    low, high = np.quantile(values[finite], [_OUTLIERS, 1 - _OUTLIERS], method="nearest")
    if samples.dtype.kind == "f" and high <= 1:
        scale, rounding = 255.0, 0.5
    else:
        scale, rounding = next((256 / 2**bits for bits in _SENSOR_BITS if high < 2**bits), 0), 0
    loses_nothing = scale == 1 and samples.dtype.kind != "f"
    is_narrow = (high - low) * scale < _FEWEST_LEVELS and not loses_nothing
    if high > low and (low < 0 or is_narrow):
        values, scale, rounding = values - low, 255 / (high - low), 0.5
    return np.nan_to_num(values * scale + rounding).clip(0, 255).astype(np.uint8)


def has_16_bit_colour(image: Image.Image) -> bool:
    """Of a file that is opened but not yet loaded."""
    if image.format not in ("PNG", "TIFF") or not image.mode.startswith("RGB"):
        return False
    assert isinstance(image, ImageFile.ImageFile)
    return all(_raw_mode(tile.args).startswith(("RGB;16", "RGBA;16")) for tile in image.tile)


def low_bytes(contents: bytes) -> Image.Image:
    """Pillow keeps the high byte of 16-bit colour. Told the other byte order, it keeps the low."""
    image = Image.open(io.BytesIO(contents))

    def swapped(args: object) -> object:
        mode = _raw_mode(args)
        mode = mode[:-1] + ("L" if mode.endswith("B") else "B")  # N, the machine's own, is L.
        return (mode, *args[1:]) if isinstance(args, tuple) else mode

    image.tile = [tile._replace(args=swapped(tile.args)) for tile in image.tile]  # type: ignore[arg-type]
    return image


def _raw_mode(args: object) -> str:
    return str(args[0] if isinstance(args, tuple) else args)
