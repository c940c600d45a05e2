"""A real Slurm on two hosts. Its jobs may start Ray."""

import getpass
import os
import re
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
from support.hosts import PATH, two_hosts
from support.namespace import require
from support.ray_cluster import keep_ray_offline

SCRIPTS = Path(__file__).parents[2] / "cluster"
TWO_TASKS = ["--nodes=2", "--ntasks-per-node=1", "--gres=gpu:1", "--cpus-per-task=1"]
_PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch", "srun", "scontrol", "scancel", "sinfo")
# A node claims room for two jobs, whatever the machine has, and its GPUs are dummies.
# A requeued job waits for cred_expire seconds.
_CONFIGURATION = """
ClusterName=test
SlurmctldHost=first
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={local}/spool
SlurmctldPidFile={local}/slurmctld.pid
SlurmdPidFile={local}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MinJobAge=3600
MailProg=/bin/true
ReturnToService=2
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=first,second CPUs=2 RealMemory=64000 Gres=gpu:2
PartitionName=all Nodes=ALL Default=YES State=UP
"""
_GPUS = "".join(f"Name=gpu File=/dev/{name}\n" for name in ("null", "zero"))


class Slurm:
    def __init__(self, hosts, stack):
        self.hosts, self._stack, self._daemons = hosts, stack, []

    def run(self, *command, cwd=None):
        return self.hosts[0].run(*command, cwd=cwd)

    def show(self, job):
        """A job's fields, such as JobState, Restarts and ExitCode."""
        return dict(re.findall(r"(\w+)=(\S*)", self.run("scontrol", "show", "job", job)))

    def processes(self, job):
        def is_the_jobs(process):
            with suppress(psutil.Error):
                return process.environ().get("SLURM_JOB_ID") == job

        return [one for host in self.hosts for one in host.processes() if is_the_jobs(one)]

    def start_daemon(self, host, *command):
        self._daemons.append(self._stack.enter_context(host.start(*command)))

    def logs(self):
        return "\n".join(daemon.output for daemon in self._daemons)


class Job:
    def __init__(self, slurm, script, folder, *arguments):
        self.slurm = slurm
        command = ["sbatch", "--parsable", *TWO_TASKS, SCRIPTS / script, *arguments]
        self.id = slurm.run(*command, cwd=folder)
        self._log = folder / f"slurm-{self.id}.out"

    def log(self):
        return self._log.read_text() if self._log.exists() else str(self.slurm.show(self.id))

    def has_ended(self):
        return self.slurm.show(self.id)["JobState"] not in ("PENDING", "RUNNING", "COMPLETING")

    def wait_for(self, state, restarts):
        wait_until(self.has_ended, self.log)
        fields = self.slurm.show(self.id)
        assert (fields["JobState"], int(fields["Restarts"])) == (state, restarts), self.log()


def wait_until(condition, explain, seconds=600):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, explain()
        time.sleep(0.3)


@contextmanager
def two_node_slurm():
    require(*_PROGRAMS, path=PATH)
    with two_hosts() as hosts, ExitStack() as stack:
        first, folder = hosts[0], hosts[0].home
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "gres.conf").write_text(_GPUS)
        text = _CONFIGURATION.format(user=getpass.getuser(), folder=folder, local=first.local)
        (folder / "slurm.conf").write_text(text)
        # Variables of a real cluster, or of a job on it, must not reach this one.
        theirs = [name for name in os.environ if name.startswith(("SLURM", "SBATCH", "SRUN"))]
        for host in hosts:
            keep_ray_offline(host)
            host.variables |= dict.fromkeys(theirs) | {"SLURM_CONF": str(folder / "slurm.conf")}

        slurm = Slurm(hosts, stack)
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        slurm.start_daemon(first, "munged", "-F", f"--socket={folder}/munge.socket", *files)
        wait_until((folder / "munge.socket").exists, slurm.logs, 30)
        slurm.start_daemon(first, "slurmctld", "-D")
        for host in hosts:
            slurm.start_daemon(host, "slurmd", "-D")
        wait_until(lambda: slurm.run("sinfo", "-h", "--format=%T") == "idle", slurm.logs, 30)
        yield slurm
