"""What every reader returns: paths with their labels, still as text."""

from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path

import numpy as np

from dist_reid.data.layouts.labels import (
    codes_of,
    codes_within,
    natural_order,
    tidied,
    track_folders,
    without_label,
)
from dist_reid.data.sets import ImageSet, Skipped

LABELS = ("identity", "camera", "track", "frame", "recording")
_FRAME_DIGITS = 20


@dataclass
class Listing:
    layout: str
    root: Path
    paths: list[str] = field(default_factory=list)
    columns: dict[str, list[str]] = field(default_factory=dict)
    """Any of LABELS and "split", with a value for each path; "" where it is unknown."""
    skipped: list[Skipped] = field(default_factory=list)
    numbered: bool = False
    """Whether identities and cameras are a published set's numbers, whose codes follow them."""

    def add(self, path: str, identity: str, camera: str, split: str) -> None:
        self.paths.append(path)
        for name, value in (("identity", identity), ("camera", camera), ("split", split)):
            self.columns.setdefault(name, []).append(value)

    def leave_out(self, rows: list[bool], reason: str) -> None:
        self.skipped += [Skipped(path, reason) for path in compress(self.paths, rows)]
        kept = [not row for row in rows]
        self.paths = list(compress(self.paths, kept))
        self.columns = {name: list(compress(cells, kept)) for name, cells in self.columns.items()}

    def images(self) -> ImageSet:
        """Every row, in order, with its labels as codes."""
        columns = {name: tidied(cells) for name, cells in self.columns.items() if name != "split"}
        columns = {name: cells for name, cells in columns.items() if any(cells)}
        order = natural_order if self.numbered else None
        identities, cameras = (codes_of(columns.get(name, ()), order) for name in LABELS[:2])
        if cameras is not None:
            cameras[cameras < 0] = cameras.max() + 1
        tracks, frames = _tracks_and_frames(self.paths, columns, cameras)
        texts = {name: np.array(cells, object) for name, cells in columns.items()}
        return ImageSet(self.root, tuple(self.paths), identities, cameras, tracks, frames, texts)


def _tracks_and_frames(
    paths: list[str], columns: dict[str, list[str]], cameras: np.ndarray | None
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Both are counted from the start in each camera and recording."""
    if not columns.keys() & {"track", "frame"}:
        return None, None
    unknown = [""] * len(paths)
    tracks, frames = columns.get("track", unknown), columns.get("frame", unknown)
    seen_by = unknown if cameras is None else cameras.tolist()
    of_tracks = of_frames = columns.get("recording")
    if of_tracks is None or of_frames is None:
        pairs = [pair if pair[0] else None for pair in zip(tracks, seen_by, strict=True)]
        of_tracks = of_frames = track_folders(paths, pairs)
        if any(frames):
            for name in "track", "identity":
                of_frames = without_label(of_frames, columns.get(name, unknown))
    in_time = [frame and frame.zfill(_FRAME_DIGITS) for frame in frames]  # so that 2 is before 10
    return codes_within(tracks, seen_by, of_tracks), codes_within(in_time, seen_by, of_frames)
