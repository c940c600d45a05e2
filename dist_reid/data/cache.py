"""The folders in which decoded images are kept: locking them, trusting them and removing them.

An entry is a folder named SLOT-STATE, after which images it holds and after their files' sizes and
times. Its index is written last, so an entry without one is a build that died.
"""

import fcntl
import hashlib
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import numpy as np
from filelock import BaseFileLock, FileLock, Timeout
from pydantic import BaseModel, ValidationError

from dist_reid.console import say
from dist_reid.data.sets import ImageSet
from dist_reid.errors import UserError
from dist_reid.files import atomic_write, cache_folder

PIXELS = "pixels.u8"
MAX_IDLE_DAYS = 30
MAX_TOTAL_BYTES = 128 * 10**9
SPARE_BYTES = 2 * 10**9  # Left free for checkpoints.
_INDEX = "index.json"
_SOURCE = "source"  # A folder around all the images, their root and their paths, parted by NUL.
_ENTRIES = f"{'[0-9a-f]' * 16}-*"
_PATH_MAX = 4096
_BLOCK = 512  # Files whose sizes and times one task asks for.


class Index(BaseModel):
    format: Literal[2] = 2
    fingerprint: str
    unreadable: dict[int, str]
    """Reasons by row. The pixel file leaves these rows out."""
    digests: str
    """16 hexadecimal digits a row. An unreadable file's are of its path."""

    def digest_array(self) -> np.ndarray:
        return np.frombuffer(bytes.fromhex(self.digests), "<u8")


def entry_for(images: ImageSet, size: tuple[int, int]) -> Path:
    """Where these images belong at this size, in a folder that only this user can open."""
    folder = _entries_folder()
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if folder.stat().st_mode & 0o077:
            folder.chmod(0o700)
    except OSError as error:
        raise _unusable(error) from error
    root = str(images.root.absolute())
    slot = hashlib.sha256(os.fsencode("\0".join((root, str(size), *images.paths))))
    return folder / f"{slot.hexdigest()[:16]}-{_state(root, images.paths)}"


def drop_outdated(folder: Path) -> None:
    """Remove the entries that hold pictures since deleted or changed, in or around `folder`."""
    for entry in _entries_folder().glob(_ENTRIES):
        try:
            with (entry / _SOURCE).open("rb") as source:
                around = Path(os.fsdecode(source.read(_PATH_MAX).partition(b"\0")[0]))
            if not (folder.is_relative_to(around) or around.is_relative_to(folder)):
                continue
            _, root, *paths = os.fsdecode((entry / _SOURCE).read_bytes()).split("\0")
            if not entry.name.endswith(_state(root, paths)):
                _remove(entry)
        except OSError:
            if _last_used(entry):  # It is whole, but cannot be checked against its files.
                _remove(entry)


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
        raise _unusable(error) from error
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


def write_index(entry: Path, index: Index, images: ImageSet) -> None:
    root = str(images.root.absolute())
    # A manifest may list images outside its own folder.
    outside = (os.path.normpath(f"{root}/{path}") for path in images.paths if path[:3] == "../")
    around = os.path.commonpath([root, *outside])
    with atomic_write(entry / _SOURCE) as partial:
        partial.write_bytes(os.fsencode("\0".join((around, root, *images.paths))))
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
        # filelock has no lock of that kind.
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


def _entries_folder() -> Path:
    """Users who share DIST_REID_CACHE each get their own."""
    folder = cache_folder() / "images"
    with suppress(OSError):
        if folder.stat().st_uid != os.getuid():
            return folder.with_name(f"images-{os.getuid()}")
    return folder


def _unusable(error: OSError) -> UserError:
    return UserError(
        f"Cannot use the cache in {cache_folder()}: {error.strerror}."
        " Set DIST_REID_CACHE to a folder that you can write to."
    )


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
    return sorted(set(current.parent.glob(_ENTRIES)) - {current}, key=_last_used)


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


def _state(root: str, paths: Sequence[str]) -> str:
    state = hashlib.sha256()
    for stamps in _file_stamps(root, paths):
        state.update(stamps)
    return state.hexdigest()[:16]


def _file_stamps(root: str, paths: Sequence[str]) -> Iterator[bytes]:
    """The files' sizes and times, block by block. No copy or edit can preserve the change time."""

    def stamp(start: int) -> bytes:
        stamps = []
        for path in paths[start : start + _BLOCK]:
            try:
                status = os.stat(f"{root}/{path}")  # noqa: PTH116 (a Path triples the time)
                stamps.append((status.st_size, status.st_mtime_ns, status.st_ctime_ns))
            except OSError:
                stamps.append((-1, 0, 0))
        return repr(stamps).encode()

    began = time.perf_counter()
    yield stamp(0)
    # Threads hide a network's delay, but only slow a local disk down.
    remote = time.perf_counter() - began > _BLOCK * 100e-6
    with ThreadPoolExecutor(32) as pool:
        yield from (pool.map if remote else map)(stamp, range(_BLOCK, len(paths), _BLOCK))
