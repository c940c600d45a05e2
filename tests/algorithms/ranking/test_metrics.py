import numpy as np
import pytest
import torch
from support import dense_algorithms as dense

from dist_reid import UserError, rank_metrics
from dist_reid.algorithms.ranking import metrics as ranking
from dist_reid.algorithms.ranking import reranking
from dist_reid.algorithms.ranking.matches import Truth
from dist_reid.algorithms.ranking.metrics import match_queries
from dist_reid.ops.cpu.sketches import pair_cosines

FIELDS = ["", "_identities", "_cameras"]


@pytest.mark.parametrize("rerank", [False, True])
def test_the_authors_scores(golden, rerank, monkeypatch):
    monkeypatch.setattr(reranking, "_DISTANCES_AT_ONCE", 50_000)
    data = np.load(golden / "ranking.npz")
    arrays = [data[side + field] for field in FIELDS for side in ("query", "gallery")]
    metrics, prefix = rank_metrics(*arrays, rerank=rerank), "reranked_" * rerank
    assert metrics.mean_ap == pytest.approx(data[prefix + "mean_ap"], abs=1e-5)
    np.testing.assert_allclose(metrics.cmc[:20], data[prefix + "cmc"], atol=1e-6)
    assert metrics.skipped_queries == 10


def test_the_authors_reranked_distances(golden):
    data = np.load(golden / "ranking.npz")
    rows = [torch.from_numpy(dense.unit(data[side])) for side in ("query", "gallery")]
    distances = reranking.reranked_distances(*rows)(slice(50, 200))
    np.testing.assert_allclose(distances, data["reranked_distance"][50:], atol=1e-5)


@pytest.mark.parametrize("per_identity", [8, 400])
def test_the_definition_however_the_queries_are_split(per_identity, monkeypatch):
    rows, ids = dense.people(1000, per_identity=per_identity, noise=2, shift=1)
    rows[900:] = rows[100:200]  # copies under other names, which tie
    cameras, tensor = np.arange(1000) % 3, torch.from_numpy(rows)

    def match(a, b):
        labels = ids[a:b], ids[100:], cameras[a:b], cameras[100:]
        return match_queries(tensor[a:b], tensor[100:], Truth.of(*labels))

    # Near-ties fall by the fp32 cosine, so the reference ranks by that one.
    every_pair = np.arange(101) * 900, np.tile(np.arange(900), 100)
    scores = pair_cosines(rows[:100], rows[100:], *every_pair).reshape(100, 900)
    np.testing.assert_allclose(scores, dense.cosines(rows[:100], rows[100:]), atol=1e-6)
    whole = match(0, 100)
    expected = dense.matches(scores, ids[:100], ids[100:], cameras[:100], cameras[100:])
    np.testing.assert_allclose(whole, expected, rtol=1e-12)
    monkeypatch.setattr(ranking, "_PAIRS_AT_ONCE", 300)
    np.testing.assert_array_equal(np.vstack([match(0, 1), match(1, 1), match(1, 100)]), whole)


@pytest.mark.parametrize("rerank", [False, True])
def test_a_tiny_gallery_with_names_and_no_cameras(rerank):
    metrics = rank_metrics([[1, 0]], [[1, 0.1], [0, 1]], ["ann"], ["bob", "ann"], rerank=rerank)
    assert metrics.mean_ap == 0.5
    assert metrics.cmc[:20].tolist() == [0] + [1] * 19


def test_reranking_identical_rows():
    rows = np.ones((40, 3))
    assert rank_metrics(rows[:2], rows, [0, 0], [0] * 40, rerank=True).mean_ap == 1


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (([1], [2]), "identities occurs in the gallery"),
        (([1], [1], [0], [0]), "more than one camera"),
        (([1], [1], [0]), "or neither"),
        (([1], [1, 2]), "gallery_ids must hold one label for each"),
    ],
)
def test_bad_labels_are_explained(labels, message):
    with pytest.raises(UserError, match=message):
        rank_metrics([[1, 0]], [[0, 1]], *labels)
