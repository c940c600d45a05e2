"""From samples of more than 8 bits to 8, with their contrast intact."""

import io
from typing import Any

import numpy as np
from PIL import Image, ImageFile

_SENSOR_BITS = (8, 10, 12, 14, 16)
_OUTLIERS = 0.002  # The share of samples at each end that may be dead or hot pixels.
_FEWEST_LEVELS = 32
# Told the other byte order, Pillow keeps the other byte. N, the machine's own, is L.
_OTHER_BYTE = {
    f"{bands};16{order}": f"{bands};16{other}"
    for bands in ("RGB", "RGBA", "RGBX")
    for order, other in ("BL", "LB", "NB")
} | {"LA;16B": "RGBA"}  # Read as four bands, grey's low byte is the second.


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


def low_bytes(image: Image.Image, contents: bytes) -> Image.Image | None:
    """The low bytes of 16-bit colour, of which Pillow keeps the high. None for any other image.

    Args:
        image: Opened from `contents`, and not yet loaded.
        contents: The file's.
    """
    if image.format not in ("PNG", "TIFF", "PPM") or not image.mode.startswith("RGB"):
        return None
    assert isinstance(image, ImageFile.ImageFile)
    first = image.tile[0]
    if first.codec_name == "ppm" and first.args == ("RGB", 65535):
        # Pillow would round the high bytes, so these too are read as they are.
        image.tile = [first._replace(codec_name="raw", args="RGB;16B")]
    if not all(_raw_mode(tile.args) in _OTHER_BYTE for tile in image.tile):
        return None

    def swapped(args: Any) -> Any:
        mode = _OTHER_BYTE[_raw_mode(args)]
        return (mode, *args[1:]) if isinstance(args, tuple) else mode

    low = Image.open(io.BytesIO(contents))
    low.tile = [tile._replace(args=swapped(tile.args)) for tile in image.tile]
    if _raw_mode(first.args) == "LA;16B":
        low.paste(low.getchannel("G").convert("RGBA"))
    return low


def _raw_mode(args: object) -> str:
    return str(args[0] if isinstance(args, tuple) else args)
