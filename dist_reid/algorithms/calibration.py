"""Feature calibration: each row becomes an attention-weighted mean of its nearest rows."""

from torch import Tensor

from dist_reid.algorithms.arrays import Array, check_count, check_number, like, unit_rows
from dist_reid.algorithms.neighbors import neighbor_lists
from dist_reid.ops.search import Backend, attend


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
    for _ in range(layers):
        rows = calibrate_rows(
            rows, range(len(rows)), k=k, temperature=temperature, residual=residual, backend=backend
        )
    return like(rows, features)


def calibrate_rows(
    features: Tensor,
    rows: range,
    *,
    k: int,
    temperature: float,
    residual: float,
    backend: Backend = "auto",
) -> Tensor:
    """[len(rows), d]: one layer, for a shard of the rows."""
    cosines, indices = neighbor_lists(features, rows, k, backend=backend)
    shard = features[rows.start : rows.stop : rows.step]
    return attend(shard, features, cosines, indices, temperature, residual, backend=backend)
