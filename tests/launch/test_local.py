import os
import signal
import subprocess
import sys

import psutil
import pytest
import torch
from support import rank_programs
from support.processes import has_ended, start, wait_until
from support.tiny import TINY

from dist_reid.errors import UserError
from dist_reid.launch.failures import RankError
from dist_reid.launch.local import run_locally

pytestmark = pytest.mark.slow

PROGRAM = (sys.executable, "-m", "support.rank_programs")


def test_two_ranks_stop_on_a_signal_and_resume_from_an_unguarded_script(
    check_run, inside, tmp_path
):
    out = tmp_path / "a run"
    command = (sys.executable, "-m", "dist_reid", "train", "--ranks", 2, "--out", out, *TINY)
    with start(*inside, *command) as run:
        run.wait_for((out / ".claim").exists)
        sockets = subprocess.check_output([*inside, "ss", "-tunaH"], text=True).splitlines()
        run.process.send_signal(signal.SIGUSR1)
        assert run.finish() == 75, run.output
        assert run.output.count("Stopped and saved") == 1
    assert {line.split()[4].rpartition(":")[0] for line in sockets} == {"127.0.0.1"}

    script = tmp_path / "script.py"
    script.write_text(
        "from dist_reid import fit, load_config\n"
        "print('the script starts')\n"
        f"fit(load_config('demo', {[*TINY, 'train.epochs=1']}), 'a run', ranks=2)\n"
        f"print(fit(load_config('demo', {TINY}), 'a run', ranks=2).metrics[-1]['epoch'], 'epochs')"
    )
    with start(*inside, sys.executable, script, cwd=tmp_path) as run:
        assert run.finish() == 0, run.output
        for once in ("the script starts", "Resuming", "epoch 1/1", "epoch 2/2", "2 epochs\n"):
            assert run.output.count(once) == 1, run.output
    check_run(out)


def test_ranks_share_the_threads_and_only_the_first_speaks(capfd):
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        total, ranks = run_locally(rank_programs.describe_ranks, (), 2, "cpu")
    finally:
        torch.set_num_threads(threads)
    assert total == 3
    assert ranks == [("0", 1), ("1", 1)]
    assert capfd.readouterr().err == "hello from 0\n"


@pytest.mark.parametrize(
    ("how", "error", "message"),
    [
        ("mistake", UserError, "^The folder is empty.$"),
        ("shared bug", RankError, "(?s)^Rank 1 failed.*in go_wrong.*KeyError: 'a bug'$"),
        ("killed", UserError, "^Rank 1 was ended by SIGKILL"),
    ],
)
def test_one_ranks_failure_ends_all_and_is_told_once(how, error, message, capfd):
    before = psutil.Process().children()
    with pytest.raises(error, match=message):
        run_locally(rank_programs.fail, (how,), 2, "cpu")
    assert psutil.Process().children() == before
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("ending", ["kill", "two Ctrl-Cs"])
def test_no_rank_outlives_its_parent(ending, tmp_path):
    with start(*PROGRAM, "never_stop", tmp_path) as run:
        run.wait_for(lambda: len(list(tmp_path.glob("*.pid"))) == 2)
        ranks = run.descendants()
        if ending == "kill":
            run.process.kill()
        else:
            os.killpg(run.process.pid, signal.SIGINT)
            run.wait_for(lambda: "Ctrl-C again" in run.output)
            assert not any(map(has_ended, ranks))
            os.killpg(run.process.pid, signal.SIGINT)
        assert run.finish() != 0
        wait_until(lambda: all(map(has_ended, ranks)))
    assert len(ranks) == 2
