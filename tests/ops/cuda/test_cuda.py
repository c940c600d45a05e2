"""The public functions, at sizes that only a GPU can reach."""

import pytest
import torch
from support.cuda_reference import KINDS, assert_exact, unit_rows

from dist_reid.errors import UserError
from dist_reid.ops.cuda import attend, self_check, top_k


def test_a_cpu_is_refused():
    with pytest.raises(UserError, match="CUDA device"):
        self_check("cpu")


@pytest.mark.gpu
def test_the_self_check_passes():
    self_check("cuda")


@pytest.mark.gpu
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("width", "k"), [(384, 30), (2048, 128)])
def test_a_full_search_is_exact_and_equals_its_shard(kind, width, k):
    rows = unit_rows(kind, 40_000, width, "cuda")
    sample = slice(None, None, 101)
    found = [part[sample] for part in top_k(rows, rows, k)]
    assert_exact(found, rows[sample], rows, k)
    assert all(map(torch.equal, found, top_k(rows[sample], rows, k)))


@pytest.mark.gpu
@pytest.mark.parametrize("same_group", [False, True])
def test_cameras(same_group):
    rows = unit_rows("clustered", 33_000, 384, "cuda")
    cameras = torch.arange(len(rows), device="cuda").sqrt().long()
    found = top_k(rows, rows, 21, groups=(cameras, cameras), same_group=same_group)
    sample = slice(None, None, 101)
    found = [part[sample] for part in found]
    assert_exact(found, rows[sample], rows, 21, (cameras[sample], cameras), same_group)


@pytest.mark.gpu
def test_keys_of_more_than_2_to_the_31_entries_in_little_memory():
    keys = unit_rows("random", 1_100_000, 2048, "cuda")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    cosines, indices = top_k(keys[-3:], keys, 4)
    assert torch.cuda.max_memory_allocated() - before < 0.55 * keys.nbytes
    assert torch.equal(indices, (keys[-3:] @ keys.T).topk(4).indices)
    torch.testing.assert_close(attend(keys[-3:], keys, cosines, indices, 0.01, 0), keys[-3:])


@pytest.mark.gpu
def test_work_is_queued_on_the_current_stream():
    rows = unit_rows("random", 5000, 64, "cuda")
    cosines, indices = top_k(rows, rows, 5)
    expected = attend(rows, rows, cosines, indices, 1, 1)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        found = attend(rows, rows, *top_k(rows.clone(), rows, 5), 1, 1)
        assert torch.equal(found, expected)
