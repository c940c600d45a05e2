import re
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from support import rank_programs
from support.model_commands import COMMANDS, check_command
from support.processes import has_ended, start, wait_until
from support.tiny import TINY

import dist_reid

pytestmark = pytest.mark.slow

BIN = Path(sys.executable).parent
LAUNCHERS = {
    "deepspeed": (BIN / "deepspeed", "--num_gpus", 2),
    "torchrun": (BIN / "torchrun", "--nproc-per-node", 2, "--master-addr", "127.0.0.1"),
}
TRAIN = Path(dist_reid.__file__).with_name("train.py")
PROGRAM = """
import os, sys, dist_reid
from pathlib import Path

heard = lambda record: print(f"rank {os.environ['RANK']} heard {record['epoch']}\\n", end="")
for stage in 0, 2:
    config = dist_reid.load_config("demo", [*sys.argv[1:], f"train.zero_stage={stage}"])
    dist_reid.fit(config, f"run-{stage}", on_epoch=heard)
    # A gloo thread that is busy while Python exits aborts its rank, and fails a finished job.
    names = [file.read_text() for file in Path("/proc/self/task").glob("*/comm")]
    assert str(names).count("gloo_tcp_loop") <= 1, names
"""


def test_deepspeed_gives_the_same_model(check_run, inside, tmp_path):
    command = (*LAUNCHERS["deepspeed"], TRAIN, "--out", "a run", *TINY)
    with start(*inside, *command, cwd=tmp_path) as run:
        assert run.finish() == 0, run.output
        assert run.output.count("2 x cpu") == run.output.count("epoch 2/2") == 1
    check_run(tmp_path / "a run")


def test_under_torchrun_a_program_trains_twice_with_its_own_loss_and_callback(
    check_run, reference_with_plugin, with_plugin, inside, tmp_path
):
    (tmp_path / "program.py").write_text(PROGRAM)
    with start(*inside, *LAUNCHERS["torchrun"], "program.py", *with_plugin, cwd=tmp_path) as run:
        assert run.finish() == 0, run.output
        assert re.findall(r"rank (.) heard (.)", run.output) == [("0", "1"), ("0", "2")] * 2
    for stage in 0, 2:
        check_run(tmp_path / f"run-{stage}", reference_with_plugin)


@pytest.mark.parametrize(
    ("launcher", "name"),
    [("torchrun", "evaluate"), ("torchrun", "cluster"), ("deepspeed", "embed")],
)
def test_a_command_gives_one_ranks_result(launcher, name, inside, workspace):
    command = (*LAUNCHERS[launcher], "--module", "dist_reid", *COMMANDS[name])
    with start(*inside, *command, cwd=workspace) as run:
        assert run.finish() == 0, run.output
        check_command(name, workspace, run.output)


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_the_ranks_of_a_killed_launcher_save_and_end(launcher, inside, tmp_path):
    command = (*LAUNCHERS[launcher], rank_programs.__file__, "run_until_stopped", tmp_path)
    with start(*inside, *command) as run:
        run.wait_for(lambda: len(list(tmp_path.glob("*.pid"))) == 2)
        started = run.descendants()
        run.process.kill()
        wait_until(lambda: all(map(has_ended, started)))
    assert len(list(tmp_path.glob("*.saved"))) == 2


def test_deepspeed_killed_before_its_ranks_start_leaves_none(inside, tmp_path):
    command = (*LAUNCHERS["deepspeed"], rank_programs.__file__, "run_until_stopped", tmp_path)
    with start(*inside, *command) as run:
        run.wait_for(lambda: "deepspeed.launcher.launch" in run.output and run.descendants())
        started = run.descendants()
        run.process.terminate()
        wait_until(lambda: all(map(has_ended, started)))
        assert "spawned with command" in run.output


def run_as_tasks(inside, *command):
    """Two processes with the variables of srun, and like it with nobody to end them."""
    step = {"SLURM_STEP_NUM_TASKS": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}
    with ExitStack() as stack:
        tasks = []
        for rank in "01":
            variables = {**step, "SLURM_PROCID": rank, "SLURM_LOCALID": rank}
            task = start(*inside, sys.executable, *command, variables=variables)
            tasks.append(stack.enter_context(task))
        codes = [task.finish() for task in tasks]
        # torch warns that it finds no name server in the namespace.
        return codes, [re.sub(r".*hostname of the client.*\n", "", task.output) for task in tasks]


def test_a_mistake_that_all_ranks_see_is_told_once(inside, tmp_path):
    settings = ("--out", tmp_path, *TINY, f"data.path={tmp_path / 'absent'}")
    codes, outputs = run_as_tasks(inside, "-m", "dist_reid.train", *settings)
    assert codes == [1, 1]
    assert outputs[0].startswith("error: ")
    assert "absent" in outputs[0]
    assert len(outputs[0].splitlines()) <= 2
    assert outputs[1] == ""


@pytest.mark.parametrize(
    ("how", "reporter", "message"),
    [
        ("mistake", 1, "The folder is empty."),
        ("bug", 1, "in go_wrong"),
        ("killed", 0, "Rank 0 lost contact with another rank"),
    ],
)
def test_one_ranks_failure_ends_all_and_is_told_once(how, reporter, message, inside):
    codes, outputs = run_as_tasks(inside, rank_programs.__file__, "fail", how)
    assert all(codes)
    assert message in outputs[reporter]
    assert ("Traceback" in outputs[reporter]) == (how == "bug")
    assert outputs[1 - reporter].strip() == ""
