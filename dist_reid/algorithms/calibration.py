"""Feature calibration: each row becomes an attention-weighted mean of its nearest rows."""

import torch
from torch import Tensor

from dist_reid.algorithms.arrays import Array, check_count, check_number, like, unit_rows
from dist_reid.algorithms.neighbors import Searcher, neighbor_lists
from dist_reid.ops.search import Backend, attend

_BLOCK = 16_384  # queries whose keys are on the device at once


def calibrate(
    features: Array,
    *,
    k: int = 16,
    temperature: float = 1.0,
    residual: float = 0.0,
    layers: int = 1,
    backend: Backend = "auto",
) -> Array:
    """Calibrated unit rows, in fp32 (Li, Hu and Hu, AAAI 2024).

    Each layer gives a row the softmax of cosine / `temperature` over its `k` nearest rows, itself
    included, and replaces it by their weighted sum plus `residual` times itself.
    """
    k = check_count(k, "k")
    temperature = check_number(temperature, "temperature")
    residual = check_number(residual, "residual", allow_zero=True)
    layers = check_count(layers, "layers", least=0)
    rows = unit_rows(features, "features")
    searcher, rows = Searcher(rows.device, backend), rows.cpu()
    for _ in range(layers):
        rows = calibrate_rows(rows, searcher, k=k, temperature=temperature, residual=residual)
    return like(rows, features)


def calibrate_rows(
    rows: Tensor, searcher: Searcher, *, k: int, temperature: float, residual: float
) -> Tensor:
    """One layer, for rows on the host."""
    cosines, indices = neighbor_lists(rows, range(len(rows)), k, backend=searcher)
    device, calibrated = searcher.device, torch.empty_like(rows)
    for start in range(0, len(rows), _BLOCK):
        block = slice(start, start + _BLOCK)
        keys, listed = rows, indices[block]
        if device.type != "cpu":  # It gets only the keys that this block attends to.
            used, places = listed.unique(return_inverse=True)
            keys, listed = rows[used], places.where(listed >= 0, -1)
        inputs = (x.to(device) for x in (rows[block], keys, cosines[block], listed))
        queries, keys, scores, listed = inputs
        attended = attend(
            queries, keys, scores, listed, temperature, residual, backend=searcher.backend
        )
        calibrated[block] = attended.cpu()
    return calibrated
