"""Naming sightings: each is one of a gallery's identities, or a new one."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import softmax

from dist_reid.algorithms.arrays import unit_rows
from dist_reid.algorithms.clustering.scores import partition
from dist_reid.algorithms.memory import group_sums
from dist_reid.algorithms.neighbors import Searcher
from dist_reid.algorithms.same_object import SameObjectScale
from dist_reid.config import Config
from dist_reid.labelling.known import Known
from dist_reid.labelling.pipeline import assign_labels
from dist_reid.labelling.tracks import rows_and_constraints

NEW = -1
_CANDIDATES = 32  # of the gallery's images, and of its identities' centres


class Ranking(NamedTuple):
    """[queries, candidates], the most probable first. `NEW` is one of the candidates."""

    identities: np.ndarray
    probabilities: np.ndarray


def rank_identities(
    queries: np.ndarray,
    gallery: np.ndarray,
    identities: np.ndarray,
    scale: SameObjectScale,
    searcher: Searcher,
) -> Ranking:
    """An identity's score is the best cosine to one of its images, or to their centre.

    A query may be the mean of a track's unit rows, whose cosines are then the track's mean ones.
    """
    codes, members = np.unique(identities, return_inverse=True)
    asking = unit_rows(queries, "queries").to(searcher.device)
    scores, owners = [], []
    for keys, owner in (gallery, identities), (group_sums(gallery, members), codes):
        asked = unit_rows(keys, "gallery").to(searcher.device)
        found = searcher.among(asking, asked, _CANDIDATES, (None, None), False)
        scores.append(found[0].numpy(force=True) * np.linalg.norm(queries, axis=1)[:, None])
        owners.append(owner[found[1].numpy(force=True)])
    cosines, candidates = np.hstack(scores), np.hstack(owners)
    order = np.lexsort((-cosines, candidates))
    cosines, candidates = (np.take_along_axis(x, order, axis=1) for x in (cosines, candidates))
    repeated = np.diff(candidates, prepend=NEW) == 0
    odds = np.where(repeated, -np.inf, scale.log_odds(cosines, len(codes)))
    probabilities = softmax(np.pad(odds, ((0, 0), (0, 1))), axis=1)
    candidates = np.pad(candidates, ((0, 0), (0, 1)), constant_values=NEW)
    order = np.argsort(-probabilities, axis=1, kind="stable")
    return Ranking(*(np.take_along_axis(x, order, axis=1) for x in (candidates, probabilities)))


def name_queries(
    queries: np.ndarray,
    known: Known,
    gallery: np.ndarray,
    identities: np.ndarray,
    scale: SameObjectScale,
    config: Config,
    searcher: Searcher,
) -> tuple[np.ndarray, np.ndarray]:
    """Each query's identity and its probability. New ones are numbered after the gallery's.

    A track, or a piece of one, gets one identity, and two in one frame never get the same.
    """
    row_of, (groups, apart) = rows_and_constraints(queries, known)
    units = partition(groups)[0]  # rows that answers join are named together
    unit_of, apart = units[row_of], group_sums(apart, units)
    means = group_sums(queries, unit_of) / np.bincount(unit_of)[:, None].astype(np.float32)
    ranking = rank_identities(means, gallery, identities, scale, searcher)

    places, taken = np.zeros(len(means), np.int64), defaultdict[int, set[int]](set)
    constrained = np.flatnonzero(np.diff(apart.indptr))
    for unit in constrained[np.argsort(-ranking.probabilities[constrained, 0], kind="stable")]:
        statements = apart.indices[apart.indptr[unit] : apart.indptr[unit + 1]].tolist()
        while (identity := ranking.identities[unit, places[unit]]) != NEW:
            if taken[identity].isdisjoint(statements):
                taken[identity].update(statements)
                break
            ranking.probabilities[unit, places[unit]] = 0
            places[unit] += 1
    shares = ranking.probabilities / ranking.probabilities.sum(axis=1, keepdims=True).clip(1e-300)
    named, probabilities = (x[unit_of, places[unit_of]] for x in (ranking.identities, shares))

    if len(new := np.flatnonzero(named == NEW)):
        rows = torch.from_numpy(queries[new])
        objects = assign_labels(rows, known.subset(new), config, searcher, scale=scale).objects()
        named[new] = identities.max() + 1 + objects
    return named, probabilities
