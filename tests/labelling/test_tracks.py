import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dist_reid.labelling.known import Answer, Known
from dist_reid.labelling.tracks import rows_and_constraints

WIDTH = 256


def footage(*tracks, shared=0.0, drift=0.0, noise=1.0):
    """Each track lists the object in each of its frames. `shared` weighs what all images show."""
    rng = np.random.default_rng(0)
    objects, scene = rng.normal(size=(50, WIDTH)), rng.normal(size=WIDTH)
    parts = []
    for track in tracks:
        poses = rng.normal(size=(len(track) + 2, WIDTH))
        poses = (poses[:-2] + poses[1:-1] + poses[2:]) / 3**0.5  # alike in nearby frames
        jitter = noise * rng.normal(size=poses.shape)
        parts.append(objects[track] + shared * scene + drift * poses + jitter)
    rows = np.concatenate(parts).astype(np.float32)
    numbers = np.repeat(np.arange(len(tracks)), [len(track) for track in tracks])
    frames = np.concatenate([np.arange(len(track)) for track in tracks])
    return rows / np.linalg.norm(rows, axis=1, keepdims=True), numbers, frames


def pieces(features, tracks, frames, **more):
    return rows_and_constraints(features, Known(None, tracks, frames, **more))[0]


def assert_same_groups(found, expected):
    expected = np.asarray(expected)
    np.testing.assert_array_equal(found[:, None] == found, expected[:, None] == expected)


BYSTANDERS = [[number] * 30 for number in range(40, 46)]


@pytest.mark.parametrize("shared", [0, 2], ids=["trained", "untrained"])
@given(lengths=st.lists(st.integers(5, 12), min_size=1, max_size=4), seed=st.integers(0, 99))
def test_a_track_is_cut_at_each_swap_and_nowhere_else(shared, lengths, seed):
    swapped = np.repeat(np.arange(len(lengths)), lengths).tolist()
    features, tracks, frames = footage(swapped, *BYSTANDERS, shared=shared, drift=0.7)
    order = np.random.default_rng(seed).permutation(len(features))
    found = pieces(features[order], tracks[order], frames[order])
    assert_same_groups(found, np.concatenate([swapped, *BYSTANDERS])[order])


def test_a_swap_is_found_near_an_end_and_where_the_first_object_returns():
    tracks = [0] * 20 + [1] * 2, [2] * 10 + [3] * 6 + [2] * 10
    found = pieces(*footage(*tracks, *BYSTANDERS))
    assert_same_groups(found[:48], np.repeat(range(5), [20, 2, 10, 6, 10]))


@pytest.mark.parametrize("shared", [0, 2])
def test_a_lone_track_that_changes_pose_stays_whole(shared):
    assert not pieces(*footage([0] * 200, shared=shared, drift=1, noise=0.3)).any()


def test_features_that_are_mostly_noise_cut_few_tracks():
    assert pieces(*footage(*[[n] * 10 for n in range(40)], noise=6)).max() + 1 <= 42


def test_tracks_of_one_image_and_images_without_a_track_stay_apart():
    features, _, frames = footage([0], [0], [0], [0])
    assert len(set(pieces(features, np.array([0, 1, -1, -1]), frames))) == 4


def test_tracks_are_apart_only_where_they_share_a_frame():
    features, tracks, _ = footage([0, 0], [0, 0], [0, 0])
    known = Known(None, tracks, np.array([0, 1, 1, 2, 3, -1]))
    apart = rows_and_constraints(features, known)[1].apart.toarray()
    assert (np.triu(apart @ apart.T, 1) > 0).tolist() == [[0, 1, 0], [0, 0, 0], [0, 0, 0]]


def test_an_answer_cuts_a_track_that_looks_whole():
    features, tracks, frames = footage([0] * 4 + [1] * 4, shared=2, noise=0.3)
    assert not pieces(features, tracks, frames).any()
    found = pieces(features, tracks, frames, answers=(Answer(0, 7, False),))
    assert_same_groups(found, [0] * 4 + [1] * 4)
