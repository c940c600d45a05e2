"""Training on the CUDA code path. Any mixing of devices is an error there."""

import os
import signal
import sys
from functools import partial

import pytest
import torch
from support.namespace import loopback_namespace
from support.processes import start
from support.runs import RESNET, metrics, saved
from support.simulated_gpu import jobs, variables_for
from support.tiny import TINY

from dist_reid import UserError, fit, load_config
from dist_reid.errors import Interrupted

pytestmark = pytest.mark.slow

SMALL = [
    *("data.path=builtin:demo", "data.train_identities=0:10", "data.test_identities=0:4"),
    *("clustering.k1=10", "train.epochs=2", "train.steps_per_epoch=4", "train.batch_size=16"),
]
# The default method and its smaller pretrained model, on smaller images.
DEFAULT = [*SMALL, "model.input_size=64x32"]
TINY_VIT = ["model.weights=random", "model.input_size=32x16", "model.options.patch_size=8"]
TINY_VIT += ["model.options.embed_dim=48", "model.options.depth=2"]
ON_CPU = ["device=cpu", "train.precision=fp32"]
TINY_ON_GPU = [*TINY, "device=cuda"]


def assert_same_run(folder, other, tolerance=1e-4):
    """The labels, the optimiser's moments and all other saved tensors, and each epoch's record."""
    torch.testing.assert_close(saved(folder), saved(other), rtol=tolerance, atol=tolerance)
    for record, expected in zip(metrics(folder), metrics(other), strict=True):
        for key in "clusters", "outliers", "eps", "loss", "mean_ap":
            assert record.get(key, 0) == pytest.approx(expected.get(key, 0), rel=1e-3), key


@pytest.fixture(scope="module")
def default(simulated, tmp_path_factory):
    config = load_config("small", DEFAULT)
    return simulated(jobs.watched_fit, config, tmp_path_factory.mktemp("default"))


def test_the_default_recipe_gives_the_cpus_result(default, tmp_path):
    fit(load_config("small", [*DEFAULT, *ON_CPU]), tmp_path)
    # Where a gradient is mere rounding, AdamW still steps by the learning rate.
    assert_same_run(default.run.folder, tmp_path, tolerance=1e-3)


def test_the_default_recipe_takes_the_gpus_own_routes(default):
    assert default.kernels >= {"pack", "scan", "rescore"}
    assert default.graph_replays == 2 * 8  # forwards and backwards, in each step


def test_a_default_step_never_waits_for_the_device(default):
    assert default.waits_by_step[:3] == [[], [], []]
    assert default.waits_by_step[3]  # An epoch's end does.


@pytest.mark.parametrize("model", [TINY_VIT, [*TINY_VIT[:2], *RESNET]], ids=["vit", "resnet"])
def test_the_papers_recipe_gives_the_cpus_result(simulated, model, tmp_path):
    settings = [*SMALL, *model, "calibration.k=4", "clustering.k2=3", "clustering.eps=0.41"]
    settings += ["train.epochs=1", "train.steps_per_epoch=2"]
    watched = simulated(jobs.watched_fit, load_config("market1501", settings), tmp_path / "gpu")
    fit(load_config("market1501", [*settings, *ON_CPU]), tmp_path / "cpu")
    assert_same_run(tmp_path / "gpu", tmp_path / "cpu", 1e-4 if model is TINY_VIT else 1e-2)
    assert "attend" in watched.kernels
    assert watched.waits_by_step == [[]]


@pytest.fixture(scope="module")
def tiny_on_cpu(tmp_path_factory):
    return fit(load_config("demo", TINY), tmp_path_factory.mktemp("cpu")).folder


def test_a_run_stopped_on_one_gpu_resumes_on_two(simulated, tiny_on_cpu, tmp_path):
    config = load_config("demo", TINY_ON_GPU)
    stop = partial(os.kill, simulated(os.getpid), signal.SIGUSR1)
    with pytest.raises(Interrupted, match="after step 2"):
        simulated(jobs.fit_until, 2, stop, config, tmp_path)
    arguments = "train", "--out", tmp_path, *TINY_ON_GPU
    with start(sys.executable, "-m", "dist_reid", *arguments, variables=variables_for(2)) as run:
        assert run.finish() == 0, run.output
        assert "Resuming" in run.output and "2 x cuda" in run.output
    assert_same_run(tmp_path, tiny_on_cpu)


def test_a_failure_aborts_every_nccl_communicator(simulated, tmp_path):
    made, aborted = simulated(
        jobs.groups_after_a_failure, load_config("demo", TINY_ON_GPU), tmp_path
    )
    assert len(made) > 1  # DeepSpeed's as well as ours
    assert made <= aborted


def test_with_faiss_nothing_needs_cupy(simulated, tiny_on_cpu, tmp_path):
    config = load_config("demo", [*TINY_ON_GPU, "clustering.backend=faiss"])
    simulated(jobs.without_cupy, partial(fit, config, tmp_path, ranks=1))
    assert_same_run(tmp_path, tiny_on_cpu)


def test_missing_cupy_is_named_before_any_work(simulated, tmp_path):
    config = load_config("demo", [*TINY_ON_GPU, f"data.path={tmp_path / 'not looked for'}"])
    with pytest.raises(UserError, match="needs CuPy"):
        simulated(jobs.without_cupy, partial(fit, config, tmp_path / "run", ranks=1))


def test_a_card_that_torch_has_no_code_for_is_named(simulated, tmp_path):
    work = partial(fit, load_config("demo", TINY_ON_GPU), tmp_path / "run", ranks=1)
    with pytest.raises(UserError, match=r"cuda:0, Simulated: it has compute capability 7\.0"):
        simulated(jobs.on_unsupported_card, work)
    assert not (tmp_path / "run").exists()


def test_slurm_tasks_that_share_a_gpu_are_refused(tmp_path):
    step = {"SLURM_STEP_NUM_TASKS": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}
    command = sys.executable, "-m", "dist_reid.train", "--out", tmp_path / "run", *TINY_ON_GPU

    def task(rank):
        place = {"SLURM_PROCID": rank, "SLURM_LOCALID": rank}
        return start(*inside, *command, variables=variables_for(1) | step | place)

    with loopback_namespace() as inside, task("0") as first, task("1") as second:
        assert (first.finish(), second.finish()) == (1, 1)
        assert (first.output + second.output).count("Ranks 0 and 1 would share the GPU") == 1
    assert not (tmp_path / "run").exists()
