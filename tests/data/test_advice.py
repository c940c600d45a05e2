"""Each refusal of data names its cause, and doing as it says leads to the right result."""

import re
import shlex

import pytest
from support.image_trees import counts, write_images

from dist_reid import UserError, cli
from dist_reid.config import DataConfig
from dist_reid.data.layouts import load_dataset
from dist_reid.data.store import open_store
from dist_reid.evaluation.protocol import choose_protocol
from dist_reid.recipes import load_config

PATHS = [f"{who}/{who}_c{camera}.png" for who in "1234" for camera in "12"]


@pytest.fixture
def people(tmp_path):
    return write_images(tmp_path / "my people", PATHS)


def load(path, *settings):
    return load_dataset(load_config("default", [f"data.path={path}", *settings]).data)


def refusal(cause, path, *settings):
    """The match of `cause` in the message."""
    with pytest.raises(UserError) as refused:
        if reason := choose_protocol(load(path, *settings)).why_unscorable():
            raise UserError(reason)
    found = re.search(cause, str(refused.value))
    assert found, refused.value
    return found


def scored(path, *settings):
    protocol = choose_protocol(load(path, *settings))
    assert protocol.why_unscorable() is None
    return len(protocol.query)


def test_no_identities(people):
    assert scored(people, refusal(r"no identities.* set (\S+);", people)[1]) == 4


def test_no_test_images(people, tmp_path):
    given = "data.folders=identity", "data.held_out=0"
    assert scored(people, *given, refusal(r"(\S+) where there are no", people, *given)[1]) == 4
    split = write_images(tmp_path / "split", [f"train/{path}" for path in PATHS])
    key = refusal(r"(\S+)START:STOP where there is a training", split, given[0])[1]
    assert scored(split, given[0], f"{key}0:1") == 2


def test_a_pattern_without_groups(people):
    example = refusal(r"needs groups .* For example: (.+)", people, r"data.pattern=\d")[1]
    assert scored(people, f"data.pattern={example}") == 4


def test_two_sources_of_identities(people):
    both = "data.folders=identity", "data.pattern=(?P<identity>.)_"
    refusal("Both data.folders and data.pattern give the identity. Use one", people, *both)
    assert [scored(people, one) for one in both] == [4, 4]


def test_a_published_set_among_others(tmp_path):
    write_images(tmp_path, ["other/1.png", *(f"set/campus/000{who}001.png" for who in "12")])
    assert load(refusal(r"own folder, such as (.+)\.$", tmp_path)[1]).layout == "cuhk01"


@pytest.mark.parametrize(
    ("header", "cause", "followed"),
    [
        ("picture,identity", "no column named path", "path,identity"),
        ("path,label", "a column named identity", "path,identity"),
        ("file,image", "Rename the right one to path", "path,image"),
        ("path,pid,person", "Rename the right one to identity", "path,identity,person"),
    ],
)
def test_a_manifests_header(people, header, cause, followed):
    rows = "".join(f"\n{path},{path[0]}" for path in PATHS)
    (file := people / "list.csv").write_text(header + rows)
    refusal(cause, file)
    file.write_text(followed + rows)
    assert sum(counts(load(file))[::2]) == 8
    assert "identity" not in followed or scored(file) == 4


def test_a_list_in_the_folder_is_pointed_out(people, capsys):
    (people / "list.csv").write_text("path,split\n1/1_c1.png,train\n2/2_c1.png,test")
    load(people)
    said = " ".join(capsys.readouterr().err.split())
    assert load(re.search("To use it, give (.+) in place", said)[1]).train.paths == ("1/1_c1.png",)


def test_a_manifest_with_boxes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = [path[2:] for path in PATHS]
    photos = write_images(tmp_path / "my photos", names, size=(96, 64))
    rows = "".join(f"\n{name},{name[0]},4,4,40,80" for name in names)
    (file := photos / "list.csv").write_text("path,identity,x,y,w,h" + rows)
    cli.app(shlex.split(refusal("has boxes.*`dist-reid (.+)`", file)[1]), standalone_mode=False)
    assert scored("DIR") == 2  # One query for each held-out identity in the one camera.


def test_unreadable_test_images(people):
    (people / "1/1_c1.png").write_text("damaged")
    settings = DataConfig(path=str(people))
    options = {"size": (8, 8), "cache_gb": 1, "skip_unreadable": False}
    with pytest.raises(UserError, match=r"(?s)1/1_c1\.png.*remove them"):
        open_store(load_dataset(settings).train, **options)
    (people / "1/1_c1.png").unlink()
    assert len(open_store(load_dataset(settings).train, **options)) == 7
