import csv

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.image_trees import counts, write_images

from dist_reid.config import DataConfig
from dist_reid.data.layouts import list_images, load_dataset
from dist_reid.data.layouts.first_release import load_as_first_release
from dist_reid.errors import UserError

CLEAN = """path,identity,camera,track,split
a/é.jpg,007,Entrée,t1,train
a/2.jpg,7,Hall,t1,train
a/3.jpg,,,,train
b/4.jpg,Nan,Hall,t2,query
b/5.jpg,Nan,Entrée,t3,gallery
"""


def write(folder, text, encoding="utf-8"):
    (folder / "m.csv").write_bytes(text.encode(encoding))
    return DataConfig(path=str(folder / "m.csv"))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN.replace("\n", "\r"), "utf-8"),
        (CLEAN.replace(",", ";"), "cp1252"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        ("sep=;\n" + CLEAN.replace(",", ";"), "utf-8"),
        ("Crops, spring\n\n" + CLEAN + ",,,,\n\n", "utf-8"),
        (CLEAN.replace(",", " , ").replace("\n", ",,\n"), "utf-8"),
        (CLEAN.replace("path,identity", '"Path","IDENTITY"').replace("train", "Train"), "utf-8"),
        (CLEAN.replace("a/", ".\\a\\"), "utf-8"),
        (CLEAN.replace("Entrée", "Entre\u0301e", 1), "utf-8"),
        (CLEAN.replace("Hall", "Main hall").replace("n h", "n\u00a0h", 1), "utf-8"),
        (CLEAN.replace("Hall", "Main hall").replace("Main hall", '"Main\nhall"', 1), "utf-8"),
        (CLEAN + CLEAN, "utf-8"),
    ],
)
def test_spreadsheet_forms_read_as_the_clean_one(tmp_path, text, encoding):
    data = load_dataset(write(tmp_path, text, encoding))
    assert (data.layout, data.presplit, data.train.root) == ("manifest", True, tmp_path)
    assert data.train.paths == ("a/2.jpg", "a/3.jpg", "a/é.jpg")
    assert data.train.identities.tolist() == [1, -1, 0]
    assert data.train.cameras.tolist() == [1, 2, 0]
    assert data.train.tracks.tolist() == [1, -1, 0]
    assert data.query.identities.tolist() == data.gallery.identities.tolist() == [2]


letters = st.characters(categories=["L", "N", "P", "S"], exclude_characters="/\\")


@settings(max_examples=150)
@given(st.lists(st.text(letters, min_size=1), min_size=1, unique=True), st.sampled_from(",;\t"))
def test_any_name_survives_in_order(tmp_path_factory, names, delimiter):
    file = tmp_path_factory.getbasetemp() / "names.csv"
    paths = tuple(f"x{name}.jpg" for name in names)
    with file.open("w", encoding="utf-8", newline="") as out:
        rows = [("identity", "path"), *zip(names, paths, strict=True)]
        csv.writer(out, delimiter=delimiter).writerows(rows)
    assert list_images(DataConfig(path=str(file))).paths == paths


def test_paths_may_leave_the_folder(tmp_path):
    images = list_images(write(tmp_path, f'path\n{tmp_path}/a/1.jpg\n../2.jpg\n"x,y.jpg"'))
    assert images.paths == ("a/1.jpg", "../2.jpg", "x,y.jpg")


def test_accents_in_paths_find_their_files(tmp_path):
    write_images(tmp_path, ["\u00e9.jpg", "a\u0300.jpg"])
    images = list_images(write(tmp_path, "path\ne\u0301.jpg\n\u00e0.jpg\n"))
    assert [file.exists() for file in images.files()] == [True, True]


def test_without_splits_the_identities_are_halved(tmp_path):
    rows = "".join(f"{i}_{shot}.jpg,{i},\n" for i in range(4) for shot in range(2))
    data = load_dataset(write(tmp_path, f"path,identity,split\n{rows}u.jpg,,\n"))
    assert (data.presplit, counts(data)) == (False, (5, 4, 4))


def test_one_file_may_be_query_and_gallery(tmp_path):
    manifest = write(tmp_path, "path,identity,split\n1.jpg,a,query\n1.jpg,a,gallery\n")
    assert counts(load_dataset(manifest)) == (0, 1, 1)
    assert list_images(manifest).paths == ("1.jpg",)


def test_likely_slips_in_labels_are_pointed_out(tmp_path, capsys):
    images = list_images(write(tmp_path, "path,camera,track\n1.jpg,Hall,n/a\n2.jpg,hall.,n/a\n"))
    assert images.cameras.tolist() == [0, 1]
    notes = capsys.readouterr().err
    assert "'Hall' and 'hall.' count as two" in notes
    assert images.tracks is None


