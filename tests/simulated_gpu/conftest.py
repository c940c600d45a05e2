import pytest
from support.simulated_gpu import simulated_machine


@pytest.fixture(scope="session")
def simulated():
    """Calls a function on a machine with two simulated GPUs."""
    with simulated_machine() as call:
        yield call
