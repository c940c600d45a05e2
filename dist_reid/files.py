"""Where files go, and how they are written."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dist_reid.errors import UserError

# The names of the files that `atomic_write` leaves behind when its process is killed.
PARTIAL_NAMES = f".partial-{'[0-9a-f]' * 8}.*"


@contextmanager
def atomic_write(path: Path, *, private: bool = False) -> Iterator[Path]:
    """Yield a hidden path to write to, which replaces `path` only once it is whole and on disk.

    A `private` file can be read by its owner alone.
    """
    partial = path.with_name(f".partial-{secrets.token_hex(4)}{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            if private:
                partial.touch(0o600)
            yield partial
            with partial.open("rb") as written:
                os.fsync(written.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}.") from error


def cache_folder() -> Path:
    """The folder for what can be made again: decoded images and the demo set."""
    if chosen := os.environ.get("DIST_REID_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dist_reid"


def bundled(folder: str) -> Path:
    """`configs` or `kernels`: inside the package when installed, beside it in a checkout."""
    package = Path(__file__).parent
    return package / folder if (package / folder).is_dir() else package.parent / folder
