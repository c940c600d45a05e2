from pathlib import Path

import pytest

from dist_reid.config import DataConfig
from dist_reid.data.layouts.labels import tidied
from dist_reid.data.layouts.listing import Listing
from dist_reid.data.layouts.trees import label_paths

PATTERN = r"(?=.*t(?P<track>\d+))(?=.*f(?P<frame>\d+))"


def images_at(paths, **settings):
    return Listing("tree", Path(), paths, label_paths(paths, DataConfig(**settings))).images()


def groups(codes):
    return [codes.tolist().index(code) for code in codes]


@pytest.mark.parametrize(
    "form",
    [
        "day{day}/t{track}_f{frame}.jpg",
        "day{day}/t{track:03}/f{frame}.jpg",
        "day{day}_t{track}/f{frame}.jpg",
        "day{day}/f{frame}/t{track}.jpg",
        "{split}/day{day}/t{track}_f{frame}.jpg",
    ],
)
def test_tracks_and_frames_belong_to_their_recording(form):
    rows = [(day, track, frame) for day in (1, 2) for track in (1, 12) for frame in range(4)]
    paths = [
        form.format(day=day, track=track, frame=frame, split="gallery" if frame else "query")
        for day, track, frame in rows
    ]
    images = images_at(paths, pattern=PATTERN)
    assert groups(images.tracks) == [0] * 4 + [4] * 4 + [8] * 4 + [12] * 4
    assert groups(images.frames) == [0, 1, 2, 3] * 2 + [8, 9, 10, 11] * 2


def test_a_named_recording_outranks_the_folders():
    paths = ["a/r1_t1_f1.jpg", "b/r1_t1_f2.jpg", "b/r2_t1_f2.jpg", "b/r2_t2_f2.jpg", "x.jpg"]
    images = images_at(paths, pattern=r"r(?P<recording>\d)_t(?P<track>\d)_f(?P<frame>\d)")
    assert (images.tracks.tolist(), images.frames.tolist()) == ([0, 0, 1, 2, -1], [0, 1, 2, 2, -1])
    assert images.subset([4, 2]).text("recording") == ["", "2"]
    assert images.text("camera") is None


def test_unicode_forms_are_one_name_and_placeholders_none():
    paths = ["Zo\u00eb/1.jpg", "Zoe\u0308/2.jpg", "Unknown/3.jpg", "NA/4.jpg", "Nan/5.jpg"]
    images = images_at(paths, folders="identity")
    assert images.identities.tolist() == [1, 1, -1, -1, 0]
    assert images.text("identity") == ["Zo\u00eb", "Zo\u00eb", "", "", "Nan"]


def test_invisible_characters_make_no_new_label():
    assert tidied(["Ann\0", "\ufeffAnn", "A\u200bnn"]) == ["Ann"] * 3
