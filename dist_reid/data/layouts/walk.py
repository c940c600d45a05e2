"""Finding the image files below a folder."""

import os
from collections import deque
from pathlib import Path

from dist_reid.data.images import SUFFIXES, UNDECODABLE_SUFFIXES
from dist_reid.data.sets import Skipped
from dist_reid.errors import UserError

UNDECODABLE = "in a format that cannot be read (convert it to JPEG or PNG)"
_LITTER = frozenset(
    {
        "$recycle.bin",
        "@eadir",
        "__macosx",
        "desktop.ini",
        "lost+found",
        "system volume information",
        "thumbs.db",
    }
)


def is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _LITTER


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not name.startswith(".")


def is_undecodable(name: str) -> bool:
    return name.lower().endswith(UNDECODABLE_SUFFIXES)


def find_images(root: Path, below: str = "") -> tuple[list[str], list[Skipped]]:
    """The sorted images in `root / below`, and what was passed over, both relative to `root`.

    Links are followed, but no folder is entered twice, and none that contains the start.
    """
    images: list[str] = []
    skipped: list[Skipped] = []
    start = f"{below}/" if below else ""
    seen = {_inode(parent) for parent in (root / below).resolve().parents}
    # Links wait, so that a folder with two names is listed under its real one.
    folders, links = deque([start]), deque[str]()
    while folders or links:
        prefix = (folders or links).popleft()
        try:
            if (inode := _inode(root / prefix)) in seen:
                skipped.append(Skipped(prefix, "link to a folder that is already covered"))
                continue
            seen.add(inode)
            with os.scandir(root / prefix) as scan:
                entries = sorted(scan, key=lambda entry: entry.name)
        except OSError as error:
            if prefix == start:
                raise UserError(f"Cannot list {root / below}: {error.strerror}.") from error
            skipped.append(Skipped(prefix, f"folder cannot be listed: {error.strerror}"))
            continue
        for entry in entries:
            path = prefix + entry.name
            if is_litter(entry.name):
                skipped.append(Skipped(path, "hidden or system file"))
            elif is_folder(entry):
                (links if entry.is_symlink() else folders).append(f"{path}/")
            elif is_image(entry.name):
                images.append(path)  # A broken link too: it must count as unreadable.
            elif is_undecodable(entry.name):
                skipped.append(Skipped(path, UNDECODABLE))
            else:
                skipped.append(Skipped(path, "no image suffix"))
    return sorted(images), sorted(skipped)


def is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link to itself.
        return False


def _inode(folder: Path) -> tuple[int, int]:
    status = folder.stat()
    return status.st_dev, status.st_ino
