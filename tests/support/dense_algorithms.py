"""Small dense references in float64, straight from the equations, and inputs to try them on."""

import numpy as np


def unit(rows):
    rows = np.asarray(rows, np.float64)
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)


def people(count, width=32, *, per_identity=10, noise=0.6, shift=0.0, seed=0):
    """Unit rows scattered around identities' centres, and their identities, in no order."""
    random = np.random.default_rng(seed)
    identities = random.integers(max(1, count // per_identity), size=count)
    centers = random.standard_normal((count, width))
    rows = centers[identities] + noise * random.standard_normal((count, width)) + shift
    return unit(rows), identities


def cosines(queries, keys):
    """Summed pair by pair, so that identical keys tie exactly."""
    return np.einsum("id,jd->ij", np.float64(queries), np.float64(keys))


def assert_best_keys(found_cosines, indices, queries, keys, allowed=True):
    """The r-th entry is within 2e-6 of the true r-th best, and identical keys come in order."""
    found_cosines, indices = np.asarray(found_cosines), np.asarray(indices)
    k = indices.shape[1]
    table = np.where(allowed, cosines(queries, keys), -np.inf)
    table = np.pad(table, [(0, 0), (0, k)], constant_values=-np.inf)  # where index -1 points
    best = -np.sort(-table)[:, :k]
    np.testing.assert_allclose(np.take_along_axis(table, indices, 1), best, rtol=0, atol=2e-6)
    np.testing.assert_allclose(found_cosines, best, rtol=0, atol=2e-6)
    np.testing.assert_array_equal(indices < 0, best == -np.inf)
    assert (found_cosines[:, :-1] >= found_cosines[:, 1:]).all()
    kinds = np.unique(keys, axis=0, return_inverse=True)[1]
    for row, listed in zip(table, indices, strict=True):
        listed = listed[listed >= 0]
        assert len(set(listed)) == len(listed)
        for kind in np.intersect1d(kinds[listed], np.flatnonzero(np.bincount(kinds) > 1)):
            copies = listed[kinds[listed] == kind]
            eligible = np.flatnonzero((kinds == kind) & (row[: len(keys)] > -np.inf))
            np.testing.assert_array_equal(copies, eligible[: len(copies)])


def neighbors(features, k, allowed=True):
    table = np.where(allowed, cosines(features, features) + 9 * np.eye(len(features)), -np.inf)
    order = np.argsort(-table, axis=1, kind="stable")[:, :k]
    return [[j for j in row if table[i, j] > -np.inf] for i, row in enumerate(order)]


def calibrated(features, k, temperature, residual):
    table, result = cosines(features, features), []
    for i, row in enumerate(neighbors(features, k)):
        weights = np.exp((table[i, row] - 1) / temperature)
        result.append(residual * features[i] + weights @ features[row] / weights.sum())
    return unit(result)


def encoding(features, k1, k2):
    lists = neighbors(features, k1)
    mutual = _mutual(lists)
    closest = _mutual([row[: round(min(k1, len(lists)) / 2) + 1] for row in lists])
    sets = [
        own.union(*(closest[j] for j in own if 3 * len(closest[j] & own) > 2 * len(closest[j])))
        for own in mutual
    ]
    return _weigh(features, sets, [row[:k2] for row in lists])


def camera_aware_encoding(features, cameras):
    same = neighbors(features, 6, cameras[:, None] == cameras)
    other = neighbors(features, 21, cameras[:, None] != cameras)
    sets = [a | b for a, b in zip(_mutual(same), _mutual(other), strict=True)]
    return _weigh(features, sets, [a[:2] + b[:4] for a, b in zip(same, other, strict=True)])


def jaccard(rows):
    rows = np.float64(rows)
    overlaps = np.array([np.minimum(row[row > 0], rows[:, row > 0]).sum(axis=1) for row in rows])
    distances = np.maximum(0, 1 - overlaps / (2 - overlaps)).astype(np.float32)
    np.fill_diagonal(distances, 0)
    return distances


def matches(scores, query_ids, gallery_ids, query_cameras, gallery_cameras):
    result = []
    for row, identity, camera in zip(scores, query_ids, query_cameras, strict=True):
        order = np.argsort(-row, kind="stable")
        order = order[(gallery_ids[order] != identity) | (gallery_cameras[order] != camera)]
        ranks = np.flatnonzero(gallery_ids[order] == identity) + 1
        precisions = np.arange(1, len(ranks) + 1) / ranks
        result.append((precisions.mean(), ranks[0]) if len(ranks) else (np.nan, np.nan))
    return np.array(result)


def _mutual(lists):
    return [{j for j in row if i in lists[j]} for i, row in enumerate(lists)]


def _weigh(features, sets, averaged):
    members = np.array([[j in own for j in range(len(sets))] for own in sets])
    weights = np.exp(2 * cosines(features, features)) * members
    weights /= weights.sum(axis=1, keepdims=True)
    return np.array([weights[row].mean(axis=0) for row in averaged])
