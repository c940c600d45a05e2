"""A split's images at one size: decoded once into a memory map, or streamed from their files."""

import hashlib
import os
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import cycle, islice
from pathlib import Path
from typing import BinaryIO

import numpy as np

from dist_reid.console import printable, progress, say
from dist_reid.data import cache
from dist_reid.data.images import Unreadable, decode, for_each_row, read_file, read_images
from dist_reid.data.resize import resize_into
from dist_reid.data.sets import ImageSet, Skipped
from dist_reid.errors import UserError
from dist_reid.files import cache_folder

REMEDY = "Replace or remove them; `dist-reid inspect` lists all."
_BLOCK = 512  # Files handled between two writes.


@dataclass(frozen=True, eq=False)
class ImageStore:
    images: ImageSet
    """The readable images, with their digests. Rows count these."""
    size: tuple[int, int]
    unreadable: tuple[Skipped, ...]
    fingerprint: str
    """A digest of the relative paths and the contents of `images`."""
    pixels: np.ndarray | None
    """Read-only uint8 [n, height, width, 3], or None when streaming."""

    def __len__(self) -> int:
        return len(self.images)

    def take(self, rows: np.ndarray) -> np.ndarray:
        """A fresh uint8 [len(rows), height, width, 3]. Safe to call from several threads."""
        rows = np.asarray(rows, np.int64)
        if self.pixels is not None:
            return np.asarray(self.pixels)[rows]
        root, paths = self.images.root, self.images.paths
        return read_images([f"{root}/{paths[row]}" for row in rows.tolist()], self.size)


def open_store(
    images: ImageSet, size: tuple[int, int], *, cache_gb: float, skip_unreadable: bool
) -> ImageStore:
    """Open the images at `size` = (height, width). Any number of processes may do so at once."""
    height, width = size
    entry = cache.entry_for(images, (height, width))
    with cache.locked(entry):
        index, pixels = _load_or_build(entry, images, (height, width), cache_gb)
    images = replace(images, digests=index.digest_array())
    unreadable = _named(images, index)
    if unreadable:
        summary = describe_unreadable(images, unreadable)
        if len(unreadable) > (most_skipped(len(images)) if skip_unreadable else 0):
            raise UserError(f"{summary}\n{REMEDY}")
        say(f"{summary} They are left out.", "yellow")
        images = images.subset(np.delete(np.arange(len(images)), list(index.unreadable)))
    return ImageStore(images, (height, width), unreadable, index.fingerprint, pixels)


def describe_unreadable(images: ImageSet, unreadable: Sequence[Skipped]) -> str:
    examples = "; ".join(f"{printable(path)}: {reason}" for path, reason in unreadable[:5])
    return (
        f"{len(unreadable):,} of {len(images):,} images in {images.root} are unreadable"
        f" ({examples}{'; ...' if len(unreadable) > 5 else ''})."
    )


