"""Images with their labels, and the splits of a data set."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Skipped(NamedTuple):
    """A file or folder that was left out."""

    path: str
    reason: str


def by_reason(skipped: Iterable[Skipped]) -> dict[str, list[str]]:
    """The paths that were left out for each reason."""
    paths: dict[str, list[str]] = {}
    for path, reason in skipped:
        paths.setdefault(reason, []).append(path)
    return paths


@dataclass(frozen=True, eq=False)
class ImageSet:
    """Image files and their labels.

    A label array holds one int64 code an image, or is None if the data has no such label. Codes
    follow the sorted order of the names, and mean the same in every split of a data set.
    """

    root: Path
    paths: tuple[str, ...]
    """Relative to `root`, with forward slashes."""
    identities: np.ndarray | None = None
    """-1 for an unlabelled image."""
    cameras: np.ndarray | None = None
    """Images of an unknown camera share one extra code."""
    tracks: np.ndarray | None = None
    """-1 for an image outside any track. A track is of one camera and one recording."""
    frames: np.ndarray | None = None
    """Equal for the images from one frame of one camera and recording; -1 where unknown."""
    texts: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The labels as written, in arrays of str objects."""
    digests: np.ndarray | None = None
    """A uint64 of each file's bytes, equal for copies. None until the files have been read."""

    def __len__(self) -> int:
        return len(self.paths)

    def subset(self, rows: np.ndarray | Sequence[int] | slice) -> "ImageSet":
        """The images that indices, a mask or a slice select."""
        chosen = np.arange(len(self))[list(rows) if isinstance(rows, tuple) else rows]
        identities, cameras, tracks, frames, digests = (
            None if codes is None else codes[chosen]
            for codes in (self.identities, self.cameras, self.tracks, self.frames, self.digests)
        )
        paths = tuple(self.paths[row] for row in chosen.tolist())
        texts = {name: column[chosen] for name, column in self.texts.items()}
        return ImageSet(self.root, paths, identities, cameras, tracks, frames, texts, digests)

    def text(self, label: str) -> list[str] | None:
        """Each image's label as the data gives it.

        Args:
            label: `identity`, `camera`, `track`, `frame` or `recording`; or a manifest's `cluster`
                or `name`.

        Returns:
            The text, "" where it is unknown. None if the data has no such label.
        """
        return self.texts[label].tolist() if label in self.texts else None

    def files(self) -> list[Path]:
        return [self.root / path for path in self.paths]


@dataclass(frozen=True, eq=False)
class Dataset:
    """Training images, and queries to rank against a gallery. An absent split is empty."""

    layout: str
    train: ImageSet
    query: ImageSet
    gallery: ImageSet
    skipped: tuple[Skipped, ...] = ()
    presplit: bool = False
    """Whether the splits came with the data, and not from `data.split_seed`."""
    named_queries: bool = True
    """Whether the data says which images are queries. If not, they are among the gallery."""
