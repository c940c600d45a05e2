import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    for item in items:
        if "reid_data" in item.fixturenames:
            item.add_marker(pytest.mark.real_data)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["DIST_REID_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def golden():
    """The folder of outputs from the FCM authors' program."""
    folder = Path(__file__).parents[2] / "shared" / "golden"
    if not folder.is_dir():
        pytest.skip("the reference outputs are not beside the checkout")
    return folder


@pytest.fixture(scope="session")
def reid_data():
    if "REID_DATA" not in os.environ:
        pytest.skip("REID_DATA does not name a folder of real data sets")
    return Path(os.environ["REID_DATA"])