def most_skipped(count: int) -> int:
    """How many of `count` training images may be unreadable."""
    return min(max(10, count // 100), count // 5)


def check_images(images: ImageSet) -> tuple[ImageSet, tuple[Skipped, ...]]:
    """Decode every image, keeping nothing. Returns them with their digests, and those that fail."""
    index = _scan(images)
    return replace(images, digests=index.digest_array()), _named(images, index)


def with_digests(images: ImageSet) -> ImageSet:
    """The images with their digests, for which the files are read but not decoded."""
    if images.digests is not None:
        return images
    digests = [b""] * len(images)

    def read(row: int) -> None:
        try:
            contents = read_file(f"{images.root}/{images.paths[row]}")
        except Unreadable:
            contents = os.fsencode(images.paths[row])
        digests[row] = hashlib.sha256(contents).digest()[:8]

    for_each_row(read, len(images))
    return replace(images, digests=np.frombuffer(b"".join(digests), "<u8"))


def _named(images: ImageSet, index: cache.Index) -> tuple[Skipped, ...]:
    return tuple(Skipped(images.paths[row], reason) for row, reason in index.unreadable.items())


def _load_or_build(
    entry: Path, images: ImageSet, size: tuple[int, int], cache_gb: float
) -> tuple[cache.Index, np.ndarray | None]:
    def mapped(index: cache.Index) -> np.ndarray | None:
        return cache.map_pixels(entry, (len(images) - len(index.unreadable), *size, 3))

    cache.prune(entry)
    index = cache.read_index(entry)
    if index and _any_recovered(images, index):
        index = None
    needed = len(images) * size[0] * size[1] * 3
    if needed > cache_gb * 1e9:
        obstacle = f"data.cache_gb is {cache_gb:g}"
    elif index and (pixels := mapped(index)) is not None:
        return index, pixels
    elif not cache.make_room(entry, needed):
        obstacle = f"{cache_folder()} has too little room (DIST_REID_CACHE moves it)"
    else:
        try:
            index = _build(entry, images, size)
            return index, mapped(index)
        except (OSError, UserError) as error:
            shutil.rmtree(entry, ignore_errors=True)
            obstacle = f"writing to {cache_folder()} failed ({error})"
    say(
        f"Streaming {len(images):,} images from their files, which is slower: decoded they take"
        f" {needed / 1e9:.3g} GB, and {obstacle}."
    )
    if not index:
        shutil.rmtree(entry, ignore_errors=True)
        index = _scan(images)
        with suppress(UserError):  # On a full disk, the next process scans again.
            cache.write_index(entry, index, images)
    return index, None


def _build(entry: Path, images: ImageSet, size: tuple[int, int]) -> cache.Index:
    shutil.rmtree(entry, ignore_errors=True)
    entry.mkdir()
    # Plain writes: through a map, a full disk would be a SIGBUS.
    with (entry / cache.PIXELS).open("wb") as file:
        index = _scan(images, size, file)
        file.flush()
        os.fsync(file.fileno())
    cache.write_index(entry, index, images)
    return index


def _scan(
    images: ImageSet, size: tuple[int, int] = (0, 0), out: BinaryIO | None = None
) -> cache.Index:
    """Read and decode every file once, appending the readable ones' pixels to `out`, if given."""
    fingerprint = hashlib.sha256()
    unreadable: dict[int, str] = {}
    digests = bytearray()
    # Writing costs as much as decoding, so one buffer is written while the other fills.
    buffers = np.empty((2, min(_BLOCK, len(images)), *size, 3), np.uint8)
    writing = None
    with progress("Reading images", len(images)) as advance, ThreadPoolExecutor(1) as writer:
        for start, pixels in zip(range(0, len(images), _BLOCK), cycle(buffers)):
            paths = images.paths[start : start + _BLOCK]
            results = _scan_block(images.root, paths, pixels if out else None)
            good = []
            for row, result in enumerate(results):
                if isinstance(result, str):
                    unreadable[start + row] = result
                    digests += hashlib.sha256(os.fsencode(paths[row])).digest()[:8]
                else:
                    fingerprint.update(os.fsencode(paths[row]) + b"\0" + result)
                    digests += result[:8]
                    good.append(row)
            if writing:
                writing.result()
            if out and good:
                kept = pixels if len(good) == len(pixels) else pixels[good]
                writing = writer.submit(out.write, kept.data)
            advance(len(paths))
    if writing:
        writing.result()
    return cache.Index(
        fingerprint=fingerprint.hexdigest(), unreadable=unreadable, digests=digests.hex()
    )


def _scan_block(root: Path, paths: Sequence[str], pixels: np.ndarray | None) -> list[bytes | str]:
    """For each file, the digest of its contents or the reason that it is unreadable."""
    results: list[bytes | str] = [""] * len(paths)

    def scan(row: int) -> None:
        try:
            contents = read_file(f"{root}/{paths[row]}")
            image = decode(contents)
        except Unreadable as error:
            results[row] = str(error)
            return
        results[row] = hashlib.sha256(contents).digest()
        if pixels is not None:
            resize_into(image, pixels[row])

    for_each_row(scan, len(paths))
    return results


def _any_recovered(images: ImageSet, index: cache.Index) -> bool:
    """Whether a failure has passed with no change to the file, as one of a network does."""
    paths = [images.paths[row] for row in islice(index.unreadable, _BLOCK)]
    return any(isinstance(result, bytes) for result in _scan_block(images.root, paths, None))
