import numpy as np
import pytest
from support.image_trees import counts, real_set, write_images

from dist_reid.config import DataConfig
from dist_reid.data.layouts import list_images, load_dataset
from dist_reid.errors import UserError

MARKET = ("bounding_box_train", "query", "bounding_box_test")
VERI = ("image_train", "image_query", "image_test")


def load(path, **settings):
    return load_dataset(DataConfig(path=str(path), **settings))


def write_set(root, folders=MARKET, form="{:04}_c{}s1_000100_01.jpg", cameras=(1, 2)):
    """Identities 1 to 4 to train on, and 5 to 7 to test on."""
    train, query, gallery = folders
    paths = [f"{train}/{form.format(i, c)}" for i in range(1, 5) for c in cameras]
    paths += [f"{query}/{form.format(i, cameras[0])}" for i in range(5, 8)]
    paths += [f"{gallery}/{form.format(i, c)}" for i in range(5, 8) for c in cameras]
    return write_images(root, paths)


@pytest.mark.parametrize(
    ("layout", "folder", "folders", "form", "cameras"),
    [
        ("market1501", "0009_c9", MARKET, "{:04}_c{}s1_004279_02.jpg.jpg", (1, 6)),
        ("dukemtmc", "duke", MARKET, "{:04}_c{}_f0046182.jpg", (2, 8)),
        ("cuhk03-np", "np/labeled", MARKET, "{:04}_c{}_1.png", (1, 2)),
        ("msmt17", "msmt", MARKET, "{:04}_c{}_0000.jpg", range(1, 16)),
        ("veri776", "veri", VERI, "{:04}_c{:03}_00085545_0.jpg", (2, 13)),
    ],
)
def test_sets_in_three_folders(tmp_path, layout, folder, folders, form, cameras):
    write_set(tmp_path / folder, folders, form, cameras)
    for path in (tmp_path, tmp_path / folder):
        data = load(path)
        assert (data.layout, data.presplit, data.train.root) == (layout, True, tmp_path / folder)
        assert counts(data) == (4 * len(cameras), 3, 3 * len(cameras))
        assert data.query.identities.tolist() == [4, 5, 6]
        train = data.train
        for path, identity, camera in zip(
            train.paths, train.identities, train.cameras, strict=True
        ):
            assert path.endswith(form.format(identity + 1, cameras[camera]))


def test_market_drops_junk_and_keeps_distractors_out_of_spans(tmp_path):
    extra = ["-1_c1s1_1.jpg", "0000_c1s1_1.jpg", "Thumbs.db", "stray.jpg"]
    write_images(write_set(tmp_path), [f"bounding_box_test/{name}" for name in extra])
    write_images(tmp_path, ["gt_bbox/0001_c1s1_1.jpg"])
    data = load(tmp_path)
    assert counts(data) == (8, 3, 7)
    assert len(data.skipped) == 4
    data = load(tmp_path, train_identities="1:3", test_identities="0:2")
    assert {path.split("/")[1][:4] for path in data.train.paths} == {"0002", "0003"}
    assert {path.split("/")[1][:4] for path in data.gallery.paths} == {"0005", "0006"}
    assert len(data.query) == 2


def test_cuhk03_with_both_kinds_of_boxes_gives_the_detected(tmp_path):
    for kind in ("detected", "labeled"):
        write_set(tmp_path / kind, form="{:04}_c{}_1.png")
    assert load(tmp_path).train.root.name == "detected"


def test_a_set_among_other_folders_is_not_read_as_a_tree(tmp_path):
    write_set(tmp_path / "market")
    write_images(tmp_path, ["other/1.png"])
    with pytest.raises(UserError, match="own folder"):
        load(tmp_path)


@pytest.mark.parametrize(
    "paths",
    [
        ["cam_a/x.jpg", "cam_b/y.jpg"],
        ["campus/door.png"],
        ["bounding_box_train/me.jpg"],
        ["cam_a/000_0.bmp", "cam_b/000_0.bmp", "cam_c/000_0.bmp"],
    ],
)
def test_familiar_folder_names_alone_make_no_layout(tmp_path, paths):
    data = load(write_images(tmp_path, paths))
    assert (data.layout, len(data.train)) == ("tree", len(paths))


