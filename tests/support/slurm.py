"""A real one-node Slurm, in a network of its own. Its jobs may start Ray."""

import getpass
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from support.namespace import loopback_namespace
from support.ray_cluster import offline_environment

_PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch", "srun", "scontrol", "scancel", "sinfo")
# The node claims room for two jobs, whatever the machine has, and its GPUs are dummies.
# A requeued job waits for cred_expire seconds.
_CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket,cred_expire=5
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MinJobAge=3600
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=node NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=64000 Gres=gpu:4
PartitionName=all Nodes=node Default=YES State=UP
"""
_GPUS = "".join(f"Name=gpu File=/dev/{name}\n" for name in ("null", "zero", "full", "random"))


class Slurm:
    def __init__(self, inside, environment):
        self._inside, self._environment = inside, environment

    def run(self, *command, cwd=None):
        done = subprocess.run(
            [*self._inside, *map(str, command)],
            env=self._environment,
            cwd=cwd,
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def show(self, job):
        """A job's fields, such as JobState, Restarts and ExitCode."""
        return dict(re.findall(r"(\w+)=(\S*)", self.run("scontrol", "show", "job", job)))

    @contextmanager
    def daemon(self, log, *command):
        with log.open("w") as file:
            process = subprocess.Popen(
                [*self._inside, *command], env=self._environment, stdout=file, stderr=file
            )
        try:
            yield
        finally:
            process.terminate()
            process.wait(30)


def wait_until(condition, explain, seconds=600):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, explain()
        time.sleep(0.2)


@contextmanager
def one_node_slurm():
    """Yield a `Slurm`. Where none can run, the test is skipped, or fails if CI=true."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"])
    with ExitStack() as stack:
        try:
            if missing := [name for name in _PROGRAMS if not shutil.which(name, path=path)]:
                pytest.skip(f"Slurm is not installed: there is no {', '.join(missing)}")
            inside = stack.enter_context(loopback_namespace())
        except pytest.skip.Exception as absence:
            if os.environ.get("CI") == "true":
                pytest.fail(f"CI must run Slurm, but {absence}")
            raise
        # Not pytest's folder: a socket's path must be short.
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="slurm-", dir="/tmp")))
        folder.chmod(0o755)
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "gres.conf").write_text(_GPUS)
        settings = folder / "slurm.conf"
        settings.write_text(_CONFIGURATION.format(user=getpass.getuser(), folder=folder))
        # Variables of a real cluster, or of a job on it, must not reach this one.
        variables = {
            name: value
            for name, value in (os.environ | offline_environment(folder)).items()
            if not name.startswith(("SLURM", "SBATCH", "SRUN"))
        }
        variables |= {"PATH": path, "SLURM_CONF": str(settings)}
        slurm = Slurm(inside, variables)

        def logs():
            return "\n".join(log.read_text() for log in folder.glob("*.log"))

        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        munged = ["munged", "--foreground", f"--socket={folder}/munge.socket", *files]
        stack.enter_context(slurm.daemon(folder / "munged.log", *munged))
        wait_until((folder / "munge.socket").exists, logs, 30)
        stack.enter_context(slurm.daemon(folder / "slurmctld.log", "slurmctld", "-D"))
        stack.enter_context(slurm.daemon(folder / "slurmd.log", "slurmd", "-D", "-N", "node"))
        wait_until(lambda: slurm.run("sinfo", "--noheader", "--format=%T") == "idle", logs, 30)
        try:
            yield slurm
        finally:
            slurm.run("scancel", "--partition=all")
            wait_until(lambda: not slurm.run("squeue", "--noheader"), logs, 60)
