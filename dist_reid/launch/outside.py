"""A rank that deepspeed, torchrun or srun started. No process of ours stands above it.

So the ranks settle among themselves, in their store, which of them reports a failure.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import psutil
import torch

from dist_reid.config import Device
from dist_reid.console import console, say
from dist_reid.distributed.links import SILENCE_SECONDS, Links, linked
from dist_reid.distributed.rendezvous import RankInfo, launcher_store, process_group
from dist_reid.distributed.world import Listener
from dist_reid.errors import Interrupted, UserError
from dist_reid.inference.devices import choose_device
from dist_reid.launch.environment import as_rank
from dist_reid.launch.failures import Failure, describe

_POLL_SECONDS = 0.25
# A launcher ends all ranks once one exits, so the silent ones give the reporter a head start.
_HEAD_START_SECONDS = 1
_GRACE_SECONDS = 5  # For a rank to leave by itself after another has failed.
_ORPHAN_SECONDS = 10  # For the ranks of a killed launcher to save.


def run_as_rank[Result](
    function: Callable[..., Result],
    arguments: Sequence[Any],
    info: RankInfo,
    device: Device,
    stop: threading.Event | None = None,
    listener: Listener | None = None,
) -> Result:
    """Call `function(*arguments, world)` as the rank at `info`; with `stop`, pass its `is_set`.

    When ranks fail, one of them raises an error with a message, and the others an empty one.
    """
    extra = [stop.is_set] if stop else []
    with (
        as_rank(info.rank, info.local_rank),
        _watching(lambda done: _end_with_launcher(stop, done)),
        ExitStack() as group,
    ):
        if "OMP_NUM_THREADS" not in os.environ:
            torch.set_num_threads(_share_of_threads(info))
        board = _Board(info)
        try:
            with _watching(board.end_on_failure):
                chosen = choose_device(device, info.local_rank)
                first_host = os.environ["MASTER_ADDR"]
                links = group.enter_context(linked(board.store, info.rank, info.size, first_host))
                group.enter_context(_watching(partial(_end_on_lost_host, links, info.rank)))
                world = group.enter_context(process_group(board.store, info, chosen))
                return function(*arguments, world.heard_by(listener), *extra)
        except Exception as error:
            # The group still stands, so no rank has yet failed merely because this one left.
            failure = describe(error, info.rank)
            stopped = failure.kind == "interrupted"
            if not (info.rank == 0 if stopped else board.claim(failure)):
                board.leave()
                time.sleep(_HEAD_START_SECONDS)
                raise (Interrupted if stopped else UserError)("") from None
            if failure.kind == "lost contact":
                raise failure.as_error() from error
            raise
        finally:
            board.leave()


def _share_of_threads(info: RankInfo) -> int:
    share = max(torch.get_num_threads() // info.local_size, 1)
    if "RANK" in os.environ:
        return share
    return min(share, int(os.environ.get("SLURM_CPUS_PER_TASK", 1)))


class _Board:
    """Notices in the ranks' store. A RuntimeError from it means that its host has died."""

    def __init__(self, info: RankInfo) -> None:
        self.store = launcher_store(info)
        self._own = self.store.clone()  # A connection serves one thread at a time.
        self._info = info
        self._left = False

    def claim(self, failure: Failure) -> bool:
        """Whether this rank is the one to report."""
        if self._left or failure.kind == "echo":
            return False
        if failure.rank != 0:
            time.sleep(_POLL_SECONDS)  # What strikes all ranks is rank 0's to tell.
        try:
            return self._own.add("failed", 1) == 1
        except RuntimeError:
            return failure.rank == 1

    def end_on_failure(self, done: threading.Event) -> None:
        """End this process if another rank fails while it computes, or waits in a collective."""
        with suppress(RuntimeError):
            while not self._own.check(["failed"]):
                if done.wait(_POLL_SECONDS):
                    return
            self.leave()
        if not done.wait(_GRACE_SECONDS):
            os._exit(1)

    def leave(self) -> None:
        """Rank 0 hosts the store, and torch is noisy about losing it, so rank 0 leaves last."""
        if self._left:
            return
        self._left = True
        deadline = time.monotonic() + _GRACE_SECONDS
        with suppress(RuntimeError):
            self._own.add("left", 1)
            while self._info.rank == 0 and time.monotonic() < deadline:
                if self._own.add("left", 0) == self._info.size:
                    return
                time.sleep(0.01)


def _end_on_lost_host(links: Links, rank: int, done: threading.Event) -> None:
    """End this process, which would wait for ever, with the status that asks for a new attempt."""
    if (lost := links.wait_for_loss(done)) is None:
        return
    if all(rank < peer.rank for peer in links.peers.values() if peer != lost) and links.is_first:
        console.quiet = False
        say(
            f"error: Lost the host {lost}, which has restarted or been silent for"
            f" {SILENCE_SECONDS} s. The same command continues a run from its last checkpoint.",
            "red",
        )
    else:
        time.sleep(_HEAD_START_SECONDS)
    os._exit(os.EX_TEMPFAIL)


def _end_with_launcher(stop: threading.Event | None, done: threading.Event) -> None:
    """Save and stop if torchrun or deepspeed dies. Slurm ends the tasks of a dead srun itself."""
    if "TORCHELASTIC_RUN_ID" in os.environ:
        children = [os.getpid()]
    elif "CROSS_RANK" in os.environ:
        # The deepspeed command starts a helper on each node, and that starts the ranks.
        children = [os.getpid(), os.getppid()]
    else:
        return
    with suppress(psutil.NoSuchProcess, ProcessLookupError):
        parents = {child: psutil.Process(child).ppid() for child in children}
        while not any(_is_orphan(child, parent) for child, parent in parents.items()):
            if done.wait(_POLL_SECONDS):
                return
    if stop:
        stop.set()
    if not done.wait(_ORPHAN_SECONDS):
        os._exit(1)


def _is_orphan(child: int, known_parent: int) -> bool:
    # The parent may have died before we first looked. A child leads its own session or shares
    # its parent's, unless another process has adopted it.
    adopted = os.getsid(child) not in (child, os.getsid(known_parent))
    return adopted or psutil.Process(child).ppid() != known_parent


@contextmanager
def _watching(watch: Callable[[threading.Event], None]) -> Iterator[None]:
    """Run `watch` on a thread of its own. Its argument is set when it should return."""
    done = threading.Event()
    thread = threading.Thread(target=watch, args=(done,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