@pytest.mark.parametrize(
    ("form", "shots", "queries"),
    [("cam_{1}/{0:03}_45.bmp", "ab", "b"), ("campus/{0:04}00{1}.png", "1234", "12")],
)
def test_two_camera_sets_query_with_one_camera(tmp_path, form, shots, queries):
    data = load(write_images(tmp_path, [form.format(i, s) for i in range(0, 21, 3) for s in shots]))
    assert not data.presplit
    assert counts(data) == (3 * len(shots), 4 * len(queries), 4 * len(queries))
    assert set(data.query.paths) <= {form.format(i, s) for i in range(21) for s in queries}
    assert set(data.query.identities) == set(data.gallery.identities)
    assert set(data.query.cameras).isdisjoint(data.gallery.cameras)


@pytest.mark.parametrize("folders", [("train", "test"), ("mask_train_v2", "mask_test_v2")])
def test_msmt17_lists(tmp_path, folders):
    for name, camera in (("train", 12), ("val", 2), ("query", 2), ("gallery", 12)):
        path = f"0000/0000_045_{camera:02}_0303morning_0006_2_ex.jpg"
        write_images(tmp_path / folders[name in ("query", "gallery")], [path])
        (tmp_path / f"list_{name}.txt").write_text(f"{path} 0\r\n\r\n")
    data = load(tmp_path, test_identities="0:1")
    assert counts(data) == (2, 1, 1)
    assert all(file.exists() for file in data.train.files() + data.query.files())
    assert (data.query.cameras[0], data.gallery.cameras[0]) == (0, 1)
    assert data.train.identities[0] != data.query.identities[0] == data.gallery.identities[0]
    (tmp_path / "list_val.txt").write_text("\nnonsense\n")
    with pytest.raises(UserError, match=r"list_val\.txt, line 2"):
        load(tmp_path)


def test_listing_a_set_or_one_of_its_folders_gives_cameras(tmp_path):
    write_set(tmp_path / "market")
    whole = list_images(DataConfig(path=str(tmp_path)))
    assert len(whole) == 17
    assert all(path.startswith("market/") for path in whole.paths)
    part = list_images(DataConfig(path=str(tmp_path / "market" / "bounding_box_test")))
    assert part.paths[0] == "0005_c1s1_000100_01.jpg"
    assert part.cameras.tolist() == whole.cameras[:6].tolist() == [0, 1] * 3


@pytest.mark.parametrize(
    ("folder", "layout", "images", "identities", "cameras"),
    [
        ("market1501", "market1501", (12936, 3368, 15913), 751, 6),
        ("msmt17_lists", "msmt17", (32621, 11659, 82161), 1041, 15),
        ("VIPeR", "viper", (632, 316, 316), 316, 2),
        ("cuhk01", "cuhk01", (1940, 972, 972), 485, 2),
    ],
)
def test_real_sets(reid_data, folder, layout, images, identities, cameras):
    data = load(real_set(reid_data, folder))
    assert (data.layout, counts(data)) == (layout, images)
    assert len(np.unique(data.train.identities)) == identities
    assert len(np.unique(data.train.cameras)) == cameras
    assert set(data.query.identities) <= set(data.gallery.identities) - set(data.train.identities)


def test_a_renamed_split_keeps_its_cameras_and_junk(tmp_path):
    write_set(tmp_path, ("bounding_box_train", "Query", "gallery"))
    data = load(write_images(tmp_path, ["gallery/-1_c1s1_000100_01.jpg"]))
    assert counts(data) == (8, 3, 6)
    assert data.gallery.text("camera") == ["1", "2"] * 3


def test_repacked_msmt17_counts_its_test_identities_afresh(tmp_path):
    paths = [f"{top}/0001_c{camera}_0000.jpg" for top in MARKET for camera in range(1, 16)]
    data = load(write_images(tmp_path, paths))
    assert set(data.train.identities).isdisjoint(data.query.identities)


def test_pictures_outside_a_layout_are_named(tmp_path, capsys):
    write_images(write_set(tmp_path), ["loose.jpg", "mine/1.jpg", "gt_bbox/1.jpg"])
    assert {path for path, _ in load(tmp_path).skipped} == {"loose.jpg", "mine/", "gt_bbox/"}
    assert "Left out 2 (mine/, loose.jpg)" in capsys.readouterr().err


def test_pictures_outside_msmt17s_lists_are_named(tmp_path):
    name = "0000/0000_045_12_0303morning_0006_2.jpg"
    write_images(tmp_path, [f"train/{name}", f"test/{name}", "test/0000/added.jpg"])
    for split in "train", "val", "query", "gallery":
        (tmp_path / f"list_{split}.txt").write_text(f"{name} 0" * (split != "val"))
    assert [path for path, _ in load(tmp_path).skipped] == ["test/0000/added.jpg"]
