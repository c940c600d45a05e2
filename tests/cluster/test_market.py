"""`market1501-cpu` on the real images gives one CPU rank's first labels everywhere.

Each run is ended at its first checkpoint, which holds them.
"""

import sys

import pytest
import torch
from support.processes import start
from support.ray_cluster import ray_cluster, submit
from support.runs import checkpoints
from support.simulated_gpu import variables_for
from support.slurm import Job, two_node_slurm, wait_until

from dist_reid.training.checkpoints import load_checkpoint

pytestmark = pytest.mark.slow

TRAIN = (sys.executable, "-m", "dist_reid.train")


def labels_in(folder):
    """Each image's cluster, and its camera proxy."""
    return load_checkpoint(checkpoints(folder)[0]).tensors["targets.rows"]


@pytest.fixture(scope="module")
def arguments(reid_data):
    short = ["train.epochs=1", "train.steps_per_epoch=2", "data.test_identities=0:5"]
    settings = [*short, "train.checkpoint_minutes=0", "train.precision=fp32", "device=cpu"]
    return ["-c", "market1501-cpu", "--data", (reid_data / "market1501").absolute(), *settings]


@pytest.fixture(scope="module")
def expected(arguments, tmp_path_factory):
    alone = tmp_path_factory.mktemp("alone")
    with start(*TRAIN, *arguments, "--out", alone) as run:
        run.wait_for(lambda: checkpoints(alone))
    assert labels_in(alone)[0].max() > 50
    return labels_in(alone)


def test_as_a_ray_job_on_two_hosts(arguments, expected, tmp_path):
    command = (*TRAIN, *arguments, "--out", tmp_path, "--ranks", 2)
    with ray_cluster() as hosts, submit(hosts[0], *command) as job:
        job.wait_for(lambda: checkpoints(tmp_path))
        assert all(host.has_cached_images() for host in hosts)
    assert torch.equal(labels_in(tmp_path), expected)


def test_under_slurm_on_two_hosts(arguments, expected, tmp_path):
    with two_node_slurm() as slurm:
        job = Job(slurm, "deepspeed.sbatch", tmp_path, *arguments, "--out", "run")
        wait_until(lambda: checkpoints(tmp_path / "run") or job.has_ended(), job.log)
        assert checkpoints(tmp_path / "run"), job.log()
        assert all(host.has_cached_images() for host in slurm.hosts)
    assert torch.equal(labels_in(tmp_path / "run"), expected)


def test_on_the_simulated_gpu(arguments, expected, tmp_path):
    command = (*TRAIN, *arguments, "--out", tmp_path, "device=cuda")
    with start(*command, variables=variables_for(1)) as run:
        run.wait_for(lambda: checkpoints(tmp_path))
        assert "1 x cuda" in run.output
    assert torch.equal(labels_in(tmp_path), expected)
