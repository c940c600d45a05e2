import os
import subprocess
import sys

import numpy as np
import pytest
from llvmlite.binding import get_host_cpu_features
from support.dense_algorithms import assert_best_keys, people, unit

from dist_reid.ops.cpu import products
from dist_reid.ops.cpu.search import top_k
from dist_reid.ops.cpu.sketches import as_columns, multiply, sketch


def rows_that_strain_16_bits(width):
    random = np.random.default_rng(0)
    signs = np.sign(random.standard_normal((40, width)))
    bursts = np.arange(width) < np.arange(1, 41)[:, None]
    halves = np.arange(width) % 4 // 2 == [[0], [1]]
    rows = np.vstack(
        [signs, bursts, halves + 1e-3, np.ones((1, width)), random.random((40, width))]
    )
    return unit(np.vstack([rows, -rows]))


def check_products():
    for width in 1, 33, 512:
        origin = np.zeros(width, np.float32)
        (block,) = sketch(rows_that_strain_16_bits(width), origin, origin)
        codes = block.codes[: len(block.rows)].astype(np.int64)
        tile = multiply(block, as_columns(block))[: len(codes), : len(codes)]
        assert block.codes.dtype == np.int8
        np.testing.assert_array_equal(tile, codes @ codes.T)


@pytest.mark.skipif(not products.AVAILABLE, reason="needs AVX2")
def test_products_are_exact():
    check_products()


@pytest.mark.parametrize(
    "features",
    [
        "avx2,fma",
        pytest.param("avx2,fma,avxvnni", marks=pytest.mark.slow),
        pytest.param("avx2,fma,avx512f,avx512bw", marks=pytest.mark.slow),
        pytest.param("sse2", marks=pytest.mark.slow),
    ],
)
def test_other_instruction_sets_find_the_same_lists_to_the_bit(features, tmp_path):
    if not all(get_host_cpu_features().get(name) for name in features.split(",")):
        pytest.skip(f"needs {features}")
    environment = os.environ | {
        "NUMBA_CPU_NAME": "x86-64",
        "NUMBA_CPU_FEATURES": "+" + features.replace(",", ",+"),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    subprocess.run([sys.executable, __file__, tmp_path / "lists.npy"], env=environment, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "lists.npy"), checked_lists())


def checked_lists():
    rows = np.vstack([people(900, 100, shift=1)[0], rows_that_strain_16_bits(100)])
    lists = top_k(rows, rows, 20)
    assert_best_keys(*lists, rows, rows)
    return np.stack(lists)


if __name__ == "__main__":
    assert ("avx2" in os.environ["NUMBA_CPU_FEATURES"]) == products.AVAILABLE
    if products.AVAILABLE:
        check_products()
    np.save(sys.argv[1], checked_lists())
