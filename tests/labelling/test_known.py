from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.labelling import blobs, settings, sightings

from dist_reid import UserError, cluster, pseudo_label
from dist_reid.algorithms.clustering.scores import b_cubed, partition
from dist_reid.labelling.known import Answer, Known

PLAIN = settings("calibration.layers=0")
OBJECTS = np.arange(96) // 8


def parts(rows, **known):
    return partition(pseudo_label(rows, config=PLAIN, **known))[0]


def test_with_nothing_known_the_labels_are_dbscans():
    features, _ = blobs()
    labels = pseudo_label(features, config=PLAIN)
    assert torch.equal(labels, cluster(features, eps=0.35, k1=10, k2=3))


@given(seed=st.integers(0, 999), spread=st.floats(0.3, 3), count=st.integers(1, 150))
def test_consistent_names_answers_and_frames_are_all_respected(seed, spread, count):
    """They are true of another partition than the one that the features show."""
    rng = np.random.default_rng(seed)
    truth = np.where(rng.random(96) < 0.3, rng.permutation(OBJECTS), OBJECTS)
    answers = [(a, b, truth[a] == truth[b]) for a, b in rng.integers(96, size=(count, 2))]
    names = np.where(rng.random(96) < 0.2, truth, -1)
    frames = np.array([(truth[:row] == truth[row]).sum() for row in range(96)])
    frames[rng.random(96) < 0.7] = -1
    found = parts(
        sightings(OBJECTS, spread, seed), answers=answers, identities=names, frames=frames
    )
    assert all((found[a] == found[b]) == same for a, b, same in answers)
    for a, b in combinations(range(96), 2):
        if min(names[a], names[b]) >= 0:
            assert (found[a] == found[b]) == (names[a] == names[b])
        assert not (frames[a] == frames[b] >= 0 and found[a] == found[b])


def test_one_no_parts_two_lookalikes_with_all_their_images():
    rows = sightings(OBJECTS // 2, 0) + 0.4 * sightings(OBJECTS + 50, 0.3)
    merging = settings("calibration.layers=0", "clustering.k1=16", "clustering.eps=0.6")
    before, after = (pseudo_label(rows, answers=x, config=merging) for x in ([], [(0, 8, False)]))
    assert len(set(before[:16])) == 1
    assert b_cubed(after[:16], OBJECTS[:16]) == 1 == b_cubed(after[16:], before[16:])


def test_one_yes_joins_two_clusters():
    found = parts(sightings(OBJECTS, 0.3), answers=[(0, 8, "yes")])
    assert b_cubed(found, OBJECTS.clip(1)) == 1


def test_names_outrank_answers_and_answers_outrank_tracks(capsys):
    rows, names = sightings(OBJECTS, 0.3), ["Ada", "Bo", *[""] * 94]
    found = parts(rows, identities=names, answers=[(20, 21, True), (0, 1, True)])
    assert found[0] != found[1] and "line 2." in capsys.readouterr().err
    tracks = np.where(np.isin(np.arange(96), [0, 1, 8, 9]), 7, -1)
    assert parts(rows, tracks=tracks)[0] == parts(rows, tracks=tracks)[8]
    found = parts(rows, tracks=tracks, answers=[(0, 8, False)])
    assert found[0] == found[1] != found[8] == found[9]


def test_of_contradictory_answers_a_yes_is_set_aside():
    answers = Answer(0, 1, True, 2), Answer(1, 2, True, 3), Answer(0, 2, False, 4)
    pairs = Known(answers=answers).pairs
    assert [answer.line for answer in pairs.contradictions] == [3]
    assert (pairs.same(0, 1), pairs.same(1, 2), pairs.same(0, 3)) == (True, False, None)


def test_tracks_and_frames_count_within_their_camera():
    rows, cameras = sightings(OBJECTS, 0.3), np.array(["door", "yard"])[OBJECTS % 2]
    found = parts(rows, cameras=cameras, tracks=OBJECTS // 2, frames=np.arange(96) % 8)
    assert b_cubed(found, OBJECTS) == 1


@pytest.mark.parametrize(
    ("known", "message"),
    [
        ({"cameras": [0]}, "one label for each"),
        ({"answers": [(0, 96, True)]}, "about row 96"),
        ({"answers": [(0, 1, "perhaps")]}, "True or False"),
    ],
)
def test_mistakes_are_named(known, message):
    with pytest.raises(UserError, match=message):
        pseudo_label(sightings(OBJECTS), **known)
