from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from dist_reid.data.sets import ImageSet
from dist_reid.data.store import ImageStore
from dist_reid.reporting.snapshot import FILE, load_snapshot, save_snapshot


def snapshot_of(folder, labels, features, calibrated=None, identities=None):
    images = ImageSet(Path("gone"), tuple(map(str, range(len(labels)))), identities)
    store = ImageStore(images, (8, 4), (), "", np.zeros((len(labels), 8, 4, 3), np.uint8))
    save_snapshot(folder, store, labels, features, calibrated)
    return load_snapshot(folder)


def test_clusters_are_chosen_by_size_and_likeness(tmp_path):
    rng = np.random.default_rng(0)
    labels = np.repeat([-1, 0, 1, 2], [3, 5, 40, 5])
    features = np.eye(16)[labels] + 0.01 * rng.normal(size=(53, 16))
    features[50] = np.eye(16)[9]  # A stranger in cluster 2.
    snapshot = snapshot_of(tmp_path, labels, features * rng.uniform(1, 9, (53, 1)))
    kinds = snapshot.typical, snapshot.largest, snapshot.doubtful, snapshot.outliers
    shown = [(group.label, group.size, len(group.pictures)) for (group,) in kinds]
    assert shown == [(0, 5, 5), (1, 40, 12), (2, 5, 5), (-1, 3, 3)]
    assert snapshot.doubtful[0].pictures[-1].name == "50"
    assert snapshot.doubtful[0].cohesion == pytest.approx(6 / 10, abs=0.02)
    assert snapshot.maps is None


def test_the_maps_show_what_each_set_of_features_holds(tmp_path):
    identities = np.repeat([-1, 3, 5, 8, 9], 8)
    noise = np.random.default_rng(0).normal(size=(40, 16))
    parted = np.eye(16)[identities] + 0.05 * noise
    maps = snapshot_of(tmp_path, np.full(40, -1), noise, parted, identities).maps
    codes = np.array(maps.identities)

    def beside_their_own(points):
        return np.mean(codes[cdist(points, points).argsort()[:, 1]] == codes)

    assert len(codes) == 32
    assert beside_their_own(maps.before) < 0.5 < 0.9 < beside_their_own(maps.after)


def test_a_collapsed_model_still_gives_a_snapshot(tmp_path):
    snapshot = snapshot_of(tmp_path, np.zeros(12, int), np.ones((12, 4)), None, np.arange(12) // 4)
    assert [group.size for group in snapshot.largest] == [12]
    assert np.isfinite(snapshot.maps.before).all()


def test_another_version_is_left_out_aloud(tmp_path, capsys):
    snapshot_of(tmp_path, np.zeros(4, int), np.eye(4))
    path = tmp_path / FILE
    path.write_text(path.read_text().replace('"format":1', '"format":2'))
    assert load_snapshot(tmp_path) is None
    assert "another version" in capsys.readouterr().err
