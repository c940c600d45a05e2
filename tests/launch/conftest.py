import json

import pytest
import torch
from safetensors.torch import load_file
from support.namespace import loopback_namespace
from support.tiny import TINY

from dist_reid import fit, load_config


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    """The tiny run on one rank, in this process."""
    return fit(load_config("demo", TINY), tmp_path_factory.mktemp("reference"))


@pytest.fixture
def check_run(reference):
    """Assert that a folder holds the reference run's epochs and weights."""

    def check(folder):
        lines = (folder / "metrics.jsonl").read_text().splitlines()
        assert [json.loads(line)["epoch"] for line in lines] == [1, 2]
        weights = load_file(folder / "model.safetensors")
        torch.testing.assert_close(weights, load_file(reference.model), rtol=0, atol=1e-4)

    return check


@pytest.fixture
def inside():
    with loopback_namespace() as words:
        yield words
