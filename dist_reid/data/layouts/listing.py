"""What every reader returns: paths with their labels, still as text."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from dist_reid.data.sets import ImageSet, Skipped

LABELS = ("identity", "camera", "track")
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "bounding_box_train", "image_train"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("query", "probe", "image_query"), "query"),
    **dict.fromkeys(("gallery", "bounding_box_test", "image_test"), "gallery"),
}


@dataclass
class Listing:
    layout: str
    root: Path
    paths: list[str] = field(default_factory=list)
    columns: dict[str, list[str]] = field(default_factory=dict)
    """Any of LABELS and "split", with a value for each path; "" where it is unknown."""
    skipped: list[Skipped] = field(default_factory=list)

    def add(self, path: str, identity: str, camera: str, split: str) -> None:
        self.paths.append(path)
        for name, value in (("identity", identity), ("camera", camera), ("split", split)):
            self.columns.setdefault(name, []).append(value)

    def images(self) -> ImageSet:
        """Every row, in order, with its labels as codes."""
        identities, cameras, tracks = (_number(self.columns.get(name, ())) for name in LABELS)
        if cameras is not None:
            cameras[cameras < 0] = cameras.max() + 1
            if tracks is not None:
                # Each camera's tracker counts from the start, so equal names are not one track.
                known = tracks >= 0
                pairs = tracks[known] * (cameras.max() + 1) + cameras[known]
                tracks[known] = np.unique(pairs, return_inverse=True)[1]
        return ImageSet(self.root, tuple(self.paths), identities, cameras, tracks)


def _number(names: Sequence[str]) -> np.ndarray | None:
    codes = {name: code for code, name in enumerate(sorted(set(names) - {""}))}
    return np.array([codes.get(name, -1) for name in names], np.int64) if codes else None
