"""Changes to this process that last only as long as it is a rank."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from dist_reid.console import console


@contextmanager
def as_rank(rank: int, local_rank: int, **variables: str) -> Iterator[None]:
    """Set LOCAL_RANK and `variables`, and silence all ranks but the first.

    Afterwards the environment and the thread count are as they were, whoever changed them.
    """
    environment, threads, quiet = dict(os.environ), torch.get_num_threads(), console.quiet
    os.environ.update(variables, LOCAL_RANK=str(local_rank))
    console.quiet = quiet or rank != 0
    try:
        yield
    finally:
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)
        torch.set_num_threads(threads)
        console.quiet = quiet
