import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.dense_algorithms import assert_best_keys, people, unit

from dist_reid import ops
from dist_reid.errors import UserError
from dist_reid.ops.cpu import products
from dist_reid.ops.search import attend, top_k

EXACT = ["auto", "faiss"]


def awkward(kind, count=900, width=48):
    random = np.random.default_rng(1)
    rows = random.standard_normal((count, width))
    if kind == "anisotropic":
        rows += 30
    elif kind == "one huge dimension":
        rows[:, 0] *= 100
    elif kind == "copies":
        rows = rows[random.integers(12, size=count)]
    elif kind == "near ties":
        rows = rows[random.integers(5, size=count)] + 3e-3 * rows
    elif kind == "one-hot":
        rows = np.eye(width)[random.integers(width, size=count)] * np.sign(rows)
    return torch.from_numpy(unit(rows))


def assert_same_lists(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize("backend", EXACT)
@pytest.mark.parametrize(
    "kind", ["plain", "anisotropic", "one huge dimension", "copies", "near ties", "one-hot"]
)
def test_search_is_exact(kind, backend):
    rows = awkward(kind)
    assert_best_keys(*top_k(rows, rows, 20, backend=backend), rows.numpy(), rows.numpy())


@given(
    st.integers(1, 450), st.integers(1, 900), st.integers(1, 70), st.integers(1, 40), st.booleans()
)
def test_any_shape(queries, keys, width, k, opposed):
    left, right = people(queries, width, shift=1)[0], people(keys, width, shift=1, seed=1)[0]
    left = -left if opposed else left
    assert_best_keys(*top_k(torch.from_numpy(left), torch.from_numpy(right), k), left, right)


@pytest.mark.parametrize("k", [8, 128, 129, 800])
def test_lists_short_and_long(k):
    rows = awkward("plain")
    assert_best_keys(*top_k(rows, rows, k), rows.numpy(), rows.numpy())


@pytest.mark.parametrize("grouped", [False, True])
def test_a_sample_that_holds_all_the_best_keys_misleads_no_list(grouped):
    rows = awkward("plain")
    rows[:200:8] = torch.from_numpy(unit(rows[:200:8].numpy() + 1))  # 25 alike, of the 30 wanted
    groups = torch.arange(len(rows)) % 7
    found = top_k(rows, rows, 30, groups=(groups, groups) if grouped else None)
    allowed = (groups[:, None] != groups).numpy() | (not grouped)
    assert_best_keys(*found, rows.numpy(), rows.numpy(), allowed)


@pytest.mark.parametrize("backend", [*EXACT, "faiss-ivf"])
@pytest.mark.parametrize("same_group", [False, True])
@pytest.mark.parametrize("group_count", [1, 3, 40])
def test_groups(backend, same_group, group_count):
    rows = awkward("near ties")
    groups = torch.randint(group_count, (len(rows),), generator=torch.Generator().manual_seed(0))
    groups = groups * 2**40 - 7
    shard = slice(50, 880)
    found = top_k(
        rows[shard],
        rows,
        25,
        backend=backend,
        groups=(groups[shard], groups),
        same_group=same_group,
    )
    allowed = (groups[shard, None] == groups).numpy() == same_group
    assert_best_keys(*found, rows[shard].numpy(), rows.numpy(), allowed)


def test_the_same_rows_in_different_groups_on_each_side():
    rows = awkward("plain")
    groups = torch.arange(len(rows)) % 2, torch.arange(len(rows)) % 3
    allowed = (groups[0][:, None] != groups[1]).numpy()
    assert_best_keys(*top_k(rows, rows, 5, groups=groups), rows.numpy(), rows.numpy(), allowed)


@pytest.mark.parametrize("kind", ["near ties", "anisotropic"])
def test_lists_are_the_same_to_the_bit_however_they_are_found(kind, monkeypatch):
    rows = awkward(kind, count=1300)
    whole = top_k(rows, rows, 9)
    shards = [top_k(rows[a:b], rows, 9) for a, b in [(0, 1), (1, 1), (1, 1000), (1000, 1300)]]
    assert_same_lists(tuple(map(torch.cat, zip(*shards, strict=True))), whole)
    assert_same_lists(top_k(rows.clone(), rows, 9), whole)
    assert_same_lists(top_k(rows, rows, 9, backend="faiss"), whole)
    monkeypatch.setattr(products, "AVAILABLE", False)
    assert_same_lists(top_k(rows, rows, 9), whole)


def test_many_threads_started_off_the_main_thread():
    rows, before = awkward("plain", count=4000), torch.get_num_threads()

    def search(threads):
        torch.set_num_threads(threads)
        found = top_k(rows, rows, 9)
        assert torch.get_num_threads() == threads
        torch.set_num_threads(before)
        return found

    with ThreadPoolExecutor(1) as pool:
        assert_same_lists(*pool.map(search, [1, 5]))


@pytest.mark.parametrize("width", [32, 33])
def test_the_inverted_file_finds_most_neighbours(width):
    rows = torch.from_numpy(people(5000, width, per_identity=20, shift=2)[0])
    exact, found = top_k(rows, rows, 10)[1], top_k(rows, rows, 10, backend="faiss-ivf")[1]
    assert 0.95 < (exact[:, :, None] == found[:, None]).any(dim=2).float().mean() < 1


def test_an_unknown_backend_and_a_missing_faiss_are_explained(monkeypatch):
    rows = awkward("plain", count=3)
    with pytest.raises(UserError, match="faiss-ivf"):
        top_k(rows, rows, 1, backend="annoy")
    monkeypatch.setitem(sys.modules, "faiss", None)
    monkeypatch.delitem(sys.modules, "dist_reid.ops.faiss", raising=False)
    monkeypatch.delattr(ops, "faiss", raising=False)
    with pytest.raises(UserError, match="faiss-cpu"):
        top_k(rows, rows, 1, backend="faiss")


def test_attention_ignores_padding():
    keys, queries = torch.eye(3), torch.eye(3)[[2, 2]]
    cosines = torch.tensor([[0.5, 0.0, -torch.inf], [-torch.inf] * 3])
    indices = torch.tensor([[1, 0, -1], [-1] * 3])
    first = torch.tensor([1 / (1 + np.e), np.e / (1 + np.e), 2.0])
    expected = torch.stack([first / first.norm(), queries[1]]).float()
    torch.testing.assert_close(attend(queries, keys, cosines, indices, 0.5, 2.0), expected)
