import json
import os

from support.image_trees import real_set, write_images

from dist_reid.commands.inspect import inspect_data
from dist_reid.config import DataConfig


def inspect(capsys, path, *, as_json, **settings):
    inspect_data(DataConfig(path=str(path), **settings), as_json=as_json)
    return capsys.readouterr()


def test_json_gives_counts_and_reasons(tmp_path, capsys):
    paths = [
        f"{top}/{name}/{shot}.png" for top in ("train", "val") for name in "ab" for shot in "123"
    ]
    write_images(tmp_path, [*paths, "notes.txt"])
    (tmp_path / "train" / "a" / "bad.jpg").touch()
    (tmp_path / "val" / "a" / "3.png").write_text("oops")
    out, err = inspect(capsys, tmp_path, as_json=True, folders="identity")
    each = {"images": 6, "identities": 2, "cameras": 0}
    report = json.loads(out)
    assert report.pop("protocol")["set"] == "closed"
    assert report == {
        "layout": "tree",
        "splits": {"train": each, "query": each, "gallery": each},
        "skipped": [
            {"path": "train/a/bad.jpg", "reason": "unreadable: empty file"},
            {"path": "val/a/3.png", "reason": "unreadable: not an image in a known format"},
            {"path": "notes.txt", "reason": "no image suffix"},
        ],
    }
    assert "refuse the query split: 1 of its 6" in err
    assert "refuse the train" not in err


def test_the_table_shows_names_as_text(tmp_path, capsys):
    write_images(tmp_path, ["1.png", "[red].txt", "\x1b[2J.txt", os.fsdecode(b"\xff.txt")])
    out, err = inspect(capsys, tmp_path, as_json=False)
    assert ["train", "1", "0", "0"] in [line.split() for line in out.splitlines()]
    assert "Skipped 3: no image suffix" in out
    assert "[red].txt" in out
    assert "\x1b" not in out
    assert "data.folders" in err


def test_a_single_camera_is_pointed_out(tmp_path, capsys):
    write_images(tmp_path, [f"{name}_c1_{shot}.png" for name in "ab" for shot in "12"])
    out, _ = inspect(capsys, tmp_path, as_json=False, pattern=r"(?P<identity>.)_c(?P<camera>.)")
    assert "one camera, so no camera rule" in out


def test_msmt17_lists_without_their_images(reid_data, capsys):
    out, err = inspect(capsys, real_set(reid_data, "msmt17_lists"), as_json=True)
    report = json.loads(out)
    assert [split["images"] for split in report["splits"].values()] == [32621, 11659, 82161]
    assert len(report["skipped"]) == 32621 + 11659 + 82161
    assert "Training will refuse" in err
