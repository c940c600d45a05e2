import re
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from support import rank_programs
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


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_a_launcher_gives_the_same_model(launcher, check_run, inside, tmp_path):
    command = (*LAUNCHERS[launcher], TRAIN, "--out", "a run", *TINY)
    with start(*inside, *command, cwd=tmp_path) as run:
        assert run.finish() == 0, run.output
        assert run.output.count("2 x cpu") == run.output.count("epoch 2/2") == 1
    check_run(tmp_path / "a run")


def test_only_the_idle_default_group_outlives_a_run(inside, tmp_path):
    """A gloo thread that is busy while Python exits aborts its rank, and fails a finished job."""
    program = tmp_path / "program.py"
    program.write_text(
        "import sys, dist_reid\nfrom pathlib import Path\n"
        "for stage in 0, 2:\n"
        "    settings = [*sys.argv[1:], f'train.zero_stage={stage}', 'train.epochs=1']\n"
        "    dist_reid.fit(dist_reid.load_config('demo', settings), f'run-{stage}')\n"
        "    names = [file.read_text() for file in Path('/proc/self/task').glob('*/comm')]\n"
        "    assert str(names).count('gloo_tcp_loop') <= 1, names\n"
    )
    command = (*LAUNCHERS["torchrun"], program, *TINY)
    with start(*inside, *command, cwd=tmp_path) as run:
        assert run.finish() == 0, run.output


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
