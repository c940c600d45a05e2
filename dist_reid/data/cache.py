"""The folders in which decoded images are kept: locking them, trusting them and removing them.

An entry is a folder named SLOT-STATE, after which images it holds and after their files' sizes and
times. Its index is written last, so an entry without one is a build that died.
"""

import fcntl
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import numpy as np
from filelock import BaseFileLock, FileLock, Timeout
from pydantic import BaseModel, ValidationError

from dist_reid.console import say
from dist_reid.errors import UserError
from dist_reid.files import atomic_write, cache_folder

PIXELS = "pixels.u8"
MAX_IDLE_DAYS = 30
MAX_TOTAL_BYTES = 128 * 10**9
SPARE_BYTES = 2 * 10**9  # Left free for checkpoints.
_INDEX = "index.json"


class Index(BaseModel):
    format: Literal[1] = 1
    fingerprint: str
    unreadable: dict[int, str]
    """Reasons by row. The pixel file leaves these rows out."""


@contextmanager
def locked(entry: Path) -> Iterator[None]:
    """Hold the sole right to write or remove an entry. The lock dies with its process."""
    lock = _lock(entry)
    try:
        try:
            lock.acquire(timeout=10)
        except Timeout:
            say("Waiting for another process that is filling the cache.")
            lock.acquire()
    except OSError as error:
        raise UserError(
            f"Cannot use the cache in {cache_folder()}: {error.strerror}."
            " Set DIST_REID_CACHE to a folder that you can write to."
        ) from error
    try:
        yield
    finally:
        lock.release()


def read_index(entry: Path) -> Index | None:
    """The index of a complete entry, which counts as used from now."""
    try:
        index = Index.model_validate_json((entry / _INDEX).read_bytes())
        (entry / _INDEX).touch()
    except (OSError, ValidationError):
        return None
    return index


def write_index(entry: Path, index: Index) -> None:
    with atomic_write(entry / _INDEX) as partial:
        partial.write_text(index.model_dump_json())


def map_pixels(entry: Path, shape: tuple[int, ...]) -> np.ndarray | None:
    """The entry's pixels, read-only, or None if they are not all there."""
    if pixel_bytes(entry) != np.prod(shape):
        return None
    if not shape[0]:
        return np.empty(shape, np.uint8)
    with (entry / PIXELS).open("rb") as file:
        # The map inherits this shared lock, which marks the entry as in use while the map lives.
        fcntl.flock(file, fcntl.LOCK_SH)
        return np.memmap(file, np.uint8, "r", shape=shape)


def pixel_bytes(entry: Path) -> int:
    try:
        return (entry / PIXELS).stat().st_size
    except FileNotFoundError:
        return 0


def prune(current: Path) -> None:
    """Remove dead builds, older states of the current images, and entries long unused."""
    slot = current.name.partition("-")[0]
    for entry in _others(current):
        if entry.name.startswith(slot) or _is_idle(entry):
            _remove(entry, only_if_idle=not entry.name.startswith(slot))


def make_room(current: Path, needed: int) -> bool:
    """Remove the least recently used entries until `needed` bytes fit. Whether they do."""
    others = _others(current)
    held = sum(map(pixel_bytes, others))
    missing = needed + SPARE_BYTES - shutil.disk_usage(current.parent).free
    if missing > held:
        return False
    for entry in others:
        if missing <= 0 and held + needed <= MAX_TOTAL_BYTES:
            break
        size = pixel_bytes(entry)
        if _remove(entry):
            held, missing = held - size, missing - size
    return missing <= 0


def _lock(entry: Path) -> BaseFileLock:
    # A lock file cannot be removed safely, so entries share a fixed number of them.
    return FileLock(entry.parent / "locks" / f"{entry.name[:2]}.lock", is_singleton=True)


def _last_used(entry: Path) -> float:
    try:
        return (entry / _INDEX).stat().st_mtime
    except OSError:
        return 0


def _is_idle(entry: Path) -> bool:
    return time.time() - _last_used(entry) > MAX_IDLE_DAYS * 24 * 3600


def _others(current: Path) -> list[Path]:
    """The other entries, least recently used first."""
    return sorted(set(current.parent.glob(f"{'[0-9a-f]' * 16}-*")) - {current}, key=_last_used)


def _remove(entry: Path, *, only_if_idle: bool = False) -> bool:
    """Remove an entry, unless a process is building or reading it."""
    with suppress(OSError), _lock(entry).acquire(blocking=False):
        if only_if_idle and not _is_idle(entry):  # Its build has just finished.
            return False
        with suppress(FileNotFoundError), (entry / PIXELS).open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        shutil.rmtree(entry)
        return True
    return False
