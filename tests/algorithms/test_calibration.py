import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.dense_algorithms import calibrated, people

from dist_reid import calibrate
from dist_reid.algorithms import calibration


@pytest.mark.parametrize(
    ("name", "settings"),
    [("paper", {}), ("residual", {"k": 8, "temperature": 0.05, "residual": 1, "layers": 2})],
)
def test_the_authors_output(golden, name, settings):
    data = np.load(golden / "pseudo_labels.npz")
    result = calibrate(data["features"], **settings)
    np.testing.assert_allclose(result, data[f"{name}_calibrated"], atol=1e-5)


@given(st.integers(1, 80), st.integers(1, 20), st.floats(0.02, 5), st.floats(0, 2))
def test_the_equation(count, k, temperature, residual):
    rows = people(count)[0]
    result = calibrate(rows, k=k, temperature=temperature, residual=residual)
    np.testing.assert_allclose(result, calibrated(rows, k, temperature, residual), atol=1e-5)


@pytest.mark.parametrize("settings", [{"layers": 0}, {"temperature": 1e-300}, {"residual": 1e300}])
def test_settings_that_leave_each_row_as_it_is(settings):
    rows = people(30)[0]
    np.testing.assert_allclose(calibrate(rows, **settings), rows, atol=1e-6)


def test_blocks_join_up_to_the_whole(monkeypatch):
    rows = people(500)[0]
    whole = calibrate(rows, k=6, temperature=0.3, residual=1)
    monkeypatch.setattr(calibration, "_BLOCK", 77)
    np.testing.assert_array_equal(calibrate(rows, k=6, temperature=0.3, residual=1), whole)
