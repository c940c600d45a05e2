"""Decoding: from a file, a Pillow image or an array to RGB pixels."""

import io
import os
import stat
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import ExifTags, Image, ImageOps

from dist_reid.data.depth import low_bytes, to_8_bits
from dist_reid.data.resize import resize_into
from dist_reid.errors import UserError

Source = str | os.PathLike[str] | Image.Image | np.ndarray

MAX_PIXELS = 64_000_000
MAX_FILE_BYTES = 600_000_000  # Holds MAX_PIXELS of uncompressed 16-bit RGBA.
MAX_THREADS = 8  # More only queue for the interpreter's lock.
_NAMED_AS_THEIR_SUFFIX = "dib qoi psd dds blp icns pcx dcx xbm xpm msp gbr"
# The raster formats that Pillow decodes itself, commonest first, with their suffixes. A file's
# contents choose among them, whatever its suffix says.
_SUFFIXES_OF = {
    "JPEG": "jpg jpeg jfif jpe mpo",
    "PNG": "png apng",
    "BMP": "bmp",
    "GIF": "gif",
    "PPM": "ppm pgm pbm pnm pfm",
    "TIFF": "tif tiff",
    "WEBP": "webp",
    "AVIF": "avif avifs",
    "JPEG2000": "jp2 j2k j2c jpc jpf jpx",
    "FITS": "fits fit",
    "SUN": "ras",
    "SGI": "sgi rgb rgba bw",
    "FLI": "fli flc",
    "PIXAR": "pxr",
    "FTEX": "ftc ftu",
    **{suffix.upper(): suffix for suffix in _NAMED_AS_THEIR_SUFFIX.split()},
    "TGA": "tga icb vda vst",  # It has no signature, and its first bytes can be an icon's.
    "ICO": "ico",
    "CUR": "cur",
}
_FORMATS = tuple(_SUFFIXES_OF)
SUFFIXES = tuple(f".{suffix}" for suffixes in _SUFFIXES_OF.values() for suffix in suffixes.split())
# Pictures that would need another library: phones', cameras' raw files, and others.
_UNDECODABLE = "heic heif hif jxl jxr exr hdr pam dcm dng cr2 cr3 nef arw raf orf rw2 pef"
UNDECODABLE_SUFFIXES = tuple(f".{suffix}" for suffix in _UNDECODABLE.split())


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
        if isinstance(source, bytes) and (rest := low_bytes(image, source)):
            high, low = (np.asarray(_upright(part))[..., :3] for part in (image, rest))
            return Image.fromarray(to_8_bits(high.astype(np.uint16) << 8 | low))
        image = _upright(image)
        return image if image.mode == "RGB" else _to_rgb(image)
    except (Unreadable, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise Unreadable(too_large) from error
    except Image.UnidentifiedImageError as error:
        raise Unreadable(_why_unidentified(source)) from error
    except Exception as error:  # Pillow's decoders raise many types on damaged files.
        raise Unreadable(f"damaged ({error})") from error


def _why_unidentified(contents: object) -> str:
    if not contents:
        return "empty file"
    if isinstance(contents, bytes) and contents.startswith((b"II*\0", b"MM\0*", b"PF\n")):
        return "damaged, or with samples that Pillow cannot decode, such as floating-point colour"
    return "not an image in a known format"


def _upright(image: Image.Image) -> Image.Image:
    image.load()
    turned = image.getexif().get(ExifTags.Base.Orientation, 1) != 1
    return ImageOps.exif_transpose(image) if turned else image


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips at 255, which turns a 16-bit image white.
        image = Image.fromarray(to_8_bits(np.asarray(image)))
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
