"""The kernels against float64. Each test runs in the CPU emulator, and again on a GPU if any."""

from functools import cache

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from support.cuda_emulator import EmulatedProgram
from support.cuda_reference import KINDS, assert_exact, unit_rows

from dist_reid.errors import UserError
from dist_reid.ops.cuda import search as cuda_search
from dist_reid.ops.cuda.check import check
from dist_reid.ops.cuda.program import CAPACITY, TILINGS
from dist_reid.ops.cuda.runtime import CudaProgram
from dist_reid.ops.cuda.search import attend, shuffled_order, top_k


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def device(request):
    return torch.device(request.param)


@pytest.fixture(scope="module")
def build(device, tmp_path_factory):
    @cache
    def build(tiling):
        if device.type == "cpu":
            return EmulatedProgram(tmp_path_factory.mktemp("emulator"), tiling)
        allowed = torch.cuda.get_device_properties(device).shared_memory_per_block_optin
        if tiling.shared_bytes > allowed:
            pytest.skip("this GPU has too little shared memory for the tiling")
        return CudaProgram(device, tiling)

    return build


@pytest.fixture(scope="module")
def program(build):
    return build(TILINGS[-1])


@pytest.fixture
def launched(program, monkeypatch):
    """The names of the kernels launched so far."""
    names, launch = [], program.launch

    def record(name, *arguments, **options):
        names.append(name)
        launch(name, *arguments, **options)

    monkeypatch.setattr(program, "launch", record)
    return names


def search_exactly(program, queries, keys, k, *grouping):
    found = top_k(program, queries, keys, k, *grouping)
    assert_exact(found, queries, keys, k, *grouping)
    return found


@pytest.mark.parametrize("tiling", TILINGS, ids=str)
def test_every_tiling_is_exact_over_several_tiles_slices_and_rounds(build, device, tiling):
    rows = unit_rows("random", 3300, 130, device)
    search_exactly(build(tiling), rows[:260], rows, 5)


@given(
    queries=st.integers(0, 70),
    keys=st.integers(1, 700),
    width=st.integers(1, 140),
    k=st.integers(0, 128),
    cameras=st.integers(0, 9),
    same_group=st.booleans(),
)
def test_any_shape_and_grouping(program, device, queries, keys, width, k, cameras, same_group):
    rows = unit_rows("random", queries + keys, width, device)
    groups = (torch.arange(len(rows)) % cameras << 40).split([queries, keys]) if cameras else None
    search_exactly(program, rows[:queries], rows[queries:], min(k, keys), groups, same_group)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("k", [1, 30, 128])
def test_hard_inputs(program, device, launched, kind, k):
    rows = unit_rows(kind, 3000, 48, device)
    search_exactly(program, rows[::131], rows, k)
    assert ("scan_exact" in launched) == kind.endswith("hub")


@pytest.mark.parametrize("same_group", [False, True])
def test_groups_within_a_hub(program, device, launched, same_group):
    rows = unit_rows("hub", 5000, 16, device)
    cameras = (torch.arange(len(rows)) % 2).index_fill(0, torch.tensor([0, 7]), 5)
    search_exactly(program, rows[:21], rows, 9, (cameras[:21], cameras), same_group)
    assert "scan_exact" in launched


def test_keys_that_improve_in_the_order_of_the_search(program, device, launched):
    angles = torch.linspace(1.5, 0.1, 4 * CAPACITY, device=device)
    keys = torch.empty(len(angles), 2, device=device)
    keys[shuffled_order(len(keys), device)] = torch.stack([angles.cos(), angles.sin()], dim=1)
    search_exactly(program, torch.eye(2, device=device), keys, 128)
    assert launched.count("write_best") == 3


def test_the_margin_covers_rounding_that_all_goes_one_way(program, device):
    # In fp16 the best key rounds down in every column, and the runner-up up in all but one.
    ulp, signs = 2.0**-14, torch.tensor([[1.0], [-1.0]])
    best = torch.full((64,), 0.12 - 0.12 % ulp + 0.49 * ulp)
    runner_up = best + 0.02 * ulp
    runner_up[0] -= 8 * ulp
    keys = torch.cat([signs * runner_up, signs * best]).to(device)
    query = torch.full((1, 64), 0.125, device=device)
    assert (keys.half().double() @ query[0].double()).argmax() == 0
    assert search_exactly(program, query, keys, 1)[1].item() == 2


