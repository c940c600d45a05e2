"""Starting programs from a test, waiting for them, and leaving none behind."""

import os
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

import psutil

PATIENCE = 600  # seconds; it only keeps a hang from lasting for ever


class Program:
    def __init__(self, process, log):
        self.process, self._log = process, log

    @property
    def output(self):
        """All that it has printed so far, on stdout and stderr."""
        return self._log.read_text()

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def wait_for(self, condition):
        wait_until(lambda: condition() or self.process.poll() is not None)
        assert condition(), self.output

    def finish(self):
        """Its exit status."""
        return self.process.wait(PATIENCE)


@contextmanager
def start(*command, variables=None, cwd=None):
    """Yield a running Program, which can import `support`, in a process group of its own.

    `variables` change its environment, and None removes one.
    """
    tests = str(Path(__file__).parents[1])
    path = os.pathsep.join(filter(None, [tests, os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": path, "PYTHONUNBUFFERED": "1", **(variables or {})}
    with NamedTemporaryFile() as log:
        process = subprocess.Popen(
            [*map(str, command)],
            env={name: value for name, value in environment.items() if value is not None},
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            yield Program(process, Path(log.name))
        finally:
            if process.poll() is None:
                end_tree(psutil.Process(process.pid))
            process.wait()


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


def end_tree(root):
    for process in [root, *root.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            process.kill()
