"""Small functions to run on ranks. As a script, it runs one under an outside launcher."""

import os
import signal
import sys
import time
from pathlib import Path

import torch

from dist_reid.console import say
from dist_reid.errors import Interrupted, UserError


def describe_ranks(world):
    say(f"hello from {world.rank}")
    total = world.gather_rows(torch.tensor([world.rank + 1])).sum()
    return total, world.gather_objects((os.environ["LOCAL_RANK"], torch.get_num_threads()))


def print_interfaces(world, stop_requested):
    assert world.gather_objects(world.rank) == [0, 1]
    print(f"gloo {os.environ['GLOO_SOCKET_IFNAME']}, NCCL {os.environ['NCCL_SOCKET_IFNAME']}")


def fail(how, world):
    """Rank 1 goes wrong, while rank 0 waits for it."""

    def go_wrong():
        if world.rank == 1:
            if how == "killed":
                os.kill(os.getpid(), signal.SIGKILL)
            raise UserError("The folder is empty.") if how == "mistake" else KeyError("a bug")

    if how == "shared bug":
        world.on_each(go_wrong)
    go_wrong()
    if how == "bug":
        time.sleep(600)  # as in an NCCL collective, which does not notice a peer's exit
    world.gather_objects(None)


def run_until_stopped(folder, world, stop_requested):
    Path(folder, f"{os.getpid()}.pid").touch()
    while not world.any(stop_requested())[0]:
        time.sleep(0.05)
    Path(folder, f"{world.rank}.saved").touch()
    raise Interrupted("Saved and stopped.")


def never_stop(folder, world, stop_requested):
    run_until_stopped(folder, world, lambda: False)


if __name__ == "__main__":
    from support import rank_programs

    from dist_reid.distributed.rendezvous import launcher_rank_info
    from dist_reid.launch.local import run_locally
    from dist_reid.launch.outside import run_as_rank
    from dist_reid.launch.signals import stop_on_signals

    name, *arguments = [word for word in sys.argv[1:] if not word.startswith("--local_rank")]
    function = getattr(rank_programs, name)
    try:
        with stop_on_signals() as stop:
            if info := launcher_rank_info():
                run_as_rank(function, arguments, info, "cpu", None if name == "fail" else stop)
            else:
                run_locally(function, arguments, 2, "cpu", stop.is_set)
    except (UserError, Interrupted) as error:
        print(error, file=sys.stderr)
        sys.exit(75 if isinstance(error, Interrupted) else 1)
