"""Waiting for, and cleaning up after, the processes that a test starts."""

import time
from contextlib import suppress

import psutil

PATIENCE = 300  # seconds; it only keeps a hang from lasting for ever


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)


def has_ended(process):
    """An orphan stays a zombie in a container whose first process reaps nothing."""
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def end_all(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
