"""Top-k through faiss, the only module that imports it.

faiss draws up shortlists. Their cosines and order then come from our own arithmetic, so that its
exact index gives the very lists that our search does.
"""

import math
from functools import cache
from typing import Any

import numpy as np
import torch

from dist_reid.errors import UserError
from dist_reid.ops.cpu import search as cpu_search
from dist_reid.ops.cpu.best_lists import best_of
from dist_reid.ops.cpu.search import Groups
from dist_reid.ops.cpu.sketches import pair_cosines, rounding
from dist_reid.ops.cpu.threads import spans

try:
    import faiss
except ImportError as error:
    raise UserError(
        "The faiss backends need faiss. Install dist-reid[faiss-cpu] or dist-reid[faiss-gpu], "
        "or use the backend 'auto'."
    ) from error

_SPARE = 4  # entries beyond k, which show whether a tie runs past the shortlist's end
_MAX_GPU_SHORTLIST = 2048  # faiss's limit
_QUERY_BLOCK = 2**14
_MIN_IVF_KEYS = 4096  # fewer are searched exactly
_PROBES = 32
_TRAINING_ROWS_PER_CELL = 40


def top_k(
    queries: np.ndarray,
    keys: np.ndarray,
    k: int,
    groups: Groups | None = None,
    *,
    approximate: bool,
    gpu: int | None,
) -> tuple[np.ndarray, np.ndarray]:
    """As `cpu_search.top_k`. It runs on the GPU numbered `gpu` if faiss was built for GPUs."""
    faiss.omp_set_num_threads(torch.get_num_threads())
    size = (2 * k if approximate else k) + _SPARE
    if faiss.get_num_gpus() == 0 or size > _MAX_GPU_SHORTLIST:
        gpu = None
    cosines = np.full((len(queries), size), -np.inf, np.float32)
    indices = np.full((len(queries), size), -1, np.int64)
    if groups is None:
        jobs = [(np.arange(len(queries)), np.arange(len(keys)))]
    else:
        jobs = _across_groups(groups, np.arange(len(queries)), np.arange(len(keys)))
    for rows, columns in jobs:
        index = _build_index(keys if groups is None else keys[columns], approximate, gpu)
        for part in spans(0, len(rows), _QUERY_BLOCK):
            block = rows[part]
            found = index.search(queries[block], size)[1]
            listed = columns[found]
            starts = np.arange(0, listed.size + 1, size)
            scores = pair_cosines(queries[block], keys, starts, listed.ravel()).reshape(-1, size)
            scores[found < 0], listed[found < 0] = -np.inf, -1
            cosines[block], indices[block] = best_of(
                np.hstack([cosines[block], scores]), np.hstack([indices[block], listed]), size
            )

    # An inverted file can come up short, and faiss breaks ties as it likes: search those again.
    unsure = indices[:, k - 1] < 0
    if not approximate:
        unsure = cosines[:, -1] > cosines[:, k - 1] - 4 * rounding(keys.shape[1])
    cosines, indices = cosines[:, :k].copy(), indices[:, :k].copy()
    if unsure.any():
        theirs = None if groups is None else (groups[0][unsure], groups[1])
        cosines[unsure], indices[unsure] = cpu_search.top_k(queries[unsure], keys, k, theirs)
    return cosines, indices


def _across_groups(
    groups: Groups, rows: np.ndarray, columns: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Searches that cover each pair of different groups once, by halving the set of groups."""
    if len(rows) == 0 or len(columns) == 0:
        return []
    present = np.union1d(groups[0][rows], groups[1][columns])
    if len(present) == 1:
        return []
    middle = present[len(present) // 2]
    low_rows, low_columns = groups[0][rows] < middle, groups[1][columns] < middle
    across = [(rows[low_rows], columns[~low_columns]), (rows[~low_rows], columns[low_columns])]
    return [
        *(job for job in across if len(job[0]) and len(job[1])),
        *_across_groups(groups, rows[low_rows], columns[low_columns]),
        *_across_groups(groups, rows[~low_rows], columns[~low_columns]),
    ]


def _build_index(keys: np.ndarray, approximate: bool, gpu: int | None) -> Any:
    width = keys.shape[1]
    index: Any = faiss.IndexFlatIP(width)
    if approximate and len(keys) >= _MIN_IVF_KEYS:
        # On a CPU, whole rows in the cells would be slower than the exact search; 4-bit codes of
        # pairs of dimensions scan over ten times as fast. faiss has no such index for GPUs.
        codes = f"PQ{width // 2}x4fs" if gpu is None and width % 2 == 0 else "Flat"
        # Cells by distance, which orders unit rows as the cosine does and fills cells evenly.
        index = faiss.index_factory(width, f"IVF{math.isqrt(len(keys))},{codes}")
        index.nprobe = _PROBES
        index.cp.max_points_per_centroid = _TRAINING_ROWS_PER_CELL
    if gpu is not None:
        index = faiss.index_cpu_to_gpu(_gpu_resources(), gpu, index)
    index.train(keys)
    index.add(keys)
    return index


@cache
def _gpu_resources() -> Any:
    return faiss.StandardGpuResources()
