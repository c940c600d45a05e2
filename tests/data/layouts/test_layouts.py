import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.image_trees import counts, real_set, write_images

from dist_reid.config import DataConfig
from dist_reid.data.layouts import list_images, load_dataset, load_labelled
from dist_reid.errors import UserError

PATTERN = r"(?P<identity>\w+)/c(?P<camera>\d)_"


def load(path, **settings):
    return load_dataset(DataConfig(path=str(path), **settings))


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    """Six identities, with two shots by each of two cameras, and a loose image."""
    paths = [f"{name}/c{c}_{shot}.png" for name in "abcdef" for c in (1, 2) for shot in (1, 2)]
    return write_images(tmp_path_factory.mktemp("people"), [*paths, "loose.png"])


def test_a_plain_tree_has_no_labels(people):
    data = load(people)
    assert (data.layout, data.presplit, counts(data)) == ("tree", False, (25, 0, 0))
    assert data.train.identities is data.train.cameras is data.train.tracks is None


def test_images_of_no_camera_share_an_extra_one(people):
    train = load(people, folders="camera").train
    assert train.cameras.tolist() == [*sorted(list(range(6)) * 4), 6]
    assert train.identities is None


@given(seed=st.integers(0, 2**40))
def test_identities_are_halved_and_unlabelled_images_train(people, seed):
    data = load(people, folders="identity", split_seed=seed)
    assert counts(data) == (13, 12, 12)
    assert data.query.paths == data.gallery.paths
    assert set(data.train.identities).isdisjoint(data.gallery.identities)
    assert data.train.identities[data.train.paths.index("loose.png")] == -1


def test_the_seed_chooses_the_half(people):
    halves = [load(people, folders="identity", split_seed=s).query.paths for s in (0, 0, 1)]
    assert halves[0] == halves[1] != halves[2]


def test_with_cameras_each_identity_queries_once_from_each(people):
    data = load(people, pattern=PATTERN)
    assert counts(data) == (13, 6, 12)
    assert all(path.endswith("_1.png") for path in data.query.paths)
    together = load(people, folders="identity", pattern=r"c(?P<camera>\d)_")
    assert together.query.paths == data.query.paths


def test_validation_identities_leave_training_and_replace_the_test_split(people):
    first, second, third = sorted(set(load(people, pattern=PATTERN).train.identities) - {-1})
    data = load(people, pattern=PATTERN, validation_identities="1:2", test_identities="0:1")
    assert set(data.train.identities) == {-1, first, third}
    assert (data.query.identities.tolist(), len(data.gallery)) == ([second] * 2, 4)
    data = load(people, pattern=PATTERN, train_identities="0:1", validation_identities="2:9")
    assert (set(data.train.identities), set(data.gallery.identities)) == ({-1, first}, {third})


@pytest.mark.parametrize("wrapper", ["", "download/set/"])
@pytest.mark.parametrize(
    ("folders", "train", "query", "gallery"),
    [
        ("train val", "train", "val", "val"),
        ("Train valid TEST", "Train", "TEST", "TEST"),
        ("train query gallery", "train", "query", "gallery"),
        ("train query test", "train", "query", "test"),
        ("train test extra", "train", "test", "test"),
        ("query gallery", "", "query", "gallery"),
        ("train", "train", "", ""),
    ],
)
def test_top_folders_are_splits(tmp_path, wrapper, folders, train, query, gallery):
    paths = [f"{wrapper}{top}/{name}/1.png" for top in folders.split() for name in "ab"]
    data = load(write_images(tmp_path, paths), folders="identity")
    assert data.presplit
    for split, tops in ((data.train, train), (data.query, query), (data.gallery, gallery)):
        assert {path.split("/")[-3] for path in split.paths} == set(tops.split())
    accounted = data.train.paths + data.query.paths + data.gallery.paths
    assert {*accounted, *dict(data.skipped)} == set(paths)


def test_an_identity_may_be_called_val(tmp_path):
    write_images(tmp_path, ["Val/1.png", "Kim/1.png", "Lee/1.png", "Sam/1.png"])
    data = load(tmp_path, folders="identity")
    assert (data.presplit, counts(data)) == (False, (2, 2, 2))


def test_images_directly_in_a_split_folder_are_unlabelled(tmp_path):
    write_images(tmp_path, ["train/1.png", "query/a/1.png", "query/2.png", "gallery/a/1.png"])
    data = load(write_images(tmp_path, ["gallery/3.png"]), folders="identity")
    assert data.train.identities.tolist() == [-1]
    assert (data.query.identities.tolist(), data.gallery.identities.tolist()) == ([0], [-1, 0])
    assert [entry.path for entry in data.skipped] == ["query/2.png"]


def test_equal_track_names_in_two_cameras_are_two_tracks(tmp_path):
    write_images(tmp_path, ["a/t1_0.png", "a/t1_1.png", "a/x.png", "b/t1_0.png"])
    train = load(tmp_path, folders="camera", pattern=r"t(?P<track>\d+)_").train
    assert train.tracks.tolist() == [0, 0, -1, 1]


def test_load_labelled_gives_both_halves(people):
    assert len(load_labelled(DataConfig(path=str(people), folders="identity"))) == 24
    with pytest.raises(UserError, match=r"data\.folders=identity"):
        load_labelled(DataConfig(path=str(people)))


def test_list_images_of_a_tree_and_of_one_file(people):
    images = list_images(DataConfig(path=str(people), pattern=PATTERN))
    assert images.cameras.tolist() == [0, 0, 1, 1] * 6 + [2]
    one = list_images(DataConfig(path=str(people / "a" / "c1_1.png")))
    assert (one.paths, one.files()) == (("c1_1.png",), images.files()[:1])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"pattern": "("}, "not a regular expression"),
        ({"pattern": r"(?P<id>\d)"}, "groups named"),
        ({"pattern": r"(?P<camera>zebra)"}, "matches no image"),
        ({"pattern": PATTERN, "folders": "identity"}, "Use one"),
        ({"pattern": PATTERN, "train_identities": "3:5"}, "none of the split's 3"),
        ({"validation_identities": "0:5"}, "none of the split's 0"),
    ],
)
def test_bad_settings(people, settings, message):
    with pytest.raises(UserError, match=message):
        load(people, **settings)


def test_bad_paths(tmp_path, people):
    cases = {
        tmp_path: "no images",
        tmp_path / "x": "does not exist",
        people / "loose.png": "folder",
    }
    for path, message in cases.items():
        with pytest.raises(UserError, match=message):
            load(path)


def test_the_lions(reid_data):
    assert counts(load(real_set(reid_data, "lions"))) == (740, 0, 0)
    assert counts(load(real_set(reid_data, "lions"), folders="identity")) == (594, 146, 146)


@pytest.mark.parametrize(("share", "tested"), [(0, 0), (0.01, 1), (1 / 3, 2), (0.99, 5)])
def test_the_share_that_is_held_out(people, share, tested):
    assert len(load(people, folders="identity", held_out=share).gallery) == 4 * tested


def test_splits_may_lie_within_the_identities(tmp_path):
    write_images(
        tmp_path, [f"{name}/{split}/1.png" for name in "ab" for split in ("train", "test")]
    )
    data = load(tmp_path, folders="identity")
    assert data.train.text("identity") == data.query.text("identity") == ["a", "b"]