def test_wide_rows_of_equal_entries(program, device):
    rows = F.normalize(1 + 0.01 * unit_rows("random", 40, 4100, device), dim=1)
    search_exactly(program, rows[:3], rows, 40)


def test_a_row_does_not_depend_on_its_shard(program, device, monkeypatch):
    rows = unit_rows("near hub", 2000, 40, device)
    whole = top_k(program, rows[:50], rows, 12)
    monkeypatch.setattr(cuda_search, "BATCH", 16)
    shards = [top_k(program, shard, rows, 12) for shard in rows[:50].split([1, 49])]
    for together, apart in zip(whole, zip(*shards, strict=True), strict=True):
        assert torch.equal(together, torch.cat(apart))


def test_both_routes_give_the_same_bits(program, device, monkeypatch):
    rows = unit_rows("near ties", 600, 200, device)
    usual = top_k(program, rows[:20], rows, 12)
    search = cuda_search._Search
    monkeypatch.setattr(search, "by_tensor_cores", lambda self, rows: self.by_cosines(rows, [600]))
    assert all(map(torch.equal, usual, top_k(program, rows[:20], rows, 12)))


def test_views_that_are_strided_or_unaligned(program, device):
    rows = unit_rows("random", 90, 8, device)
    unaligned = F.pad(rows.flatten(), (1, 0))[1:].view_as(rows)
    search_exactly(program, rows.T.contiguous().T[::2], unaligned, 4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: (rows, rows, 129), "at most 128"),
        (lambda rows: (rows, rows[:3], 4), "4 neighbours among 3"),
        (lambda rows: (rows, rows[:, :4], 1), "same width"),
        (lambda rows: (rows.half(), rows, 1), "float32"),
        (lambda rows: (rows, 2 * rows, 1), "unit length"),
        (lambda rows: (rows.log(), rows, 1), "finite"),
        (lambda rows: (rows, rows, 1, (torch.zeros(200), torch.zeros(3))), "each key"),
    ],
)
def test_bad_searches_are_refused(program, device, change, message):
    with pytest.raises(UserError, match=message):
        top_k(program, *change(unit_rows("random", 200, 8, device)))


@given(
    count=st.integers(0, 9),
    width=st.integers(2, 300),
    k=st.integers(1, 140),
    temperature=st.sampled_from([0.001, 0.05, 1]),
    residual=st.sampled_from([0, 0.5, 1]),
)
def test_attention(program, device, count, width, k, temperature, residual):
    keys = unit_rows("clustered", 150, width, device)
    queries = keys[:count]
    cosines, indices = (queries @ keys.T).topk(k)
    # The first row has no neighbours, and the next ones 20, 40 and so on.
    missing = torch.arange(k, device=device) >= 20 * torch.arange(count, device=device)[:, None]
    cosines, indices = cosines.masked_fill(missing, -torch.inf), indices.masked_fill(missing, -1)
    weights = (cosines.double() / temperature).softmax(dim=1).nan_to_num()
    expected = residual * queries + (weights[:, :, None] * keys[indices]).sum(dim=1)
    found = attend(program, queries, keys, cosines, indices, temperature, residual)
    torch.testing.assert_close(found.double(), F.normalize(expected, dim=1), atol=2e-6, rtol=0)


@pytest.mark.parametrize(
    ("index", "temperature", "count", "message"),
    [(5, 1, 5, "beyond the 5 keys"), (0, 0, 5, "above 0"), (0, 1, 4, "each query")],
)
def test_bad_attention_is_refused(program, device, index, temperature, count, message):
    rows, indices = unit_rows("random", 5, 8, device), torch.full((count, 2), index)
    with pytest.raises(UserError, match=message):
        attend(program, rows, rows, torch.ones(count, 2), indices, temperature, 0)


def test_the_self_check_passes_and_runs_every_kernel(program, device, launched):
    check(program, device)
    assert len(set(launched)) == 7


@pytest.mark.parametrize("line", ["__syncthreads();", "wait_for_copies<STAGES - 2>();"])
def test_the_self_check_and_the_emulator_catch_a_race(tmp_path, line):
    broken = EmulatedProgram(tmp_path, TILINGS[-1], lambda text: "".join(text.rsplit(line, 1)))
    with pytest.raises(UserError, match="failed its self-check"):
        check(broken, torch.device("cpu"))
