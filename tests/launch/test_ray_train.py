import json
import re
import sys

import pytest
from support.hosts import two_hosts
from support.model_commands import COMMANDS, check_command
from support.ray_cluster import ADDRESS, keep_ray_offline, ray_cluster, submit
from support.tiny import TINY

pytestmark = pytest.mark.slow

TRAIN = (sys.executable, "-m", "dist_reid.train")


@pytest.fixture(scope="module")
def hosts():
    with ray_cluster() as hosts:
        yield hosts


@pytest.fixture
def head(hosts):
    return hosts[0]


def test_a_job_with_a_plugin_gives_the_same_model_and_keeps_it_out_of_rays_folder(
    hosts, check_run, reference_with_plugin, with_plugin, tmp_path
):
    (tmp_path / "recipe.yaml").write_text("extends: demo\n")
    command = (*TRAIN, "-c", "recipe.yaml", "--ranks", 2, *with_plugin)
    with submit(hosts[0], *command, options=["--working-dir", tmp_path]) as job:
        assert job.finish() == 0, job.output
        for once in ("2 CPU workers", "2 x cpu", "epoch 1/2", "epoch 2/2"):
            assert job.output.count(once) == 1, job.output
    check_run(hosts[0].home / "runs" / "recipe-demo", reference_with_plugin)
    assert all(host.has_cached_images() for host in hosts)


def test_a_mistake_is_told_once_and_not_retried(head, tmp_path):
    settings = ("--out", tmp_path, *TINY, f"data.path={tmp_path / 'absent'}")
    with head.start(*TRAIN, "--ray", "auto", "--ranks", 2, *settings) as run:
        assert run.finish() == 1
        asking, error = run.output.split("\n", 1)
    assert asking == "Asking Ray for 2 CPU workers."
    assert error.startswith("error: ")
    assert "absent" in error
    assert len(error.splitlines()) <= 2


@pytest.mark.parametrize("name", ["evaluate", "cluster"])  # Slurm's Ray cluster runs `embed`.
def test_a_command_gives_one_ranks_result_on_the_callers_stdout(name, head, workspace, tmp_path):
    command = (sys.executable, "-m", "dist_reid", *COMMANDS[name], "--ray", ADDRESS, "--ranks", 2)
    stdout = tmp_path / "stdout"
    stderr = head.run("sh", "-c", '"$@" > "$0"', stdout, *command, cwd=workspace)
    assert "2 CPU workers" in stderr
    check_command(name, workspace, stdout.read_text() if name == "evaluate" else stderr)


def test_more_than_the_cluster_has_is_refused(head, tmp_path):
    with head.start(*TRAIN, "--ray", ADDRESS, "--ranks", 4, "--out", tmp_path, *TINY) as run:
        assert run.finish() == 1
        assert run.output.startswith("error: The run needs 4 CPUs"), run.output


def test_an_address_without_a_cluster_is_refused(tmp_path):
    with two_hosts() as (host, _):
        keep_ray_offline(host)
        with host.start(*TRAIN, "--ray", ADDRESS, "--out", tmp_path, *TINY) as run:
            assert run.finish() == 1
            assert run.output.startswith("error: Cannot join the Ray cluster"), run.output


def test_a_run_outlives_the_loss_of_a_host(hosts, tmp_path):
    """The last test here, since it leaves the cluster with one node."""
    program = (
        "import sys, dist_reid\n"
        "config = dist_reid.load_config('demo', sys.argv[1:])\n"
        "heard = []\n"
        f"dist_reid.fit(config, {str(tmp_path)!r}, ranks=2, ray={ADDRESS!r},"
        " on_epoch=heard.append)\n"
        "print('heard', *(record['epoch'] for record in heard))"
    )
    with hosts[0].start(sys.executable, "-c", program, *TINY, "train.epochs=12") as run:
        run.wait_for(lambda: " 2/12" in run.output)
        hosts[1].power_off()
        assert run.finish() == 0, run.output
        for once in ("2 x cpu", "Ray lost a worker", "Resuming", "1 x cpu", " 1/12", "12/12"):
            assert run.output.count(once) == 1, run.output
        assert "Traceback" not in run.output
        assert re.search("heard (.*)", run.output)[1].split() == list(map(str, range(1, 13)))
    lines = (tmp_path / "metrics.jsonl").read_text().splitlines()
    assert [json.loads(line)["epoch"] for line in lines] == list(range(1, 13))
