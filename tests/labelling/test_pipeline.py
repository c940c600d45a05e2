import numpy as np
import pytest
import torch
from support.labelling import ALONE, blobs, settings

from dist_reid import calibrate, cluster
from dist_reid.labelling.cameras import standardize_by_camera
from dist_reid.labelling.pipeline import assign_labels


def test_labels_are_calibrate_then_cluster():
    features, _ = blobs()
    found = assign_labels(features, None, None, settings("calibration.layers=2"), ALONE)
    calibrated = calibrate(features, k=4, temperature=0.5, residual=1, layers=2)
    assert np.array_equal(found.labels, cluster(calibrated, eps=0.35, k1=10, k2=3))
    assert found.labels.max() > 5
    torch.testing.assert_close(found.memory_init_features, calibrated)


def test_standardised_features_cluster_but_never_start_the_memory():
    features, cameras = blobs()
    config = settings("clustering.standardize=true")
    found = assign_labels(features, cameras, None, config, ALONE)
    standardized = standardize_by_camera(features, torch.from_numpy(cameras))
    calibrated = calibrate(standardized, k=4, temperature=0.5, residual=1)
    assert np.array_equal(found.labels, cluster(calibrated, eps=0.35, k1=10, k2=3))
    assert torch.equal(found.memory_init_features, features)


@pytest.mark.parametrize("setting", ["camera_aware=true", "camera_penalty=2"])
def test_cameras_can_be_withheld(setting):
    features, cameras = blobs()
    aware = [f"clustering.{setting}"]
    plain = assign_labels(features, None, None, settings(), ALONE)
    told = assign_labels(features, cameras, None, settings(*aware), ALONE)
    untold = assign_labels(features, cameras, None, settings(*aware, "data.use_cameras=no"), ALONE)
    assert np.array_equal(untold.labels, plain.labels)
    assert not np.array_equal(told.labels, plain.labels)


def test_tracks_cluster_as_their_means_where_frames_would_cluster_as_tracks():
    means, _ = blobs()
    tracks = np.repeat(np.arange(len(means)), 12)
    frames = means[tracks] + 1e-3 * torch.randn(len(tracks), 32, generator=torch.manual_seed(0))
    frames = torch.nn.functional.normalize(frames)
    expected = assign_labels(means, None, None, settings(), ALONE).labels[tracks]
    found = assign_labels(frames, None, tracks, settings(), ALONE).labels
    assert np.array_equal(found[expected >= 0], expected[expected >= 0])
    # A long track that joined no other is a cluster of its own.
    assert len(set(found[expected < 0]) - {-1}) == len(set(tracks[expected < 0])) > 0
    ignored = assign_labels(frames, None, tracks, settings("clustering.use_tracks=no"), ALONE)
    assert all(len(set(tracks[ignored.labels == label])) == 1 for label in range(len(means)))


def test_images_outside_any_track_stay_apart():
    features, _ = blobs()
    found = assign_labels(features, None, np.full(len(features), -1), settings(), ALONE)
    expected = assign_labels(features, None, None, settings(), ALONE)
    assert np.array_equal(found.labels, expected.labels)
