"""The real torch and DeepSpeed, on stand-ins for the libraries of a driver too old for them."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support.processes import start
from support.tiny import TINY

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not torch.version.cuda, reason="this torch was built without CUDA"),
]

SOURCE = Path(__file__).parents[1] / "support" / "old_driver.c"


@pytest.fixture(scope="module")
def dist_reid(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    subprocess.run(["gcc", "-shared", "-fPIC", SOURCE, "-o", folder / "libcuda.so.1"], check=True)
    (folder / "libnvidia-ml.so.1").symlink_to("libcuda.so.1")

    def run(*arguments, **variables):
        variables |= {"LD_LIBRARY_PATH": str(folder), "CUDA_VISIBLE_DEVICES": None}
        with start(sys.executable, "-m", "dist_reid", *arguments, variables=variables) as program:
            return program.finish(), program.output

    return run


def test_the_default_device_is_refused_with_the_cause(dist_reid, tmp_path):
    status, output = dist_reid("train", "--out", tmp_path / "run", *TINY, "device=auto")
    assert status == 1
    assert output.startswith("error: This machine has a GPU, but torch"), output
    assert output.count("too old") == 1 and "device=cpu" in output
    assert not (tmp_path / "run").exists()


def test_the_cpu_trains_even_under_deepspeeds_launcher(dist_reid, check_run, tmp_path):
    status, output = dist_reid("train", "--out", tmp_path, *TINY, PYTORCH_NVML_BASED_CUDA_CHECK="1")
    assert status == 0, output
    check_run(tmp_path)


def test_doctor_names_the_driver_and_checks_the_rest(dist_reid):
    status, output = dist_reid("doctor", "--ranks", 1)
    assert status == 1
    assert "too old" in output and "See above for: device." in output
