import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.runs import TinyRun, assert_same, metrics, on_ranks, run
from torch.nn import functional as F

from dist_reid import Encoder, nearest_neighbors
from dist_reid.algorithms import whitening
from dist_reid.algorithms.whitening import fit_whitening, standardize_, whole_clusters
from dist_reid.commands.export import run_export
from dist_reid.errors import Interrupted

SEEDS = st.integers(0, 999)
WHITENED = ["model.whiten=true", "model.stripes=2", "model.mirror=true", "model.width=96"]


def scattered(seed, width=6):
    """60 rows with correlated dimensions, and labels for five clusters and some outliers."""
    rng = np.random.default_rng(seed)
    labels = np.arange(60) % 6 - 1
    rows = rng.normal(size=(6, width))[labels] + rng.normal(size=(60, width))
    return torch.tensor(rows @ rng.normal(size=(width, width))).float(), labels


def cosines(rows):
    return rows @ rows.T


def test_the_direction_in_which_a_cluster_spreads_shrinks():
    """Two objects lie apart along (1, -1), and each is seen at both ends of (1, 1)."""
    rows = torch.tensor([[3.0, 1], [-1, -3], [1, 3], [-3, -1]])
    whitened = fit_whitening(rows, np.array([0, 0, 1, 1]), 1)(rows)
    # Variances of 2 and 0 become 2.5 and 0.5, so (±2, 1) becomes (±2 / √2.5, 1 / √0.5).
    assert cosines(F.normalize(rows))[0, 1:3].tolist() == pytest.approx([-0.6, 0.6])
    assert cosines(whitened)[0, 1:3].tolist() == pytest.approx([1 / 9, -1 / 9], abs=1e-6)


