"""XQDA written from its equations: every pair listed, and the eigenproblem in the full space."""

from itertools import combinations

import numpy as np
from scipy.linalg import eigh


def people(seed, identities, width, cameras=2, shots=1, noise=0.4):
    """Features, identities and cameras of generated people, of about unit length."""
    rng = np.random.default_rng(seed)
    who, where, _ = np.indices((identities, cameras, shots)).reshape(3, -1)
    looks = rng.normal(size=(identities, width))[who]
    lighting = rng.normal(size=(cameras, width))[where]
    features = looks + 0.3 * lighting + noise * rng.normal(size=looks.shape)
    return features / np.sqrt(width), who, where


def covariances(features, identities, cameras=None, ridge=1e-3):
    differences = {True: [], False: []}
    for i, j in combinations(range(len(features)), 2):
        if cameras is None or cameras[i] != cameras[j]:
            differences[bool(identities[i] == identities[j])].append(features[i] - features[j])
    same, other = (np.array(differences[match]) for match in (True, False))
    return same.T @ same / len(same) + ridge * np.eye(same.shape[1]), other.T @ other / len(other)


def dense_distances(a, b, queries, gallery):
    values, vectors = eigh(b, a)
    kept = vectors[:, values > 1]
    metric = np.linalg.inv(kept.T @ a @ kept) - np.linalg.inv(kept.T @ b @ kept)
    differences = (queries[:, None] - gallery) @ kept
    return np.einsum("qgi,ij,qgj->qg", differences, metric, differences)