def test_unknown_columns_are_named(tmp_path, capsys):
    assert load_dataset(write(tmp_path, "path,site\n1.jpg,a\n")).train.cameras is None
    assert "ignoring ['site']" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no column named path"),
        ("photo,identity\n1.jpg,a\n", "no column named path"),
        ("path,identity\n", "lists no images"),
        ("path,camera,camera\n", "two columns named camera"),
        ("path,identity\n1.jpg,a\n,b\n", "line 3: the path is missing"),
        ("title\npath,split\n1.jpg,tset\n", "line 3: unknown split 'tset'"),
        ("path,identity\n1.jpg,a\n1.jpg,b\n", "line 3: .* on line 2"),
        ("path,identity\n1.jpg,Smith, Jo\n", "line 2: there are more values"),
        ('path,identity\n1.jpg,"a\n2.jpg,b\n', "line 2: .* Check its quotes"),
        ('path,notes\n1.jpg,"a\n2.jpg,b\n', "line 2: .* Check its quotes"),
        ("path,track\n1.jpg,2\nTotal,2\n", "line 3: 'Total' is not an image"),
    ],
)
def test_mistakes_are_located(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        load_dataset(write(tmp_path, text))


def test_the_usual_other_names_are_read_and_doubtful_ones_asked_for(tmp_path, capsys):
    images = list_images(write(tmp_path, "File Name,ID,CamID,track_id,video\n1.jpg,7,a,3,x\n"))
    labels = [images.text(name) for name in ("identity", "camera", "track", "recording")]
    assert labels == [None, ["a"], ["3"], ["x"]]
    assert "If id holds identities, rename it to identity" in capsys.readouterr().err


def test_the_outputs_of_other_commands_are_read_without_complaint(tmp_path, capsys):
    images = list_images(
        write(tmp_path, "path,cluster,name,probability\n1.jpg,-1,,1\n2.jpg,0,Jo,1")
    )
    assert (images.text("cluster"), images.text("name")) == (["", "0"], ["", "Jo"])
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    "columns", ["x,y,w,h", "Left,Top,Width,Height", "x_min,y_min,x_max,y_max", "bbox"]
)
def test_boxes_are_for_crop(tmp_path, columns):
    with pytest.raises(UserError, match="dist-reid crop"):
        load_dataset(write(tmp_path, f"path,{columns}\n1.jpg,1\n"))


def test_a_folder_is_labelled_by_the_manifest_that_crop_left(tmp_path, capsys):
    write_images(tmp_path, ["a/1.jpg", "a/2.jpg", "added.jpg"])
    rows = "path,camera,track,frame\na/1.jpg,a,1,5\na/2.jpg,a,2,5\na/deleted.jpg,a,2,6\n"
    (tmp_path / "manifest.csv").write_text(rows)
    folder = DataConfig(path=str(tmp_path))
    for images in load_dataset(folder).train, list_images(folder):
        assert images.paths == ("a/1.jpg", "a/2.jpg", "added.jpg")
        assert (images.tracks.tolist(), images.frames.tolist()) == ([0, 1, -1], [0, 0, -1])
    said = capsys.readouterr().err
    assert "a/deleted.jpg" in said and "added.jpg" in said
    (tmp_path / "manifest.csv").write_text("path,identity\na/1.jpg,Jo\n")
    assert list_images(folder).identities is None


@pytest.mark.parametrize(
    ("folder", "camera", "trained"), [("test", "a", 0), ("../test/a", "a", 2), ("test", "test", 2)]
)
def test_a_folder_named_test_around_every_row(tmp_path, folder, camera, trained):
    rows = f"path,camera\n{folder}/1.jpg,{camera}\n{folder}/2.jpg,{camera}"
    assert len(load_dataset(write(tmp_path, rows)).train) == trained


def test_the_rest_of_a_held_out_identitys_track_is_not_trained_on(tmp_path):
    rows = [
        f"{who}{track}{shot}.jpg,{who * (shot == '0')},{who}{track}"
        for who in "ab"
        for track in "12"
        for shot in "012"
    ]
    settings = write(tmp_path, "\n".join(["path,identity,track", *rows]))
    data = load_dataset(settings)
    assert (len(data.train), len(data.gallery), len(data.skipped)) == (6, 2, 4)
    assert len({path[0] for path in data.train.paths}) == 1
    assert len(load_as_first_release(settings).train) == 10
