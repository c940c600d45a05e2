import shutil

import pytest
from support.runs import run


@pytest.fixture(scope="session")
def plain_run(tmp_path_factory):
    """The folder of the tiny run. Tests only read it."""
    folder = tmp_path_factory.mktemp("plain")
    run(folder)
    return folder


@pytest.fixture
def finished(plain_run, tmp_path):
    """A copy of that folder."""
    return shutil.copytree(plain_run, tmp_path / "finished")
