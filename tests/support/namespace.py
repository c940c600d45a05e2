"""A network with loopback alone, for programs that would listen on every interface."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest

PIPES = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
# Without a second address, getaddrinfo's AI_ADDRCONFIG finds no IPv4.
_SETUP = "ip link set lo up && ip address add 127.0.0.2/8 dev lo && echo ready && exec cat"


def unavailable(reason):
    """Skip the test, or fail it if CI=true."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def require(*programs, path=None):
    if missing := [name for name in programs if not shutil.which(name, path=path)]:
        unavailable(f"needs {', '.join(missing)}")


@contextmanager
def loopback_namespace():
    """Yield the words that run a command in a new namespace: `[*inside, "program", ...]`.

    The command keeps the process id that Popen reports.
    """
    require("unshare", "nsenter", "ip")
    with subprocess.Popen(["unshare", "--net", "sh", "-c", _SETUP], text=True, **PIPES) as holder:
        if holder.stdout.readline() != "ready\n":
            unavailable(f"cannot make a network namespace: {holder.stderr.read().strip()}")
        yield ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
