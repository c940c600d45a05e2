"""What the report shows of the last clustering, kept so that it needs neither data nor model."""

import base64
import io
import os
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from PIL import Image
from pydantic import BaseModel, ValidationError
from scipy.sparse import csr_array
from torch import Tensor

from dist_reid.console import say
from dist_reid.data.store import ImageStore
from dist_reid.files import atomic_write
from dist_reid.ops.search import on_host

FILE = "snapshot.json"
CLUSTERS_SHOWN = 3  # Of each kind.
IMAGES_SHOWN = 12  # Of each cluster, and of each identity in the t-SNE pair.
IDENTITIES_MAPPED = 16
THUMBNAIL = 192  # Pixels along the longer side, at most.
_FEWEST_MAPPED = 8

Point = tuple[float, float]


class Picture(BaseModel):
    name: str
    jpeg: str
    """Base64."""


class Group(BaseModel):
    """A cluster or the outliers, and a few members."""

    label: int
    size: int
    cohesion: float | None
    """The mean cosine between two members."""
    cameras: int | None
    identities: int | None
    pictures: list[Picture]


class Maps(BaseModel):
    """t-SNE of the same few images. Coordinates run from 0 to 1."""

    identities: list[int]
    """Numbered from 0."""
    before: list[Point]
    after: list[Point] | None


class Snapshot(BaseModel):
    format: Literal[1] = 1
    epoch: int | None
    typical: list[Group]
    largest: list[Group]
    doubtful: list[Group]
    outliers: list[Group]
    """One group, or none."""
    maps: Maps | None


def save_snapshot(
    folder: Path,
    store: ImageStore,
    labels: np.ndarray,
    features: np.ndarray | Tensor,
    calibrated: np.ndarray | Tensor | None,
    *,
    epoch: int | None = None,
) -> None:
    """Keep pictures of some clusters, and t-SNE maps. The arrays have a row for each image."""
    features = on_host(torch.as_tensor(features).float())
    calibrated = None if calibrated is None else on_host(torch.as_tensor(calibrated))
    sizes = np.bincount(labels[labels >= 0])
    sums = _direction_sums(features, labels, len(sizes))
    # The squared length of a sum of unit rows is the sum of all their cosines.
    pairs = sizes * (sizes - 1)
    cohesion = np.where(pairs, (np.einsum("kd,kd->k", sums, sums) - sizes) / pairs.clip(1), 1)

    def cluster(label: int) -> Group:
        rows = np.flatnonzero(labels == label)
        centre_first = np.argsort(-_unit(features[rows]) @ sums[label], kind="stable")
        return _group(store, label, rows[centre_first], float(cohesion[label]))

    typical, largest, doubtful = (list(map(cluster, kind)) for kind in _choose(sizes, cohesion))
    outliers = np.flatnonzero(labels < 0)
    snapshot = Snapshot(
        epoch=epoch,
        typical=typical,
        largest=largest,
        doubtful=doubtful,
        outliers=[_group(store, -1, outliers, None)] if len(outliers) else [],
        maps=_maps(store.images.identities, features, calibrated),
    )
    with atomic_write(folder / FILE, private=True) as partial:
        partial.write_text(snapshot.model_dump_json(), encoding="utf-8")


def load_snapshot(folder: Path) -> Snapshot | None:
    try:
        return Snapshot.model_validate_json((folder / FILE).read_bytes())
    except FileNotFoundError:
        return None
    except (OSError, ValidationError):
        say(f"{folder / FILE} is damaged or of another version: no pictures.", "yellow")
        return None


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)


def _direction_sums(features: np.ndarray, labels: np.ndarray, clusters: int) -> np.ndarray:
    """[clusters, width]: the sum of each cluster's unit rows, with no copy of the features."""
    rows = np.flatnonzero(labels >= 0)
    weights = 1 / np.sqrt(np.einsum("nd,nd->n", features, features)[rows]).clip(1e-12)
    return csr_array((weights, (labels[rows], rows)), (clusters, len(labels))) @ features


def _choose(sizes: np.ndarray, cohesion: np.ndarray) -> tuple[list[int], list[int], list[int]]:
    """Typical, largest and doubtful clusters. None is shown twice."""
    by_size = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    count = min(CLUSTERS_SHOWN, -(-len(by_size) // 3))
    largest, rest = np.split(by_size, [count])
    doubtful, rest = np.split(rest[np.argsort(cohesion[rest], kind="stable")], [count])
    typical = rest[max(len(rest) - count, 0) // 2 :][:count]
    return typical.tolist(), largest.tolist(), doubtful.tolist()


def _spread(rows: np.ndarray, count: int) -> np.ndarray:
    """At most `count` rows, evenly spaced from the first to the last."""
    return rows[np.linspace(0, len(rows) - 1, min(count, len(rows))).round().astype(np.int64)]


def _group(store: ImageStore, label: int, rows: np.ndarray, cohesion: float | None) -> Group:
    def distinct(codes: np.ndarray | None) -> int | None:
        return None if codes is None else int((np.unique(codes[rows]) >= 0).sum())

    shown = _spread(rows, IMAGES_SHOWN)
    return Group(
        label=label,
        size=len(rows),
        cohesion=cohesion,
        cameras=distinct(store.images.cameras),
        identities=distinct(store.images.identities),
        pictures=[
            _picture(store.images.paths[row], pixels)
            for row, pixels in zip(shown, store.take(shown), strict=True)
        ],
    )


def _picture(path: str, pixels: np.ndarray) -> Picture:
    image, file = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((THUMBNAIL, THUMBNAIL))
    image.save(file, "JPEG", quality=85, optimize=True)
    name = os.fsencode(path).decode(errors="replace")
    return Picture(name=name, jpeg=base64.b64encode(file.getvalue()).decode())


def _maps(
    identities: np.ndarray | None, features: np.ndarray, calibrated: np.ndarray | None
) -> Maps | None:
    if identities is None:
        return None
    codes, counts = np.unique(identities[identities >= 0], return_counts=True)
    chosen = np.random.default_rng(0).permutation(codes[counts > 1])[:IDENTITIES_MAPPED]
    members = [_spread(np.flatnonzero(identities == code), IMAGES_SHOWN) for code in chosen]
    if sum(map(len, members)) < _FEWEST_MAPPED:
        return None
    rows = np.concatenate(members)
    return Maps(
        identities=[number for number, group in enumerate(members) for _ in group],
        before=_tsne(features[rows]),
        after=None if calibrated is None else _tsne(calibrated[rows]),
    )


def _tsne(features: np.ndarray) -> list[Point]:
    from sklearn.manifold import TSNE  # A second's import, which a run without identities skips.

    # One seed gives both maps of the pair the same start.
    perplexity = min(20, len(features) / 4)
    tsne = TSNE(perplexity=perplexity, max_iter=400, method="exact", init="random", random_state=0)
    points = tsne.fit_transform(_unit(features.astype(np.float64))).astype(np.float64)
    points -= points.min(axis=0)
    return [(x, y) for x, y in (points / points.max(axis=0).clip(1e-12)).round(4).tolist()]
