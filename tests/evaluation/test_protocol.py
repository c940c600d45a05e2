import contextlib
import io
import json
import re
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support.image_trees import noise, real_set, write_images

from dist_reid.commands.inspect import inspect_data
from dist_reid.config import DataConfig
from dist_reid.data.layouts import load_dataset
from dist_reid.data.sets import ImageSet
from dist_reid.evaluation.protocol import Protocol, choose_protocol

TEST_FOLDERS = ["test", "Query", "bounding_box_test", "a/gallery", "train/probe", "multi-query"]
FOLDERS = ["", "train", "train_all", "val", "day1", "day1/cam2", *TEST_FOLDERS]
SPLITS = ["", "train", "val", "test", "query", "gallery"]


@st.composite
def collections(draw):
    """Rows of (folder, identity, camera, picture, suffix, split). Equal pictures are copies."""
    folders = draw(st.lists(st.sampled_from(FOLDERS), min_size=1, max_size=4))
    row = st.tuples(
        st.sampled_from(folders),
        st.sampled_from(["ann", "bob", "cy", "di", "ed", "unknown"]),
        st.integers(1, 2),
        st.integers(0, 40),
        st.sampled_from(["png"] * 6 + ["heic", "txt"]),
        st.sampled_from(draw(st.lists(st.sampled_from(SPLITS), min_size=1, max_size=3))),
    )
    return [(folders[0], "ann", 1, 0, "png", ""), *draw(st.lists(row, min_size=8, max_size=24))]


def write_collection(root, rows, as_manifest):
    """The data's path, and each file with the split that its manifest gives it."""
    files, lines = {}, ["file,individual,split"]
    for number, (folder, who, camera, picture, suffix, split) in enumerate(rows):
        path = f"{folder}/{who}/{number}_cam{camera}.{suffix}".lstrip("/")
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise(picture, (2, 2))).save(root / path, "PNG")
        files[path] = split if as_manifest else ""
        lines.append(f"{path},{who},{split}")
    if as_manifest:
        (root / "list.csv").write_text("\n".join(lines))
    return root / "list.csv" if as_manifest else root, files


@settings(max_examples=150)
@given(collections(), st.booleans(), st.booleans(), st.booleans())
def test_nothing_leaks_and_every_file_is_accounted_for(rows, as_manifest, labelled, cameras):
    with tempfile.TemporaryDirectory() as folder:
        path, files = write_collection(Path(folder), rows, as_manifest)
        data = DataConfig(
            path=str(path),
            folders="identity" if labelled else "ignore",
            pattern=r"_cam(?P<camera>\d)" if cameras else None,
        )
        dataset = load_dataset(data)
        protocol = choose_protocol(dataset)
        train, query, gallery = dataset.train, protocol.query, protocol.gallery
        scored = query.files() + ([] if protocol.closed_set else gallery.files())
        assert {file.read_bytes() for file in train.files()}.isdisjoint(
            file.read_bytes() for file in scored
        )
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            inspect_data(data, as_json=True)

    if not protocol.closed_set:
        assert set(train.text("identity") or ()).isdisjoint(query.text("identity") or ())
    test_folders = tuple(f"{name}/" for name in TEST_FOLDERS)
    assert not [p for p in train.paths if p.startswith(test_folders) and files[p] != "train"]
    assert all(files[path] in ("", "train") for path in train.paths)
    skipped = {entry["path"] for entry in json.loads(printed.getvalue())["skipped"]}
    used = {*train.paths, *query.paths, *gallery.paths}
    assert used | skipped == files.keys() and used.isdisjoint(skipped)


labels = st.lists(st.tuples(*[st.integers(0, 2)] * 3, st.integers(0, 4)), min_size=1, max_size=6)


@settings(max_examples=200)
@given(labels, labels)
def test_a_match_shares_the_identity_and_no_copy_track_or_camera(queries, gallery):
    def images(rows):
        identities, cameras, tracks, digests = np.array(rows).T
        paths = ("",) * len(rows)
        return ImageSet(Path(), paths, identities, cameras, tracks - 1, digests=np.uint64(digests))

    several = len({row[1] for row in queries + gallery}) > 1
    expected = {
        (q, g)
        for q, (who, camera, track, copy) in enumerate(queries)
        for g, other in enumerate(gallery)
        if who == other[0] and copy != other[3]
        if not (several and camera == other[1]) and not (track and track == other[2])
    }
    protocol = Protocol(images(queries), images(gallery))
    pairs = protocol.truth().pairs(slice(None))
    assert (
        set(zip(pairs.queries[~pairs.dropped], pairs.gallery[~pairs.dropped], strict=True))
        == expected
    )
    assert (protocol.why_unscorable() is None) == bool(expected)


def protocol_of(root, **settings):
    return choose_protocol(load_dataset(DataConfig(path=str(root), **settings)))


def test_a_few_trained_identities_leave_an_open_set(tmp_path):
    tops = {"train": "abc", "test": "cde"}
    paths = [f"{top}/{who}/{shot}.png" for top in tops for who in tops[top] for shot in "12"]
    protocol = protocol_of(write_images(tmp_path, paths), folders="identity")
    assert not protocol.closed_set and protocol.left_out == {"trained_identities": 2}
    assert protocol.gallery.text("identity") == list("ddee")


def test_unnamed_training_tracks_in_a_given_split_are_pointed_out(tmp_path):
    write_images(tmp_path, ["1.png", "2.png", "3.png"])
    rows = "path,identity,track,split\n1.png,,7,train\n2.png,a,7,test\n3.png,a,8,test"
    (tmp_path / "m.csv").write_text(rows)
    assert "1 test tracks have the numbers of" in protocol_of(tmp_path / "m.csv").describe()


@pytest.mark.parametrize(
    ("settings", "cause", "followed"),
    [
        ({}, "data.folders=identity", {"folders": "identity"}),
        ({"folders": "identity", "held_out": 0}, "data.held_out", {"folders": "identity"}),
        (
            {"folders": "identity", "pattern": "c(?P<camera>.)_"},
            "second camera.* identities and no cameras",
            {"pattern": "(?P<identity>.)/"},
        ),
        (
            {"folders": "identity", "pattern": "c(?P<track>.)_"},
            "second track.* identities and no tracks",
            {"pattern": "(?P<identity>.)/"},
        ),
    ],
)
def test_a_refusal_names_its_cause_and_its_advice_works(tmp_path, settings, cause, followed):
    write_images(tmp_path, [f"{who}/c{who}_{shot}.png" for who in "abcd" for shot in "12"])
    assert re.search(cause, protocol_of(tmp_path, **settings).why_unscorable())
    assert protocol_of(tmp_path, **followed).why_unscorable() is None


@pytest.mark.parametrize("name", ["market1501", "cuhk01", "VIPeR"])
def test_published_sets_keep_their_published_protocol(reid_data, name):
    data = load_dataset(DataConfig(path=str(real_set(reid_data, name))))
    protocol = choose_protocol(data)
    assert (protocol.query.paths, protocol.gallery.paths) == (data.query.paths, data.gallery.paths)
    pairs = protocol.truth().pairs(slice(None))
    same_camera = data.query.cameras[pairs.queries] == data.gallery.cameras[pairs.gallery]
    np.testing.assert_array_equal(pairs.dropped, same_camera)
