"""Choosing, without labels, how many neighbours an image has, and whether cameras help."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from dist_reid.algorithms.clustering import encode, label_encoding
from dist_reid.algorithms.clustering.auto_eps import choose_eps
from dist_reid.algorithms.clustering.silhouette import Silhouette
from dist_reid.algorithms.neighbors import Searcher
from dist_reid.config import ClusteringConfig
from dist_reid.labelling.cameras import camera_neighbors

# k1, k2 and min_samples, for objects of many images down to those of two.
SIZES = ((30, 6, 4), (20, 6, 4), (12, 4, 3), (8, 3, 2), (5, 2, 2), (3, 1, 2))
# A model likes its own camera, an untrained one most, so cameras go only if they ruin merit.
_LEAST_MERIT_WITH_CAMERAS, _LEAST_WITH_A_SCALE = 0.75, 0.9


class Neighborhood(NamedTuple):
    k1: int
    k2: int
    min_samples: int
    cameras: bool


def candidates(settings: ClusteringConfig, has_cameras: bool) -> list[Neighborhood]:
    """All that the settings leave open."""
    given = settings.k1, settings.k2, settings.min_samples
    sizes = list(SIZES)
    if isinstance(k1 := settings.k1, int):
        sizes = [min(SIZES, key=lambda size: abs(size[0] - k1))]
    filled = (
        [auto if value == "auto" else value for value, auto in zip(given, size, strict=True)]
        for size in sizes
    )
    uses = [True, False] if settings.use_cameras == "auto" else [settings.use_cameras]
    uses = uses if has_cameras else [False]
    return [Neighborhood._make([*size, use]) for size in filled for use in uses]


def choose_neighborhood(
    options: list[Neighborhood],
    rows: dict[bool, Tensor],
    cameras: Tensor | None,
    judge: Silhouette,
    settings: ClusteringConfig,
    device: torch.device,
    *,
    by_pairs: bool,
) -> Neighborhood:
    """Cluster the judge's sample in every way. `rows` are those with and without cameras."""

    def merits(use: bool) -> Iterator[tuple[float, Neighborhood]]:
        sample, mine = torch.from_numpy(judge.sample.rows), [x for x in options if x.cameras == use]
        features = rows[use][sample]
        seen_by = cameras[sample] if use and cameras is not None else None
        aware, longest = use and settings.camera_aware, max(option.k1 for option in mine)
        searcher = Searcher(device, settings.backend)
        lists = camera_neighbors(features, seen_by, longest, settings, searcher).int()
        for option in mine:
            nearest = lists if aware else lists[:, : option.k1].contiguous()
            encoding = encode(features, nearest, k2=option.k2, camera_aware=aware)
            if settings.eps == "auto":
                labels = choose_eps(encoding, option.min_samples, judge)[1]
            else:
                labels = label_encoding(encoding, settings.eps, option.min_samples)
            yield judge(labels, by_pairs=by_pairs), option

    best = {use: max(merits(use), key=lambda pair: pair[0]) for use in rows}
    if len(best) == 1:
        return next(iter(best.values()))[1]
    share = _LEAST_WITH_A_SCALE if judge.floor else _LEAST_MERIT_WITH_CAMERAS
    return best[best[True][0] > share * best[False][0]][1]
