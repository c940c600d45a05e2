"""Decoding: from a file, a Pillow image or an array to RGB pixels."""

import io
import os
import stat
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import ExifTags, Image, ImageOps

from dist_reid.data.resize import resize_into
from dist_reid.errors import UserError

Source = str | os.PathLike[str] | Image.Image | np.ndarray

MAX_PIXELS = 64_000_000
MAX_FILE_BYTES = 600_000_000  # Holds MAX_PIXELS of uncompressed 16-bit RGBA.
MAX_THREADS = 8  # More only queue for the interpreter's lock.
SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".ppm")
# A file's contents choose among these, whatever its suffix says.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")


class Unreadable(Exception):
    """Why an image cannot be used, without its name."""


def open_rgb(source: Source) -> Image.Image:
    """The image upright, in 8-bit RGB. The source is never modified."""
    try:
        if isinstance(source, str | os.PathLike):
            return decode(read_file(source))
        return decode(source if isinstance(source, Image.Image) else _from_array(source))
    except Unreadable as error:
        name = os.fspath(source) if isinstance(source, str | os.PathLike) else "an image"
        raise UserError(f"Cannot read {name}: {error}. Replace it or leave it out.") from error


def read_image(source: Source, size: tuple[int, int]) -> np.ndarray:
    """uint8 [height, width, 3], resized to `size` = (height, width)."""
    return read_images([source], size)[0]


def read_images(sources: Sequence[Source] | np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """uint8 [n, height, width, 3], decoded on several threads."""
    pixels = np.empty((len(sources), *size, 3), np.uint8)
    for_each_row(lambda row: resize_into(open_rgb(sources[row]), pixels[row]), len(sources))
    return pixels


def for_each_row(work: Callable[[int], None], count: int) -> None:
    """Run `work` on rows 0 to count - 1 on threads. The lowest failing row's error is raised."""

    def run(rows: range) -> None:
        for row in rows:
            work(row)

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    threads = min(cores or 1, MAX_THREADS, count // 4)
    if threads <= 1:
        return run(range(count))
    # A task for each image would cost a tenth of decoding it.
    step = min(64, count // (2 * threads))
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(run, (range(count)[start : start + step] for start in range(0, count, step))))


def read_file(path: str | os.PathLike[str]) -> bytes:
    try:
        # Without O_NONBLOCK, opening a named pipe waits for ever.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise Unreadable("not a file")
            if status.st_size > MAX_FILE_BYTES:
                raise Unreadable(f"larger than the limit of {MAX_FILE_BYTES:,} bytes")
            return os.read(descriptor, status.st_size)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise Unreadable((error.strerror or str(error)).lower()) from error


def decode(source: bytes | Image.Image) -> Image.Image:
    """A file's contents, or an opened image, as upright RGB."""
    too_large = f"larger than the limit of {MAX_PIXELS:,} pixels"
    try:
        image = (
            Image.open(io.BytesIO(source), formats=_FORMATS)
            if isinstance(source, bytes)
            else source
        )
        if not 0 < image.width * image.height <= MAX_PIXELS:
            raise Unreadable(too_large if min(image.size) else "it has no pixels")
        image.load()
        if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
            image = ImageOps.exif_transpose(image)
        return image if image.mode == "RGB" else _to_rgb(image)
    except (Unreadable, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise Unreadable(too_large) from error
    except Image.UnidentifiedImageError as error:
        raise Unreadable("not an image in a known format" if source else "empty file") from error
    except Exception as error:  # Pillow's decoders raise many types on damaged files.
        raise Unreadable(f"damaged ({error})") from error


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips at 255, which turns a 16-bit image white.
        values = np.nan_to_num(np.asarray(image, np.float32), posinf=0).clip(0)
        peak = float(values.max())
        if image.mode.startswith("I;16") or peak > 255:
            values = values / max(256, (peak + 1) / 256)
        elif image.mode == "F" and peak <= 1:
            values = np.rint(values * 255)
        image = Image.fromarray(values.clip(max=255).astype(np.uint8))
    elif image.mode == "La":
        image = image.convert("LA")
    elif image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")
    return image.convert("RGB")


def _from_array(array: np.ndarray) -> Image.Image:
    array = np.asarray(array)
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,), (4,)):
        raise UserError(
            "An image must be a path, a Pillow image or a uint8 array of height x width x 3,"
            f" not {array.dtype} of shape {array.shape}."
        )
    return Image.fromarray(array[:, :, 0] if array.shape[2:] == (1,) else array)
