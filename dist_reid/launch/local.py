"""Ranks on this machine alone. They meet through a file, and talk over loopback."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Pipe, wait
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch

from dist_reid.config import Device
from dist_reid.console import console
from dist_reid.distributed.rendezvous import RankInfo, file_store, process_group
from dist_reid.distributed.world import Listener, World
from dist_reid.errors import UserError
from dist_reid.inference.devices import choose_device
from dist_reid.launch.environment import as_rank
from dist_reid.launch.failures import Failure, root_cause

_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_POLL_SECONDS = 0.1
_GRACE_SECONDS = 2  # After one rank fails, for the others to tidy up and say what they saw.


def run_locally[Result](
    function: Callable[..., Result],
    arguments: Sequence[Any],
    ranks: int | None,
    device: Device,
    stop_requested: Callable[[], bool] | None = None,
    listener: Listener | None = None,
) -> Result:
    """Call the module-level `function(*arguments, world)` on each rank; return rank 0's result.

    By default there is a rank for each GPU, or one on a CPU. A single rank runs in this process.
    Given `stop_requested`, each rank gets one more argument, a function that gives its answer.
    """
    size = _count_ranks(ranks, device)
    with TemporaryDirectory(prefix="dist-reid-") as name:
        task = Task(function, arguments, device, size, Path(name), stop_requested is not None)
        if size == 1:
            with task.join(0) as world:
                return task.call(world.heard_by(listener), stop_requested)
        with ExitStack() as stack:
            children = [stack.enter_context(_Child(task, rank)) for rank in range(size)]
            return _supervise(children, stop_requested, listener)


def check_ranks(ranks: int | None) -> None:
    if ranks is not None and ranks < 1:
        raise UserError(f"--ranks must be at least 1, not {ranks}.")


def _count_ranks(ranks: int | None, device: Device) -> int:
    gpus = 0 if device == "cpu" else torch.cuda.device_count()
    if ranks is None:
        return max(gpus, 1)
    check_ranks(ranks)
    if 0 < gpus < ranks:
        raise UserError(
            f"{ranks} ranks need a GPU each, and this machine shows {gpus}."
            " Lower --ranks, or set device=cpu."
        )
    return ranks


@dataclass(frozen=True)
class Task:
    """What every local rank is to do."""

    function: Callable[..., Any]
    arguments: Sequence[Any]
    device: Device
    size: int
    folder: Path
    stoppable: bool

    @contextmanager
    def join(self, rank: int) -> Iterator[World]:
        store, info = file_store(self.folder, self.size), RankInfo(rank, self.size, rank, self.size)
        with (
            as_rank(rank, rank, GLOO_SOCKET_IFNAME=_LOOPBACK, NCCL_SOCKET_IFNAME=_LOOPBACK),
            process_group(store, info, choose_device(self.device, rank)) as world,
        ):
            yield world

    def call(self, world: World, stop_requested: Callable[[], bool] | None) -> Any:
        extra = [stop_requested] if self.stoppable else []
        return self.function(*self.arguments, world, *extra)


class News(NamedTuple):
    """What a rank passes to its parent's listener, ahead of its outcome."""

    content: Any


class _Child:
    """A rank in a new interpreter: multiprocessing's would run the caller's script again."""

    def __init__(self, task: Task, rank: int) -> None:
        self.rank = rank
        self.connection, theirs = Pipe()
        threads = str(max(torch.get_num_threads() // task.size, 1))
        variables = dict.fromkeys(
            ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"), threads
        )
        module = "dist_reid.launch.local_rank"
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(theirs.fileno())],
                env={**os.environ, **variables, "PYTHONPATH": os.pathsep.join(sys.path)},
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )
        self.connection.send((task, rank, console.quiet))

    def __enter__(self) -> "_Child":
        return self

    def __exit__(self, *exception: object) -> None:
        self.process.kill()
        self.process.wait()
        self.connection.close()
        console.show_cursor()  # Its progress bar may have hidden it.

    def request_stop(self) -> None:
        with suppress(OSError):  # If it has died, `receive` says so.
            self.connection.send("stop")

    def receive(self) -> Any:
        """News, the function's result, or a Failure."""
        try:
            return self.connection.recv()
        except (EOFError, OSError):
            code = self.process.wait()
        how = f"was ended by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
        hint = ", as happens when memory runs out" if code == -signal.SIGKILL else ""
        return Failure("death", self.rank, f"Rank {self.rank} {how}{hint}.")


def _supervise(
    children: list[_Child], stop_requested: Callable[[], bool] | None, listener: Listener | None
) -> Any:
    outcomes: dict[int, Any] = {}
    deadline = float("inf")
    while len(outcomes) < len(children) and time.monotonic() < deadline:
        running = [child for child in children if child.rank not in outcomes]
        if stop_requested and stop_requested():
            stop_requested = None
            for child in running:
                child.request_stop()
        ready = wait([child.connection for child in running], _POLL_SECONDS)
        for child in (child for child in running if child.connection in ready):
            outcome = child.receive()
            if isinstance(outcome, News):
                if listener:
                    listener(outcome.content)
                continue
            outcomes[child.rank] = outcome
            if isinstance(outcome, Failure) and outcome.kind != "interrupted":
                deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
    if failures := [outcome for outcome in outcomes.values() if isinstance(outcome, Failure)]:
        raise root_cause(failures).as_error()
    return outcomes[0]
