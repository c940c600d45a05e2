"""A simulated GPU, on which the unmodified product takes its CUDA code path.

Its tensors say `cuda:N`, compute on the CPU, refuse to mix devices, and record each wait for the
device. The search kernels run in their emulator, and gloo stands in for NCCL. It is blind to
autocast, streams, real graph capture, Inductor and NCCL itself.

It changes torch for good, so it lives in processes of its own.
"""

import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path

STARTUP = Path(__file__).with_name("startup")  # Its sitecustomize.py installs the simulation.


def variables_for(gpus):
    """The environment in which any Python program has that many simulated GPUs."""
    folders = [str(STARTUP), str(STARTUP.parents[2]), os.environ.get("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, folders)), "SIMULATED_GPUS": str(gpus)}


@contextmanager
def simulated_machine(gpus=2):
    """Yield `call(function, *arguments, **options)`, which runs on a machine with such GPUs.

    The function must be importable, as those in `support` and `dist_reid` are. All calls share
    one process.
    """
    with ProcessPoolExecutor(1, get_context("spawn"), _start, (gpus,)) as pool:
        yield lambda *call, **options: pool.submit(*call, **options).result()


def _start(gpus):
    from support.simulated_gpu.runtime import install

    os.environ["SIMULATED_GPUS"] = str(gpus)
    install()
