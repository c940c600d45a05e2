import numpy as np
import pytest
from support.dense_algorithms import cosines, people, unit

from dist_reid.ops.cpu import products, sketches
from dist_reid.ops.cpu.sketches import as_columns, multiply, rounding, sketch

needs_int8 = pytest.mark.skipif(not products.AVAILABLE, reason="needs AVX2")


def errors_and_margins(left, right, left_center, right_center):
    (x,), (y,) = sketch(left, left_center, right_center), sketch(right, right_center, left_center)
    x_scale, x_offset, x_error, x_length = x.terms[:, : len(left), None]
    y_scale, y_offset, y_error, y_length = y.terms[:, : len(right)]
    tile = multiply(x, as_columns(y))[: len(left), : len(right)]
    estimates = x_scale * y_scale * tile + x_offset + y_offset
    margins = x_error * y_length + x_length * y_error + rounding(left.shape[1])
    return abs(estimates - cosines(left, right)), margins


@pytest.mark.parametrize("int8", [pytest.param(True, marks=needs_int8), False])
@pytest.mark.parametrize("width", [1, 3, 384, 2048])
def test_estimates_lie_within_their_margins(width, int8, monkeypatch):
    monkeypatch.setattr(products, "AVAILABLE", int8)
    left, right = people(60, width, shift=1)[0], people(70, width, shift=-2, seed=1)[0]
    errors, margins = errors_and_margins(left, right, left.mean(axis=0), right[0])
    assert (errors <= margins).all()


@needs_int8
def test_the_margin_covers_roundings_that_all_fall_one_way():
    largest = round(1 / products.finest_scale(np.eye(32, dtype=np.float32)[0]))
    some = np.arange(383) % 16 == 0  # so few that their codes are exact without VNNI too
    left, right = unit([[largest, *(0.499 * some)]]), unit([[0, *some]])
    origin = np.zeros(384, np.float32)
    errors, margins = errors_and_margins(left, right, origin, origin)
    assert 0.99 * margins < errors <= margins


def test_a_shared_direction_narrows_the_margins_with_the_spread():
    rows = people(200, 384, shift=10)[0]
    center = sketches.center_of(rows)
    assert errors_and_margins(rows, rows, center, center)[1].max() < cosines(rows, rows).std() / 2


@needs_int8
def test_wide_rows_without_structure_have_the_wider_margins():
    rows = [unit(np.random.default_rng(0).standard_normal((200, width))) for width in (128, 2048)]
    narrow, wide = (sketches.margin_in_spreads(x, sketches.center_of(x)) for x in rows)
    assert 4 * narrow < wide < 2
