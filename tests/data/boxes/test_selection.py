from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.footage import write_video

from dist_reid.data.boxes.formats import BOXES, Box
from dist_reid.data.boxes.recordings import find_recordings
from dist_reid.data.boxes.selection import Rules, select_boxes
from dist_reid.errors import UserError


@pytest.fixture(scope="module")
def select(tmp_path_factory):
    """On 160 x 96 pixels, at 25 frames a second."""
    (recording,) = find_recordings(write_video(tmp_path_factory.mktemp("video") / "a.mp4", 3))

    def select(boxes, **rules):
        boxes = np.array([box._replace(position=max(box.frame, 0)) for box in boxes], BOXES)
        return select_boxes(recording, boxes, Rules(**rules))

    return select


def test_each_dropped_box_is_counted_once_under_its_reason(select):
    kept, dropped = select(
        [
            Box((-5, 40, 25, 110), track="clipped"),
            Box((50, 20, 90, 90), track="in front"),
            Box((55, 15, 95, 80)),
            Box((100, 0, 130, 40), track="behind a doubtful box"),
            Box((100, 0, 130, 60), confidence=0.1),
            Box((150, 0, 190, 60)),
            Box((30, 0, 40, 30)),
            Box((90, 90, 20, 20)),
        ]
    )
    assert kept["track"].tolist() == ["clipped", "in front", "behind a doubtful box"]
    assert kept["corners"][0].tolist() == [0, 40, 25, 96]
    assert {reason.split(" (")[0]: count for reason, count in dropped.items()} == {
        "mostly hidden": 1,
        "unsure": 1,
        "mostly outside the frame": 1,
        "tiny": 2,
    }


def test_a_walker_keeps_five_crops_a_second_and_a_parked_car_few(select):
    walker = [Box((t, 0, t + 20, 40), frame=t, track="walker") for t in range(100)]
    parked = [Box((0, 50, 60, 90), frame=t, track="parked") for t in range(100)]
    brief = [Box((130, 50, 160, 90), frame=t, track="brief") for t in (6, 7)]
    kept, _ = select(walker + parked + brief)
    frames = {name: kept["frame"][kept["track"] == name].tolist() for name in set(kept["track"])}
    assert frames == {"walker": list(range(0, 100, 5)), "parked": [0, 50], "brief": [6]}
    assert len(select(walker + parked + brief, every=1)[0]) == 202


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(1, 40)), min_size=1, max_size=4))
def test_thinning_keeps_every_track_and_which_were_seen_together(select, spans):
    boxes = [
        Box((t, 24 * row, t + 20, 24 * row + 20), frame=t, track=str(row))
        for row, (start, length) in enumerate(spans)
        for t in range(start, start + length)
    ]
    kept, dropped = select(boxes)
    assert len(kept) + dropped.total() == len(boxes) and len(set(kept["track"])) == len(spans)
    for (a, one), (b, other) in combinations(enumerate(spans), 2):
        if min(sum(one), sum(other)) - max(one[0], other[0]) >= 10:
            assert np.intersect1d(*(kept["frame"][kept["track"] == str(n)] for n in (a, b))).size


@pytest.mark.parametrize(
    ("boxes", "message"),
    [
        ([Box((400, 300, 500, 600), frame=t) for t in range(9)], "160 x 96"),
        ([Box((0, 0, 0.5, 0.5), relative=True, frame_size=(96, 160))], "turned copy"),
        ([Box((x, 0, x + 30, 50), frame=2, track="4") for x in (0, 90)], "4 has two boxes"),
    ],
)
def test_boxes_that_cannot_be_right_are_refused(select, boxes, message):
    with pytest.raises(UserError, match=message):
        select(boxes)
