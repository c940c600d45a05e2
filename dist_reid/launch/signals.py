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

    with keeping_handlers():
        for number in _ours_to_handle():
            signal.signal(number, request_stop)
        yield stop


@contextmanager
def keeping_handlers() -> Iterator[None]:
    """Put the stop signals' handlers back afterwards."""
    before = {number: signal.getsignal(number) for number in _ours_to_handle()}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def _ours_to_handle() -> tuple[signal.Signals, ...]:
    # Python gives signals to the main thread alone.
    return STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
