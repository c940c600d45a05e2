import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from support.model_commands import write_workspace
from support.namespace import loopback_namespace
from support.tiny import TINY

from dist_reid import fit, load_config

PLUGIN = Path(__file__).parents[1] / "support" / "spread_loss.py"


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    """The tiny run on one rank, in this process."""
    return fit(load_config("demo", TINY), tmp_path_factory.mktemp("reference"))


@pytest.fixture
def check_run(reference):
    """Assert that a folder holds the epochs and weights of a run on one rank."""

    def check(folder, reference=reference):
        lines = (folder / "metrics.jsonl").read_text().splitlines()
        assert [json.loads(line)["epoch"] for line in lines] == [1, 2]
        weights = load_file(folder / "model.safetensors")
        torch.testing.assert_close(weights, load_file(reference.model), rtol=0, atol=1e-4)

    return check


@pytest.fixture(scope="session")
def reference_with_plugin(reference, tmp_path_factory):
    config = load_config("demo", [*TINY, f"plugins={PLUGIN}", "losses.spread=5"])
    run = fit(config, tmp_path_factory.mktemp("plugin"))
    with pytest.raises(AssertionError):
        torch.testing.assert_close(
            load_file(run.model), load_file(reference.model), rtol=0, atol=1e-4
        )
    return run


@pytest.fixture
def with_plugin(tmp_path):
    """The settings of `reference_with_plugin`, for a program that starts in `tmp_path`."""
    shutil.copy(PLUGIN, tmp_path / "mine.py")
    return [*TINY, "plugins=mine.py", "losses.spread=5"]


@pytest.fixture(scope="session")
def workspace(tmp_path_factory):
    return write_workspace(tmp_path_factory.mktemp("workspace"))


@pytest.fixture
def inside():
    with loopback_namespace() as words:
        yield words
