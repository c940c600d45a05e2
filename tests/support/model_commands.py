"""The commands that run a finished model on ranks, and a check that they give one rank's result."""

import json

import numpy as np
import pytest
from support.runs import demo_rows, write_set
from support.simulated_gpu.jobs import command
from support.tiny import TINY

from dist_reid import fit, load_config

# Every path is relative, and so means nothing in another working folder.
COMMANDS = {
    "embed": ["embed", "run", "set/list.csv", "--out", "out.npz", "device=cpu"],
    "cluster": ["cluster", "run", "set/list.csv", "--out", "out.csv", "device=cpu"],
    "evaluate": ["evaluate", "run", "--data", "set/list.csv", "--json", "device=cpu"],
}


def write_workspace(folder):
    """The model `run`, and the labelled images `set/list.csv`."""
    fit(load_config("demo", [*TINY, "train.epochs=1"]), folder / "run")
    write_set(folder / "set", demo_rows(train=120, query=8, gallery=40))
    return folder


def check_command(name, folder, output):
    """`output` is all that the ranks printed. What they wrote is removed."""
    launched = _take_result(name, folder, output)
    status, printed = command(folder, *COMMANDS[name])
    assert status == 0
    assert launched == pytest.approx(_take_result(name, folder, printed), abs=1e-5)
    assert name == "evaluate" or output.count("Wrote ") == 1, output


def _take_result(name, folder, output):
    if name == "evaluate":
        (scores,) = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
        return [scores["mean_ap"], scores["rank1"], scores["protocol"]["description"]]
    file = folder / COMMANDS[name][4]
    if name == "cluster":
        result = file.read_text().splitlines()
    else:
        with np.load(file) as arrays:
            result = [*arrays["paths"].tolist(), *arrays["embeddings"].ravel().tolist()]
    file.unlink()
    return result
