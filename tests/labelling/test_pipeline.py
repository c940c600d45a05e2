import numpy as np
import pytest
import torch
from support.labelling import ON_CPU, blobs, settings, sightings

from dist_reid import calibrate, cluster, load_config
from dist_reid.algorithms.clustering import silhouette
from dist_reid.algorithms.clustering.outliers import without_strangers
from dist_reid.algorithms.clustering.scores import b_cubed
from dist_reid.algorithms.same_object import SameObjectScale
from dist_reid.labelling.cameras import standardize_by_camera
from dist_reid.labelling.known import Known
from dist_reid.labelling.pipeline import assign_labels


def test_labels_are_calibrate_then_cluster():
    features, _ = blobs()
    found = assign_labels(features, Known(), settings("calibration.layers=2"), ON_CPU)
    calibrated = calibrate(features, k=4, temperature=0.5, residual=1, layers=2)
    assert np.array_equal(found.labels, cluster(calibrated, eps=0.35, k1=10, k2=3))
    assert found.labels.max() > 5
    torch.testing.assert_close(found.memory_init_features, calibrated)


def test_standardised_features_cluster_but_never_start_the_memory():
    features, cameras = blobs()
    config = settings("clustering.standardize=true")
    found = assign_labels(features, Known(cameras), config, ON_CPU)
    standardized = standardize_by_camera(features, torch.from_numpy(cameras))
    calibrated = calibrate(standardized, k=4, temperature=0.5, residual=1)
    assert np.array_equal(found.labels, cluster(calibrated, eps=0.35, k1=10, k2=3))
    assert torch.equal(found.memory_init_features, features)


@pytest.mark.parametrize("setting", ["camera_aware=true", "camera_penalty=2"])
def test_cameras_can_be_withheld(setting):
    features, cameras = blobs()
    aware = [f"clustering.{setting}"]
    plain = assign_labels(features, Known(), settings(), ON_CPU)
    told = assign_labels(features, Known(cameras), settings(*aware), ON_CPU)
    untold = assign_labels(
        features, Known(cameras), settings(*aware, "data.use_cameras=no"), ON_CPU
    )
    assert np.array_equal(untold.labels, plain.labels)
    assert not np.array_equal(told.labels, plain.labels)


def test_tracks_cluster_as_their_means_where_frames_would_cluster_as_tracks():
    means, _ = blobs()
    tracks = np.repeat(np.arange(len(means)), 12)
    frames = means[tracks] + 1e-3 * torch.randn(len(tracks), 32, generator=torch.manual_seed(0))
    frames = torch.nn.functional.normalize(frames)
    expected = assign_labels(means, Known(), settings(), ON_CPU).labels[tracks]
    found = assign_labels(frames, Known(tracks=tracks), settings(), ON_CPU).labels
    assert np.array_equal(found[expected >= 0], expected[expected >= 0])
    # A long track that joined no other is a cluster of its own.
    assert len(set(found[expected < 0]) - {-1}) == len(set(tracks[expected < 0])) > 0
    ignored = assign_labels(
        frames, Known(tracks=tracks), settings("clustering.use_tracks=no"), ON_CPU
    )
    assert all(len(set(tracks[ignored.labels == label])) == 1 for label in range(len(means)))


def test_images_outside_any_track_stay_apart():
    features, _ = blobs()
    found = assign_labels(features, Known(tracks=np.full(len(features), -1)), settings(), ON_CPU)
    expected = assign_labels(features, Known(), settings(), ON_CPU)
    assert np.array_equal(found.labels, expected.labels)


def labelled(objects, cameras=None, **options):
    rows = torch.from_numpy(sightings(objects))
    return assign_labels(rows, Known(cameras), load_config(), ON_CPU, **options)


@pytest.mark.parametrize("scale", [None, SameObjectScale(0.55, 25)])
@pytest.mark.parametrize(("objects", "images"), [(60, 2), (40, 4), (15, 20), (3, 10)])
def test_the_default_fits_itself_to_the_number_of_images_an_object(objects, images, scale):
    truth = np.arange(objects * images) // images
    assert b_cubed(labelled(truth, scale=scale).labels, truth) > 0.95


def test_a_scale_leaves_strangers_alone():
    assert labelled(np.arange(25)).labels.max() >= 0
    assert labelled(np.arange(25), scale=SameObjectScale(0.55, 25)).labels.max() == -1


def test_cameras_are_dropped_where_each_holds_one_object():
    truth = np.arange(300) // 50
    found = labelled(truth, cameras=truth)
    assert not found.neighborhood.cameras and b_cubed(found.labels, truth) > 0.95


def test_a_large_set_chooses_on_a_sample_that_keeps_mates_together(monkeypatch):
    monkeypatch.setattr(silhouette, "_MOST_ROWS", 512)
    truth = np.arange(1600) // 4
    assert len(silhouette.Sample.of(torch.from_numpy(sightings(truth))).rows) <= 512
    assert b_cubed(labelled(truth).labels, truth) > 0.95


@pytest.mark.parametrize("truth", [[0, 0], [0, 1], [0, 0, 1], [0] * 9, [0, 1, 2, 2, 3, 4, 4, 4]])
def test_a_scale_settles_a_handful_of_images(truth):
    assert b_cubed(labelled(truth, scale=SameObjectScale(0.55, 25)).labels, np.array(truth)) == 1


def test_the_floor_rises_with_the_rows_and_with_the_share_of_strangers():
    scale, sizes = SameObjectScale(0.6, 100, 0.1), np.array([2, 17])
    mated, lone = np.full(9, 0.9), np.full(9, 0.2)
    usual = silhouette.CohesionFloor.of(scale, 100, mated)(sizes)
    assert usual == pytest.approx([0.1 + 0.5 * 0.58, 0.1 + 0.5 * 0.22])
    assert silhouette.CohesionFloor.of(scale, 100, lone)(sizes) == pytest.approx(usual + 0.18)
    many, more = (silhouette.CohesionFloor.of(scale, n, mated)(sizes) for n in (2000, 10**6))
    assert (many > usual + 0.1).all() and (many == more).all()


def test_a_stranger_leaves_a_tight_cluster_and_a_pair_of_strangers_dissolves():
    rows = np.eye(4, dtype=np.float32)[[0, 0, 0, 1, 2, 3]]
    floor = silhouette.CohesionFloor(SameObjectScale(0.5, 25), 0)
    labels = without_strangers(np.array([1, 1, 1, 1, 0, 0]), rows, floor)
    assert labels.tolist() == [0, 0, 0, -1, -1, -1]
