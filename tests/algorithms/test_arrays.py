import numpy as np
import pytest
import torch
from support.dense_algorithms import people

from dist_reid import UserError, calibrate, cluster, nearest_neighbors
from dist_reid.algorithms.arrays import unit_rows

ROWS = np.array([[3.0, 4.0], [0.0, 2.0]])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "array",
    [
        ROWS.tolist(),
        ROWS.astype(np.uint8),
        ROWS.astype(np.float16),
        ROWS.astype(">f4"),
        ROWS * 1e300,
        ROWS * 1e-300,
        np.float32(ROWS * 1e30),
        np.float32(ROWS * 1e-30),
        np.asfortranarray(ROWS),
        ROWS[::-1].copy()[::-1],
        np.broadcast_to(ROWS, (2, 2)),
        torch.tensor(ROWS, requires_grad=True),
        torch.tensor(ROWS).bfloat16(),
        torch.tensor(ROWS.T).long().T,
    ],
)
def test_any_array_becomes_unit_rows(array):
    torch.testing.assert_close(unit_rows(array, "rows"), torch.tensor([[0.6, 0.8], [0, 1]]))


@pytest.mark.parametrize(
    ("array", "message"),
    [
        ([[1, 1], [np.nan, 1]], "Row 1 of rows holds NaN"),
        ([[np.inf, 1]], "Row 0 of rows holds NaN or infinity"),
        ([[1, 1], [0, 0], [0, 0]], r"Row 1 of rows is all zero.*2 in all"),
        ([1, 2], r"shape is \(2,\)"),
        (np.ones((0, 4)), "empty"),
        (np.ones((4, 0)), "empty"),
        ([[1], [1, 2]], "same width"),
        ([["a"]], "real numbers"),
        (torch.ones(1, 1, dtype=torch.complex64), "real numbers"),
    ],
)
def test_bad_arrays_are_explained(array, message):
    with pytest.raises(UserError, match=message):
        unit_rows(array, "rows")


@pytest.mark.parametrize(
    ("function", "name", "value"),
    [
        (calibrate, "k", 0),
        (calibrate, "k", 2.5),
        (calibrate, "temperature", 0),
        (calibrate, "temperature", np.nan),
        (calibrate, "residual", -1),
        (calibrate, "layers", -1),
        (cluster, "eps", 1),
        (cluster, "eps", "auto"),
        (cluster, "k1", 0),
        (cluster, "k2", -1),
        (cluster, "min_samples", 0),
        (cluster, "min_samples", 1000),
        (cluster, "cameras", [1]),
    ],
)
def test_bad_settings_are_named(function, name, value):
    with pytest.raises(UserError, match=f"^{name} "):
        function(ROWS, **{name: value})


@pytest.mark.parametrize("function", [calibrate, cluster, lambda x: nearest_neighbors(x, x, 3)[1]])
def test_the_same_kind_comes_out_and_the_input_is_left_alone(function):
    rows = 3 * people(50)[0]
    tensor = torch.tensor(rows, requires_grad=True)
    from_numpy, from_torch = function(rows), function(tensor)
    assert isinstance(from_numpy, np.ndarray) and isinstance(from_torch, torch.Tensor)
    np.testing.assert_array_equal(from_numpy, from_torch)
    for array in rows, tensor.detach():
        np.testing.assert_array_equal(array, 3 * people(50)[0])