def test_what_is_learned_from_some_objects_helps_with_others():
    rng = np.random.default_rng(0)
    objects = np.arange(400) // 4
    light = rng.normal(size=(400, 1)) * rng.choice([-3, 3], 16)
    rows = torch.tensor(rng.normal(size=(100, 16))[objects] + light).float()

    def rank1(unseen):
        return (nearest_neighbors(unseen, unseen, 2)[1][:, 1].numpy() // 4 == objects[:200]).mean()

    fitted = fit_whitening(rows[200:], objects[200:], 1)
    assert rank1(fitted(rows[:200])) > rank1(rows[:200]) + 0.1


def test_the_total_spread_saves_the_objects_when_clusters_are_views():
    rng = np.random.default_rng(0)
    objects, views = np.arange(400) // 8, np.arange(400) % 4
    rows = rng.normal(size=(50, 64))[objects] + 2 * rng.normal(size=(4, 64))[views]
    rows = torch.tensor(rows).float()

    def same_object_less_same_view(share):
        table = cosines(fit_whitening(rows, views, 1, total_covariance_share=share)(rows))
        same_object, same_view = objects[:, None] == objects, views[:, None] == views
        return table[same_object & ~same_view].mean() - table[same_view & ~same_object].mean()

    assert same_object_less_same_view(0) < 0 < same_object_less_same_view(0.5)


@given(SEEDS)
def test_rows_come_out_at_unit_length_whatever_their_origin_and_scale(seed):
    rows, labels = scattered(seed)
    moved = 7 * rows + torch.arange(6)
    whitened = fit_whitening(rows, labels, 2)(rows)
    torch.testing.assert_close(whitened.norm(dim=1), torch.ones(60))
    torch.testing.assert_close(fit_whitening(moved, labels, 2)(moved), whitened, atol=1e-4, rtol=0)


@given(SEEDS)
def test_the_order_of_rows_and_the_numbering_of_clusters_do_not_matter(seed):
    rows, labels = scattered(seed)
    order = np.random.default_rng(seed).permutation(60)
    renumbered = np.where(labels < 0, -1, 9 - 2 * labels)
    shuffled = fit_whitening(rows[order], renumbered[order], 3)
    torch.testing.assert_close(shuffled, fit_whitening(rows, labels, 3), atol=1e-4, rtol=1e-4)


@given(SEEDS)
def test_each_part_is_whitened_alone(seed):
    rows, labels = scattered(seed)
    joined = fit_whitening(rows, labels, 2)(rows)
    for part, result in zip(rows.chunk(2, dim=1), joined.chunk(2, dim=1), strict=True):
        alone = fit_whitening(part, labels, 1)(part)
        torch.testing.assert_close(F.normalize(result), alone, atol=1e-2, rtol=0)


@pytest.mark.parametrize("labels", [np.full(60, -1), np.arange(60)], ids=["outliers", "singles"])
def test_labels_without_a_pair_count_as_none(labels):
    rows, _ = scattered(0)
    torch.testing.assert_close(fit_whitening(rows, labels, 1), fit_whitening(rows, None, 1))


def test_constant_dimensions_copies_and_few_rows_stay_finite():
    rows, labels = scattered(0, width=128)
    rows[:, 0] = 1
    for awkward in rows, rows[labels + 1], torch.ones(60, 128):
        assert fit_whitening(awkward, labels, 2)(awkward).isfinite().all()


def test_a_large_set_is_fitted_on_whole_clusters_of_which_none_is_huge(monkeypatch):
    monkeypatch.setattr(whitening, "_MOST_ROWS", 400)
    labels = np.concatenate([np.zeros(5000, int), np.arange(1000) // 10 - 1])
    sizes = np.bincount(labels[whole_clusters(labels)])
    assert sizes.sum() == 400 and sizes[0] <= 128 and np.isin(sizes[1:], [0, 10]).mean() > 0.97


@given(SEEDS)
def test_narrowing_keeps_the_cosines_of_rows_that_need_no_more_width(seed):
    rng, labels = np.random.default_rng(seed), np.arange(6000) // 10
    rows = rng.normal(size=(600, 4))[labels] + rng.normal(size=(6000, 4))
    rows = torch.tensor(rows @ rng.normal(size=(4, 48))).float()
    wide, narrow = (fit_whitening(rows, labels, 2, width=width)(rows[:50]) for width in (None, 16))
    assert narrow.shape == (50, 16)
    torch.testing.assert_close(cosines(narrow), cosines(wide), atol=0.02, rtol=0)


def test_standardizing_turns_a_rectangle_into_a_square():
    corners = torch.tensor([[1.0, 1], [1, -1], [-1, 1], [-1, -1]])
    square = standardize_(corners * torch.tensor([5, 1]) + 3)
    torch.testing.assert_close(square, corners / 2**0.5, atol=2e-3, rtol=0)


@pytest.fixture(scope="module")
def whitened_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whitened")
    run(folder, *WHITENED)
    return folder


@pytest.mark.parametrize("stop_at", [1, 3], ids=["within an epoch", "at its end"])
def test_a_whitened_run_resumes_to_the_bit(whitened_run, tmp_path, stop_at):
    with pytest.raises(Interrupted):
        run(tmp_path, *WHITENED, stop_at=stop_at)
    run(tmp_path, *WHITENED)
    assert_same(tmp_path, whitened_run)


def test_a_run_that_keeps_its_features_in_fp16_trains_nearly_the_same(
    whitened_run, tmp_path, monkeypatch
):
    monkeypatch.setattr("dist_reid.labelling.whitened._MOST_IN_FP32", 0)
    first, expected = run(tmp_path, *WHITENED)[0], metrics(whitened_run)[0]
    assert first["clusters"] == expected["clusters"] and first["loss"] != expected["loss"]
    assert first["loss"] == pytest.approx(expected["loss"], rel=0.05)


def test_a_shifted_mirror_is_stored_and_exported(tmp_path):
    run(tmp_path, *WHITENED, "model.mirror_shift=3:2")
    images = np.random.default_rng(0).integers(0, 256, (5, 3, 32, 16), np.uint8)
    encoder = Encoder.load(tmp_path, device="cpu")
    assert encoder.network.spec.mirror_shift == (3, 2)
    run_export(tmp_path, tmp_path / "model.onnx", [])
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    exported = session.run(None, {"images": np.float32(images)})[0]
    np.testing.assert_allclose(exported, encoder(images), atol=1e-4)


def test_a_run_of_no_epochs_keeps_a_models_embeddings_under_another_shift(whitened_run, tmp_path):
    start = [f"model.weights={whitened_run}", "train.epochs=0", "model.mirror_shift=3:2"]
    run(tmp_path, *WHITENED, *start)
    images = np.random.default_rng(0).integers(0, 256, (5, 3, 32, 16), np.uint8)
    np.testing.assert_array_equal(
        Encoder.load(tmp_path)(images), Encoder.load(whitened_run)(images)
    )


def test_two_ranks_agree_with_one(whitened_run, tmp_path):
    on_ranks(2, {"run": TinyRun(tmp_path, WHITENED)})
    assert_same(tmp_path, whitened_run, 1e-4)
    assert metrics(tmp_path)[-1]["mean_ap"] == pytest.approx(metrics(whitened_run)[-1]["mean_ap"])


def test_the_encoder_and_onnx_both_mirror_and_whiten(whitened_run, tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (5, 3, 32, 16), np.uint8)
    encoder = Encoder.load(whitened_run, device="cpu")
    with encoder.network.unwhitened():
        plain = encoder(images)
    assert plain.shape == (5, 3 * 64) and encoder(images).shape == (5, encoder.width) == (5, 96)
    np.testing.assert_allclose(encoder(images[..., ::-1].copy()), encoder(images), atol=1e-5)
    run_export(whitened_run, tmp_path / "model.onnx", [])
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (embeddings,) = session.run(None, {"images": np.float32(images)})
    np.testing.assert_allclose(embeddings, encoder(images), atol=1e-4)


def test_the_part_that_tells_clusters_apart_counts_for_more():
    rng, labels = np.random.default_rng(0), np.arange(2000) // 4
    noise = rng.normal(size=(2000, 16)) * np.repeat([1, 1.5], 8)
    rows = torch.tensor(rng.normal(size=(500, 16))[labels] + noise).float()
    whitened = fit_whitening(rows, labels, 2)(rows).unflatten(1, (2, 8))
    # Less their own means, clusters of four keep 3/4 of shares of 1/2 and 9/13.
    assert whitened[:, 0].std() / whitened[:, 1].std() == pytest.approx((18 / 13) ** 2, rel=0.12)


@pytest.mark.parametrize("objects_move", [True, False])
def test_a_cameras_direction_shrinks_only_if_objects_pass_several(objects_move):
    rng, labels = np.random.default_rng(0), np.arange(800) // 4
    cameras = (np.arange(800) if objects_move else labels) % 2
    rows = rng.normal(size=(200, 64))[labels] + rng.normal(size=(800, 64)) + 0.3 * cameras[:, None]
    rows = torch.tensor(rows).float()

    def gap(**told):
        whitened = fit_whitening(rows, labels, 1, **told)(rows)
        return (whitened[cameras == 0].mean(dim=0) - whitened[cameras == 1].mean(dim=0)).norm()

    ratio = float(gap(cameras=cameras) / gap())
    assert ratio < 0.4 if objects_move else ratio == pytest.approx(1, abs=1e-4)


@given(SEEDS)
def test_features_in_fp16_are_whitened_as_their_values_in_fp32(seed):
    rows, labels = scattered(seed)
    half, cpu = rows.half(), torch.device("cpu")
    whitened = [fit_whitening(x, labels, 2).of_many(x, cpu) for x in (half, half.float())]
    assert torch.equal(*whitened)
    assert torch.equal(standardize_(half.clone()), standardize_(half.float()).half())
