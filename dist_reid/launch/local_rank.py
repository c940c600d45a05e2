"""The program of a local rank. Its argument is the descriptor of a connection to its parent."""

import os
import pickle
import signal
import sys
import threading
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from typing import Any


def main(parent: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which decides.
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, lambda *_: stop.set())
    orders = parent.recv_bytes()
    threading.Thread(target=_listen, args=(parent, stop), daemon=True).start()

    # Only now torch, so that a signal or the parent's death is noticed while it loads.
    from dist_reid.console import console
    from dist_reid.launch.failures import describe
    from dist_reid.launch.local import News

    def report(outcome: Any) -> None:
        sys.stdout.flush()
        parent.send_bytes(pickle.dumps(outcome))  # send() would share tensors that die with us.

    task, rank, console.quiet = pickle.loads(orders)
    with ExitStack() as stack:
        try:
            world = stack.enter_context(task.join(rank))
            result = task.call(world.heard_by(lambda news: report(News(news))), stop.is_set)
            report(result if rank == 0 else None)
        except BaseException as error:
            report(describe(error, rank))
        # The parent ends all ranks together. Leaving earlier would fail the others' collectives.
        threading.Event().wait()


def _listen(parent: Connection, stop: threading.Event) -> None:
    """The parent's only further message asks for a stop. Its death ends this rank."""
    with suppress(EOFError, OSError):
        while parent.recv_bytes():
            stop.set()
    os._exit(1)


if __name__ == "__main__":
    os.set_inheritable(int(sys.argv[1]), False)
    main(Connection(int(sys.argv[1])))
