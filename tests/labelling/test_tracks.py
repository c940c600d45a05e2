import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

from dist_reid import load_config, pseudo_label
from dist_reid.algorithms.clustering.constrained import Constraints, constrain
from dist_reid.data.layouts.listing import Listing
from dist_reid.labelling.known import Answer, Known
from dist_reid.labelling.tracks import rows_and_constraints, strangers_limit
from dist_reid.recipes import override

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


def test_frames_given_as_text_follow_their_numbers(tmp_path):
    features, tracks, frames = footage([0] * 15 + [1] * 15, *BYSTANDERS)
    columns = {"track": list(map(str, tracks)), "frame": list(map(str, frames))}
    images = Listing("", tmp_path, [f"{n}.jpg" for n in range(len(frames))], columns).images()
    np.testing.assert_array_equal(images.frames, frames)
    labels = pseudo_label(features, tracks=tracks, frames=columns["frame"])
    assert_same_groups(labels[:30], [0] * 15 + [1] * 15)


def test_the_strangers_limit_comes_from_shared_frames_alone():
    angles = np.ravel([(0, np.arccos(cosine)) for cosine in np.linspace(0, 0.5, 101)])
    rows, row_of = np.stack([np.cos(angles), np.sin(angles)], axis=1), np.arange(202)
    assert strangers_limit(rows, row_of, row_of // 2) == pytest.approx(0.475)
    for frames in None, row_of, np.where(row_of < 10, row_of // 2, -1):
        assert strangers_limit(rows, row_of, frames) == -np.inf


@pytest.mark.parametrize(
    ("least", "expected"), [(-np.inf, "aaaab"), (0.5, "aabbc"), (0.999, "abcde")]
)
def test_a_cluster_is_joined_only_above_the_least_cosine(least, expected):
    angles = np.array([0, 0.2, 1.4, 1.6, 0.1], np.float32)
    rows, nothing = np.stack([np.cos(angles), np.sin(angles)], axis=1), csr_array((5, 1), dtype=int)
    lists, known = np.tile(np.arange(5), (5, 1)), Constraints(np.full(5, -1), nothing)
    found = constrain(np.array([0, 0, 0, 0, -1]), rows, lists, known, least)
    assert_same_groups(found, list(expected))


def test_cameras_are_joined_by_the_objects_that_they_share():
    objects = np.array([*range(24), *range(12, 36)])
    features, tracks, frames = footage(*[[number] * 8 for number in objects])
    labels = pseudo_label(features, cameras=tracks // 24, tracks=tracks, frames=frames)[::8]
    assert (labels[12:24] == labels[24:36]).all()


def test_a_cluster_keeps_no_tracks_that_are_less_alike_than_known_strangers():
    objects = np.array([*range(12), *range(6, 18)])
    features, tracks, frames = footage(*[[number] * 8 for number in objects])
    cameras = tracks // 12
    scenes = np.random.default_rng(1).normal(size=(2, WIDTH)) / WIDTH**0.5
    features += 0.5 * scenes[cameras]
    wide = {"eps": 0.95, "k1": 20, "use_cameras": False}
    config = override(load_config(), {"clustering": wide, "calibration": {"layers": 0}})
    given = {"cameras": cameras, "tracks": tracks, "config": config}
    assert not pseudo_label(features, **given).any()
    assert_same_groups(pseudo_label(features, frames=frames, **given)[::8], objects)
