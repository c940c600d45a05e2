"""Signals that ask a run to save and stop."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from dist_reid.console import console

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)


@contextmanager
def stop_on_signals() -> Iterator[threading.Event]:
    """Yield an event that Ctrl-C, SIGTERM and SIGUSR1 set. A second Ctrl-C interrupts at once."""
    stop = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield stop  # Python gives signals to the main thread alone.
        return
    interrupted = False

    def request_stop(number: int, frame: object) -> None:
        nonlocal interrupted
        if number == signal.SIGINT:
            if interrupted:
                raise KeyboardInterrupt
            interrupted = True
            if not console.quiet:  # Unbuffered, since the signal may have come within a print.
                os.write(2, b"\nStopping at the next step. Ctrl-C again ends without saving.\n")
        stop.set()

    before = {number: signal.signal(number, request_stop) for number in STOP_SIGNALS}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
