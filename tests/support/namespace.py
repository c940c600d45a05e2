"""A network with loopback alone, for programs that would listen on every interface."""

import shutil
import subprocess
from contextlib import contextmanager

import pytest

# Without a second address, getaddrinfo's AI_ADDRCONFIG finds no IPv4 and Slurm cannot start.
_SETUP = "ip link set lo up && ip address add 127.0.0.2/8 dev lo && echo ready && exec cat"


@contextmanager
def loopback_namespace():
    """Yield the words that run a command in a new namespace: `[*inside, "program", ...]`.

    The command keeps the process id that Popen reports. Skips where no namespace can be made.
    """
    if missing := [tool for tool in ("unshare", "nsenter", "ip") if not shutil.which(tool)]:
        pytest.skip(f"a network namespace needs {', '.join(missing)}")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(["unshare", "--net", "sh", "-c", _SETUP], text=True, **pipes) as holder:
        if holder.stdout.readline() != "ready\n":
            pytest.skip(f"cannot make a network namespace: {holder.stderr.read().strip()}")
        yield ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
