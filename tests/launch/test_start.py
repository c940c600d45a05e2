import os
import signal
import threading
from pathlib import Path

import pytest
import torch
from support.tiny import TINY

from dist_reid import UserError, fit, load_config
from dist_reid.distributed.rendezvous import RankInfo, launcher_rank_info
from dist_reid.launch.signals import STOP_SIGNALS

TORCHRUN = {"RANK": "5", "WORLD_SIZE": "8", "LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "4"}
SBATCH = {"SLURM_NTASKS": "4", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}
SRUN = {**SBATCH, "SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "3"}


def export(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


def process_state():
    handlers = [signal.getsignal(number) for number in STOP_SIGNALS]
    threads = set(threading.enumerate()), torch.get_num_threads()
    return dict(os.environ), handlers, threads, torch.distributed.is_initialized()


def test_one_rank_runs_again_in_the_same_process_and_leaves_it_as_it_was(
    reference, check_run, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    before = process_state()
    with pytest.raises(UserError, match=str(tmp_path / "absent")):
        fit(load_config("demo", [*TINY, "data.path=absent"]))
    run = fit(load_config("demo", TINY))
    assert process_state() == before
    assert run.folder == tmp_path / "runs" / "demo"
    assert run.model.read_bytes() == reference.model.read_bytes()
    assert [record["epoch"] for record in run.metrics] == [1, 2]
    check_run(run.folder)


@pytest.mark.parametrize(
    ("variables", "info"),
    [
        ({}, None),
        (TORCHRUN, RankInfo(5, 8, 1, 4)),
        (SRUN, RankInfo(3, 4, 0, 1)),
        (SRUN | TORCHRUN, RankInfo(5, 8, 1, 4)),
        (SBATCH, None),
        (SBATCH | {"SLURM_STEP_NUM_TASKS": "1"}, None),
        (SRUN | {"SLURM_PTY_PORT": "4000"}, None),
        (SRUN | {"RAY_JOB_CONFIG_JSON_ENV_VAR": "{}"}, None),
    ],
)
def test_the_environment_tells_a_rank_from_a_shell(variables, info, monkeypatch):
    export(monkeypatch, variables)
    assert launcher_rank_info() == info


@pytest.mark.parametrize(
    ("variables", "options", "message"),
    [
        ({}, {"ranks": 0}, "at least 1"),
        (TORCHRUN, {"ranks": 2}, "already started 8 ranks. Leave out --ranks 2"),
        (TORCHRUN, {"ray": "auto"}, "Leave out --ray"),
        (SRUN, {}, "Export MASTER_ADDR"),
    ],
)
def test_contradictions_are_refused(variables, options, message, monkeypatch, tmp_path):
    export(monkeypatch, variables)
    monkeypatch.delenv("MASTER_ADDR", raising=False)
    with pytest.raises(UserError, match=message):
        fit(load_config("demo", TINY), tmp_path, **options)


def test_a_run_folder_that_ray_would_delete_is_refused():
    doomed = Path("/tmp/ray/session_1/runtime_resources/working_dir_files/_ray_pkg_1/run")
    with pytest.raises(UserError, match="Ray deletes"):
        fit(load_config("demo", TINY), doomed)
