import os
from pathlib import Path

import pytest
from support.labelling import ALONE
from support.runs import assert_same, contents, run

from dist_reid import UserError, load_config
from dist_reid.errors import Interrupted
from dist_reid.training.run_folder import claimed, default_folder


def test_two_runs_cannot_share_a_folder_and_an_ended_one_blocks_nothing(finished, plain_run):
    with claimed(finished, ALONE):
        before = contents(finished)
        with pytest.raises(UserError, match="Another run is using"):
            run(finished)
        assert contents(finished) == before
    run(finished)
    assert_same(finished, plain_run)


@pytest.mark.parametrize("name", ["config.yaml", "model.safetensors", "metrics.jsonl"])
def test_another_programs_files_are_left_alone(tmp_path, name):
    (tmp_path / "checkpoints/.ipynb_checkpoints").mkdir(parents=True)
    theirs = [tmp_path / name, tmp_path / "checkpoints/.gitkeep"]
    for path in theirs:
        path.write_text("theirs")
    with pytest.raises(UserError, match=f"holds {name}"):
        run(tmp_path)
    assert [path.read_text() for path in theirs] == ["theirs"] * 2


def test_a_run_that_failed_or_stopped_before_its_first_step_can_be_corrected(tmp_path, plain_run):
    with pytest.raises(UserError, match="two clusters"):
        run(tmp_path, "clustering.eps=0.99")
    with pytest.raises(Interrupted):
        run(tmp_path, "seed=1", stop_at=0)
    run(tmp_path)
    assert_same(tmp_path, plain_run)


def test_what_a_killed_run_was_writing_is_swept_away(finished):
    litter = [
        ".partial-0a1b2c3d.yaml",
        "checkpoints/.tmpAb3dEf",
        "tensorboard/.partial-0b1b2c3d.000001",
    ]
    for name in litter:
        (finished / name).touch()
    with claimed(finished, ALONE):
        assert not any((finished / name).exists() for name in litter)


@pytest.mark.parametrize(
    ("recipe", "data", "name"),
    [("demo", "builtin:demo", "demo"), ("default", "/a/my cats/", "default-my_cats")],
)
def test_the_default_folder_is_named_after_recipe_and_data(recipe, data, name):
    assert default_folder(load_config(recipe, {"data.path": data})).parts == ("runs", name)


def test_a_node_lists_the_folders_above_the_run_before_it_looks_for_the_claim(
    tmp_path, monkeypatch
):
    """As on NFS, the claim shows only once its folder has been listed."""
    folder, listed = tmp_path / "new" / "run", set()
    scandir, is_file = os.scandir, Path.is_file
    monkeypatch.setattr(os, "scandir", lambda path: listed.add(Path(path)) or scandir(path))
    monkeypatch.setattr(Path, "is_file", lambda path: {*path.parents} <= listed and is_file(path))
    with claimed(folder, ALONE):
        assert (folder / ".claim").exists()
