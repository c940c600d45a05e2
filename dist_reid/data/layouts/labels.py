"""From labels as users write them to codes: spellings, placeholders, and a track's recording."""

import re
import unicodedata
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from dist_reid.data.layouts.split_names import split_named

_PLACEHOLDER = re.compile(
    r"[-?\u2013\u2014]+|-1(\.0+)?|#?n/a|n\.a\.|<na>|\\n|nan?|none|null"
    r"|unk|unknowns?|unidentified|unlabell?ed|unassigned|new[_ ](whale|individual)",
    re.IGNORECASE,
)
_INVISIBLE = dict.fromkeys(map(ord, "\0\u00ad\u200b\u200e\u200f\ufeff"))
_NAMES_LIKE_PLACEHOLDERS = ("Na", "Nan")


def tidied(labels: Sequence[str]) -> list[str]:
    """One spelling for text that looks the same, and "" for a placeholder such as `n/a`."""

    def tidy(label: str) -> str:
        label = " ".join(unicodedata.normalize("NFKC", label).translate(_INVISIBLE).split())
        unknown = _PLACEHOLDER.fullmatch(label) and label not in _NAMES_LIKE_PLACEHOLDERS
        return "" if unknown else label

    spellings = {label: tidy(label) for label in set(labels)}
    return [spellings[label] for label in labels]


def natural_order(label: str) -> tuple[list[str | int], str]:
    """A sort key that puts `cow2` before `cow10`."""
    parts = re.split(r"([0-9]{1,100})", label)
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], label


def codes_of(labels: Sequence[Any], key: Callable[[Any], Any] | None = None) -> np.ndarray | None:
    """Each label's place in sorted order, or -1 for an empty one. None if all are empty."""
    codes = {label: code for code, label in enumerate(sorted(filter(None, set(labels)), key=key))}
    return np.array([codes.get(label, -1) for label in labels], np.int64) if codes else None


def codes_within(labels: Sequence[str], *scopes: Sequence[Hashable]) -> np.ndarray | None:
    """Codes that are equal where the label and each of its scopes are."""
    return codes_of([row if row[0] else None for row in zip(labels, *scopes, strict=True)])


def track_folders(paths: Sequence[str], tracks: Sequence[Hashable]) -> list[str]:
    """What stands for each image's recording where none is named: its folder.

    Trackers count from the start in each recording. But a track may lie in both `query` and
    `gallery`, or have one image in each of many folders, one for each frame.
    """
    folders = [path.rpartition("/")[0] for path in paths]
    unsplit = {
        folder: "/".join(name for name in folder.split("/") if not split_named(name))
        for folder in set(folders)
    }
    folders = [unsplit[folder] for folder in folders]
    tracked = sum(map(bool, tracks))
    whole = len(set(filter(None, tracks)))
    while any(folders):
        pieces = len({pair for pair in zip(tracks, folders, strict=True) if pair[0]})
        if pieces - whole <= 2 * (tracked - pieces):
            break
        folders = [folder.rpartition("/")[0] for folder in folders]
    return folders


def without_label(folders: list[str], labels: Sequence[str]) -> list[str]:
    """The folders with each image's label cut out, if all are named after it: `day1/track17`."""
    cut = {}
    for folder, label in set(zip(folders, labels, strict=True)):
        form = rf"(.*)(?<![0-9])0*{re.escape(label)}(?![0-9])(.*)"
        match = re.fullmatch(form, folder) if label else None
        if label and not match:
            return folders
        cut[folder, label] = match[1] + match[2] if match else folder
    return [cut[pair] for pair in zip(folders, labels, strict=True)]
