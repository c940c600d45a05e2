import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file
from scipy.spatial.distance import cdist
from sklearn.utils.estimator_checks import check_estimator
from support.dense_xqda import covariances, dense_distances, people

from dist_reid import XQDA, UserError


@given(
    seed=st.integers(0, 999),
    width=st.sampled_from([4, 20, 150]),
    cameras=st.integers(2, 4),
    shots=st.integers(1, 3),
    use_cameras=st.booleans(),
)
def test_equals_the_dense_solution(seed, width, cameras, shots, use_cameras):
    rng = np.random.default_rng(seed)
    features, who, where = people(seed, 8, width, cameras, shots)
    # Ragged: shot counts differ, and some identities lose their only match.
    kept = rng.permutation(len(who))[: len(who) * 4 // 5]
    features, who, where = features[kept], who[kept], where[kept] if use_cameras else None
    queries, gallery = rng.normal(size=(2, 5, width))
    expected = dense_distances(*covariances(features, who, where), queries, gallery)
    actual = XQDA().fit(features, who, where).distances(queries, gallery)
    np.testing.assert_allclose(actual, expected, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("jitter", [0, 1e-9, 1e-6, 1e-4])
def test_duplicate_and_nearly_duplicate_rows(jitter):
    features, who, where = people(0, 8, 100)
    features[[1, 4, 6]] = features[0] + jitter * np.random.default_rng(0).normal(size=(3, 100))
    test = people(1, 4, 100)[0]
    expected = dense_distances(*covariances(features, who, where), test, test)
    actual = XQDA().fit(features, who, where).distances(test, test)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-9)


def test_one_camera_uses_all_pairs_and_labels_may_be_text():
    features, who, _ = people(0, 8, 30)
    named = XQDA().fit(features, [f"person {i}" for i in who], ["door"] * len(who))
    expected = dense_distances(*covariances(features, who), features, features)
    np.testing.assert_allclose(named.distances(features, features), expected, atol=1e-8)


def test_distances_are_euclidean_after_transform():
    features, who, where = people(0, 8, 30)
    model = XQDA(3).fit(features, who, where)
    points = model.transform(features)
    assert points.shape == (16, 3)
    assert (np.diff(model.eigenvalues_) <= 0).all()
    np.testing.assert_allclose(
        model.distances(features, features), cdist(points, points, "sqeuclidean"), atol=1e-9
    )


def test_keeps_one_direction_when_the_ridge_drowns_them_all():
    features, who, where = people(0, 8, 30)
    model = XQDA(regularization=100).fit(features, who, where)
    distances = model.distances(features[::2], features[1::2])
    assert model.eigenvalues_.shape == (1,) and model.eigenvalues_[0] < 1
    assert 0 < distances.diagonal().mean() < distances.mean()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_rank_limit_loses_nothing_of_features_within_it(dtype):
    rng = np.random.default_rng(0)
    latent, who, where = people(0, 50, 12, shots=2)
    features = (3 + latent @ np.linalg.qr(rng.normal(size=(300, 12)))[0].T).astype(dtype)
    exact, limited = (
        XQDA(max_rank=rank).fit(features, who, where).distances(features, features)
        for rank in (200, 30)
    )
    assert np.abs(limited - exact).max() < 1e-3 * exact.max()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": np.zeros(8)}, "one identity"),
        ({"y": np.arange(8)}, "appears in two cameras"),
        ({"y": np.arange(8), "cameras": None}, "appears twice"),
        ({"cameras": np.arange(8) // 2}, "appears in two cameras"),
        ({"cameras": [0, 1]}, "one for each"),
        ({"y": [0, 1]}, "inconsistent numbers"),
        ({"X": np.full((8, 20), 0.1)}, "same features"),
        ({"X": np.full((8, 20), np.nan)}, "NaN"),
        ({"X": 1e12 * people(0, 4, 20)[0][:, :1] * np.ones(7)}, "too small"),
    ],
)
def test_refuses_what_it_cannot_learn_from(change, message):
    arguments = dict(zip(("X", "y", "cameras"), people(0, 4, 20), strict=True))
    with pytest.raises(UserError, match=message):
        XQDA().fit(**arguments | change)


@pytest.mark.parametrize("name", ["regularization", "n_components", "max_rank"])
def test_refuses_parameters_out_of_range(name):
    with pytest.raises(UserError, match=name):
        XQDA(**{name: 0}).fit(*people(0, 4, 20))


def test_follows_scikit_learn():
    check_estimator(XQDA(), on_skip=None)


def test_saves_and_loads(tmp_path):
    features, who, where = people(0, 8, 30)
    model = XQDA(np.int64(5), regularization=0.01).fit(features, who, where)
    model.save(tmp_path / "metric.safetensors")
    loaded = XQDA.load(tmp_path / "metric.safetensors")
    assert loaded.get_params() == model.get_params()
    np.testing.assert_allclose(loaded.transform(features), model.transform(features), atol=1e-12)
    with pytest.raises(UserError, match="expecting 30 features"):
        loaded.transform(features[:, :7])


def test_refuses_other_files(tmp_path):
    (tmp_path / "text").write_text("not a model")
    save_file({"weight": np.ones(2)}, tmp_path / "weights")
    for name in ("text", "weights", "missing"):
        with pytest.raises(UserError, match=name):
            XQDA.load(tmp_path / name)


def test_tensors_in_give_tensors_out():
    import torch

    arrays = people(0, 8, 30)
    features, who, where = map(torch.from_numpy, arrays)
    model = XQDA().fit(features.requires_grad_(), who, where)
    expected = XQDA().fit(*arrays).distances(arrays[0], arrays[0])
    torch.testing.assert_close(model.distances(features, features), torch.from_numpy(expected))
    assert isinstance(model.transform(features.bfloat16()), torch.Tensor)
