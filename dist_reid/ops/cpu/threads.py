"""One pool of threads for matrix products and compiled loops alike.

Each thread takes whole tiles and runs torch, BLAS and Numba on them single-threaded. A tile then
stays in its core's cache, and no library's idle threads spin against another's.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch
from threadpoolctl import ThreadpoolController


def spans(start: int, stop: int, size: int) -> list[slice]:
    """Consecutive slices of at most `size` that cover start to stop."""
    return [slice(first, min(first + size, stop)) for first in range(start, stop, size)]


def thread_map[Task, Result](work: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """`work` on every task, on as many threads as torch is set to use."""
    threads = torch.get_num_threads()
    with _blas().limit(limits=1):
        if threads == 1 or len(tasks) < 2:
            return [work(task) for task in tasks]
        try:
            with ThreadPoolExecutor(threads, initializer=_go_serial) as pool:
                return list(pool.map(work, tasks))
        finally:
            torch.set_num_threads(threads)  # new threads start from the last number set


def _go_serial() -> None:
    torch.get_num_threads()  # a thread's first call overwrites its setting, so make it now
    torch.set_num_threads(1)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
