import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from support.runs import assert_same, checkpoints, contents, metrics, run

from dist_reid.errors import UserError
from dist_reid.training import checkpoints as module
from dist_reid.training.checkpoints import Checkpoint, latest_valid_checkpoint, save_checkpoint

SMALL = Checkpoint({"a": torch.ones(2, 3), "b": torch.tensor(7)}, {"step": 1})
DAMAGE = {
    "truncated": lambda data: data[: len(data) // 2],
    "flipped": lambda data: data[:-99] + bytes([data[-99] ^ 1]) + data[-98:],
    "metadata": lambda data: data.replace(rb"\"step\": 6", rb"\"step\": 5"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(finished, plain_run, capsys, damage):
    newest = checkpoints(finished)[-1]
    newest.write_bytes(DAMAGE[damage](newest.read_bytes()))
    run(finished)
    err = capsys.readouterr().err
    assert f"{newest} is damaged" in err and "after step 3" in err
    assert_same(finished, plain_run)
    assert [record["epoch"] for record in metrics(finished)] == [1, 2]


def test_damage_to_any_byte_is_noticed(tmp_path):
    save_checkpoint(tmp_path, 1, SMALL, kept=1)
    path = latest_valid_checkpoint(tmp_path)
    data = path.read_bytes()
    damaged = [data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :] for at in range(len(data))]
    for version in [*damaged, b"", data.replace(b"F32", b"I32"), data.replace(b"[2,3]", b"[3,2]")]:
        path.write_bytes(version)
        with pytest.raises(UserError, match=r"Every checkpoint .* is damaged"):
            latest_valid_checkpoint(tmp_path)


def test_a_newer_format_is_not_taken_for_damage(tmp_path, monkeypatch):
    save_checkpoint(tmp_path, 1, SMALL, kept=2)
    with monkeypatch.context() as later_release:
        later_release.setattr(module, "FORMAT", module.FORMAT + 1)
        save_checkpoint(tmp_path, 2, SMALL, kept=2)
    before = contents(tmp_path)
    with pytest.raises(UserError, match="Upgrade"):
        latest_valid_checkpoint(tmp_path)
    assert contents(tmp_path) == before


@pytest.fixture
def small_disk(tmp_path):
    """A 12 MB tmpfs, which is mounted in a namespace that ends with the test."""
    if not shutil.which("unshare"):
        pytest.skip("a mount namespace needs unshare")
    (disk := tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=12m tmpfs "$0" && echo ready && exec cat'
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        ["unshare", "-m", "sh", "-c", script, disk], text=True, **pipes
    ) as holder:
        if holder.stdout.readline() != "ready\n":
            pytest.skip(f"cannot mount a tmpfs: {holder.stderr.read().strip()}")
        yield Path(f"/proc/{holder.pid}/root{disk}")


def test_a_full_disk_is_named_and_loses_nothing(small_disk, plain_run):
    folder, ballast = small_disk / "run", small_disk / "ballast"
    run(folder, "train.epochs=1")
    before = contents(folder / "checkpoints")
    room = checkpoints(folder)[-1].stat().st_size // 2
    ballast.write_bytes(bytes(shutil.disk_usage(small_disk).free - room))
    with pytest.raises(UserError, match=r"Cannot write .*step-000000006.*No space left"):
        run(folder)
    assert contents(folder / "checkpoints") == before
    ballast.unlink()
    run(folder)
    assert_same(folder, plain_run)


@pytest.mark.parametrize(("work_per_save", "steps"), [(0, [1, 2, 3]), (1e9, [1, 3])])
def test_automatic_checkpoints_are_skipped_while_saving_would_outweigh_the_work(
    tmp_path, monkeypatch, work_per_save, steps
):
    monkeypatch.setattr("dist_reid.training.epochs._WORK_PER_SAVE", work_per_save)
    settings = ["train.epochs=3", "train.steps_per_epoch=1", "train.checkpoints_kept=3"]
    run(tmp_path, *settings, "train.checkpoint_epochs=auto")
    assert [int(path.stem.removeprefix("step-")) for path in checkpoints(tmp_path)] == steps
