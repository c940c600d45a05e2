import shutil
import sys

import pytest
import torch
from support.processes import start

from dist_reid.commands import doctor
from dist_reid.distributed.world import World
from dist_reid.errors import UserError


def verdicts(output):
    return {line.split()[1]: line.split()[0] for line in output.splitlines()}


def test_a_sound_machine_passes_on_two_ranks():
    command = (sys.executable, "-m", "dist_reid", "doctor")
    with start(*command, variables={"CUDA_VISIBLE_DEVICES": ""}) as run:
        assert run.finish() == 0, run.output
        assert f"torch {torch.__version__.partition('+')[0]}" in run.output
        found = verdicts(run.output)
        assert len(found) == len(run.output.splitlines())
    assert found["collective"] == found["DeepSpeed"] == "ok"
    assert found["kernel"] == "note"


def test_faults_name_their_remedies_and_fail_the_command(tmp_path, monkeypatch, capsys):
    (tmp_path / "deepspeed.py").write_text("raise OSError('CUDA_HOME does not exist')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("DIST_REID_CACHE", str(tmp_path / "deepspeed.py" / "cache"))
    with pytest.raises(UserError, match=r"See above for: DeepSpeed, cache\."):
        doctor.examine(World.alone(torch.device("cpu")))
    output = capsys.readouterr().out
    assert "Set CUDA_HOME" in output
    assert "Set DIST_REID_CACHE" in output
    assert verdicts(output)["collective"] == "note"


@pytest.mark.parametrize(("free", "verdict"), [(5e8, "fault"), (5e9, "note"), (5e10, "ok")])
def test_disk_space_is_judged(free, verdict, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=free)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    assert doctor.check_disk("cache", tmp_path / "not" / "yet", "Move it.").verdict == verdict


@pytest.mark.gpu
def test_the_kernel_is_checked_on_a_gpu():
    device = torch.device("cuda", 0)
    assert doctor.check_device(device).verdict == doctor.check_kernel(device).verdict == "ok"
