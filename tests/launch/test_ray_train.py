import json
import sys

import pytest
from support.processes import start
from support.ray_cluster import ADDRESS, offline_environment, ray_cluster
from support.tiny import TINY

pytestmark = pytest.mark.cluster

TRAIN = (sys.executable, "-m", "dist_reid.train")


@pytest.fixture(scope="module")
def cluster():
    with ray_cluster() as cluster:
        yield cluster


def test_a_job_gives_the_same_model_and_keeps_it_out_of_rays_folder(cluster, check_run, tmp_path):
    (tmp_path / "recipe.yaml").write_text("extends: demo\n")
    command = (*TRAIN, "-c", "recipe.yaml", "--ranks", 2, *TINY)
    with cluster.submit(*command, options=["--working-dir", tmp_path]) as job:
        assert job.finish() == 0, job.output
        for once in ("2 CPU workers", "2 x cpu", "epoch 1/2", "epoch 2/2"):
            assert job.output.count(once) == 1, job.output
    check_run(cluster.home / "runs" / "recipe-demo")


def test_a_mistake_is_told_once_and_not_retried(cluster, tmp_path):
    settings = ("--out", tmp_path, *TINY, f"data.path={tmp_path / 'absent'}")
    with cluster.start(*TRAIN, "--ray", "auto", "--ranks", 2, *settings) as run:
        assert run.finish() == 1
        asking, error = run.output.split("\n", 1)
    assert asking == "Asking Ray for 2 CPU workers."
    assert error.startswith("error: ")
    assert "absent" in error
    assert len(error.splitlines()) <= 2


def test_a_signal_to_the_driver_makes_the_workers_save(cluster, tmp_path):
    with cluster.start(*TRAIN, "--ray", ADDRESS, "--out", tmp_path, *TINY) as run:
        run.wait_for((tmp_path / ".claim").exists)
        run.process.terminate()
        assert run.finish() == 75, run.output
        assert run.output.count("Stopped and saved") == 1
    assert any((tmp_path / "checkpoints").iterdir())


def test_more_than_the_cluster_has_is_refused(cluster, tmp_path):
    with cluster.start(*TRAIN, "--ray", ADDRESS, "--ranks", 4, "--out", tmp_path, *TINY) as run:
        assert run.finish() == 1
        assert run.output.startswith("error: The run needs 4 CPUs"), run.output


def test_an_address_without_a_cluster_is_refused(inside, tmp_path):
    command = (*TRAIN, "--ray", ADDRESS, "--out", tmp_path, *TINY)
    with start(*inside, *command, variables=offline_environment(tmp_path)) as run:
        assert run.finish() == 1
        assert run.output.startswith("error: Cannot join the Ray cluster"), run.output


def test_a_run_outlives_the_loss_of_a_node(tmp_path):
    command = (*TRAIN, "--ray", ADDRESS, "--ranks", 2, "--out", tmp_path, *TINY, "train.epochs=30")
    with ray_cluster(nodes=2) as cluster, cluster.start(*command) as run:
        run.wait_for(lambda: " 2/30" in run.output)
        cluster.lose_second_node()
        assert run.finish() == 0, run.output
        for once in ("2 x cpu", "Ray lost a worker", "Resuming", "1 x cpu", " 1/30", "30/30"):
            assert run.output.count(once) == 1, run.output
        assert "Traceback" not in run.output
    lines = (tmp_path / "metrics.jsonl").read_text().splitlines()
    assert [json.loads(line)["epoch"] for line in lines] == list(range(1, 31))
