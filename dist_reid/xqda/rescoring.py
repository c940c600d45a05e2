"""Corrections for hubs: gallery images that lie close to many queries.

Each takes distances (Q, G) and returns scores of that shape, smallest best, possibly negative.
"""

import numpy as np


def reference_norm(distances: np.ndarray, references: np.ndarray, k: int = 50) -> np.ndarray:
    """Charge each gallery image for its closeness to training images. Valid for a single query.

    `references` (T, G) holds the distances from the training images of the query cameras.
    """
    k = min(k, len(references))
    return distances - 0.5 * np.partition(references, k - 1, axis=0)[:k].mean(axis=0)


def csls(distances: np.ndarray, k: int = 3) -> np.ndarray:
    """Cross-domain similarity local scaling: the batch of queries serves as the references."""
    return reference_norm(distances, distances, k)


def sinkhorn(distances: np.ndarray, temperature: float = 0.1, rounds: int = 50) -> np.ndarray:
    """The negative logarithm of a soft one-to-one assignment. Assumes a closed set."""
    costs = distances / (temperature * float(distances.std()) or 1)
    # The first round runs on logarithms: a far outlier's whole row or column would underflow.
    for axis in (1, 0):
        costs -= costs.min(axis=axis, keepdims=True)
        costs += np.log(np.exp(-costs).sum(axis=axis, keepdims=True))
    kernel = np.exp(-costs, dtype=np.float64)
    query_count, gallery_count = kernel.shape
    rows, columns = np.ones(query_count), np.ones(gallery_count)
    for _ in range(rounds - 1):
        # Rows and columns share one total, or the scales would drift by G / Q in every round.
        rows = gallery_count / query_count / (kernel @ columns)
        columns = 1 / (rows @ kernel)
    costs -= np.log(rows)[:, None]
    costs -= np.log(columns)
    return costs
