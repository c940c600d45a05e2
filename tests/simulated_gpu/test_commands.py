"""Each command gives on a simulated GPU what it gives on the CPU."""

import re
from functools import partial

import numpy as np
import pytest
import torch
import typer
from support.model_commands import write_workspace
from support.simulated_gpu import jobs

from dist_reid import Encoder, UserError, cli

pytestmark = pytest.mark.slow

# To add a command, add its line. It runs in a folder with the model `run` and the labelled
# `set/list.csv`. What it prints is compared, and so is a file that it writes as `out.*`.
COMMANDS = [
    "embed run set/list.csv --out out.npz",
    "evaluate run --data set/list.csv --json",
    "evaluate run --data set/list.csv --json --rerank",
    "search run --gallery set --query set/0000.jpg --json",
    "search run --gallery set --query set/0000.jpg --json --top 150",
    "cluster run set/list.csv --out out.csv",
    "review run set/list.csv --out out.csv --count 10",
    "identify run --gallery set/list.csv --query set --out out.csv",
    "xqda --data set/list.csv --model run --method euclidean --json",
]
SEARCHING = [
    line for line in COMMANDS if re.search("^(search|cluster|review|identify)|--rerank", line)
]
# These leave the GPU alone, and need only work beside one.
ON_THE_CPU = ["config default", "inspect set", "report run", "export run --out model.onnx"]
TESTED_APART = {"train", "doctor", "crop"}  # `crop` loads no torch.
NUMBER = re.compile(r"-?\d+\.\d+(?:e-?\d+)?")


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return write_workspace(tmp_path_factory.mktemp("workspace"))


def results(folder, output):
    """The text without its decimals, and all the numbers, of what a command printed and wrote."""
    arrays = []
    for file in sorted(folder.glob("out.*")):
        if file.suffix == ".npz":
            with np.load(file) as saved:
                arrays.append(saved["embeddings"].ravel())
        else:
            output += file.read_text()
        file.unlink()
    assert output or arrays
    printed = [float(number) for number in NUMBER.findall(output)]
    return NUMBER.sub("#", output), np.concatenate([printed, *arrays])


def check_against_cpu(workspace, line, on_gpu):
    status, output = on_gpu(workspace, *line.split())
    assert status == 0
    text, numbers = results(workspace, output)
    status, output = jobs.command(workspace, *line.split(), "device=cpu")
    assert status == 0
    expected_text, expected_numbers = results(workspace, output)
    assert text == expected_text
    np.testing.assert_allclose(numbers, expected_numbers, atol=1e-4)


def test_no_command_is_left_out():
    listed = {line.split()[0] for line in COMMANDS + ON_THE_CPU} | TESTED_APART
    assert set(typer.main.get_command(cli.app).commands) <= listed


@pytest.mark.parametrize("line", COMMANDS)
def test_a_command_gives_the_cpus_result(simulated, workspace, line):
    check_against_cpu(workspace, line, partial(simulated, jobs.command_on_gpu))


@pytest.mark.parametrize("line", SEARCHING)
def test_with_faiss_a_command_needs_no_cupy(simulated, workspace, line):
    on_gpu = partial(simulated, jobs.without_cupy, jobs.command_on_gpu)
    check_against_cpu(workspace, f"{line} clustering.backend=faiss", on_gpu)


@pytest.mark.parametrize("line", ON_THE_CPU)
def test_a_command_without_a_device_works_beside_a_gpu(simulated, workspace, line):
    assert simulated(jobs.command, workspace, *line.split())[0] == 0


def test_doctor_checks_the_kernel_and_the_compiler(simulated, workspace):
    status, output = simulated(jobs.command, workspace, "doctor", "--ranks", 1)
    verdicts = {line.split()[1]: line.split()[0] for line in output.splitlines()}
    assert status == 0, output
    assert verdicts["device"] == verdicts["kernel"] == verdicts["compiler"] == "ok"


@pytest.mark.parametrize(
    ("device", "index"), [("cuda", 0), (torch.device("cuda"), 0), (torch.device("cuda:1"), 1)]
)
def test_an_encoder_takes_any_name_for_a_gpu(simulated, workspace, device, index):
    files = sorted(workspace.glob("set/000*.jpg"))
    chosen, embeddings = simulated(jobs.encode, workspace / "run", files, device)
    assert chosen == torch.device("cuda", index)
    expected = Encoder.load(workspace / "run", device="cpu")(files)
    np.testing.assert_allclose(embeddings, expected, atol=1e-5)


def test_a_gpu_that_is_not_there_is_refused(simulated, workspace):
    with pytest.raises(UserError, match="There is no cuda:2"):
        simulated(jobs.encode, workspace / "run", [], torch.device("cuda:2"))
