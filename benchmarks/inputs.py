"""Embeddings to time the algorithms on: generated ones, and real ones from `dist-reid embed`."""

import os
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from benchmarks.measure import Unavailable


@dataclass(frozen=True)
class Embeddings:
    rows: np.ndarray  # [n, d] float32, of unit length
    identities: np.ndarray
    cameras: np.ndarray

    def __getitem__(self, chosen: slice | np.ndarray) -> "Embeddings":
        return Embeddings(self.rows[chosen], self.identities[chosen], self.cameras[chosen])


def generated(
    count: int, width: int = 384, *, per_identity: int = 25, dtype: str = "f4"
) -> Embeddings:
    """Shuffled identities with a shared direction and a falling spectrum, as real models give."""
    random = np.random.default_rng(0)
    identities = random.integers(max(1, count // per_identity), size=count)
    cameras = random.integers(6, size=count)
    centers = random.standard_normal((identities.max() + 1, width), np.float32)
    looks = 0.3 * random.standard_normal((6, width), np.float32) + 1
    axes = np.linalg.qr(random.standard_normal((width, width)))[0]
    mixing = np.float32(axes / np.sqrt(np.arange(width)[:, None] + 10))
    rows = np.empty((count, width), dtype)
    for start in range(0, count, 4096):  # in blocks, so that the input sets no memory peak
        part = slice(start, start + 4096)
        noise = 1.4 * random.standard_normal(rows[part].shape, np.float32)
        rows[part] = unit((centers[identities[part]] + looks[cameras[part]] + noise) @ mixing)
    return Embeddings(rows, identities, cameras)


def isotropic(count: int, width: int = 384) -> np.ndarray:
    """Rows without structure: the most pairs lie near the k-th best, the worst case for margins."""
    return unit(np.random.default_rng(0).standard_normal((count, width), np.float32))


def with_hub(count: int, copies: int, noise: float) -> np.ndarray:
    """Generated rows, some replaced by copies of one that are moved by up to about `noise`."""
    random = np.random.default_rng(1)
    rows = generated(count).rows
    moves = noise * random.random((copies, 1), np.float32) * isotropic(copies)
    rows[random.permutation(count)[:copies]] = unit(rows[0] + moves)
    return rows


def market_folder() -> Path:
    if "REID_DATA" not in os.environ:
        raise Unavailable("REID_DATA is not set")
    return Path(os.environ["REID_DATA"], "market1501")


def real_rows(file: Path | None) -> np.ndarray:
    """The first 32,621 rows, which is the size of MSMT17's training set."""
    return unit(_read(file, "embeddings")[:32_621])


def market_split(file: Path | None, split: str) -> Embeddings:
    """One folder of Market-1501, without its junk images."""
    paths = [PurePosixPath(path) for path in _read(file, "paths")]
    labels = {
        row: name.groups()
        for row, path in enumerate(paths)
        if path.parent.name == split and (name := re.match(r"(\d+)_c(\d+)", path.name))
    }
    if not labels:
        raise Unavailable(f"{file} has no images of Market-1501's {split}")
    identities, cameras = np.array(list(labels.values())).astype(np.int64).T
    return Embeddings(unit(_read(file, "embeddings")[list(labels)]), identities, cameras)


def _read(file: Path | None, name: str) -> np.ndarray:
    if file is None:
        raise Unavailable("needs --embeddings")
    with np.load(file) as arrays:
        return arrays[name]


def unit(rows: np.ndarray) -> np.ndarray:
    return np.float32(rows / np.linalg.norm(rows, axis=1, keepdims=True))
