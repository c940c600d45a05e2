"""Two stock Debian hosts on this machine, joined by one cable and with no route out.

Each has its own name, /etc/hosts, processes and local disk. They share all other files.
"""

import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from support.namespace import PIPES, require, unavailable
from support.processes import start

ADDRESSES = {"first": "198.51.100.1", "second": "198.51.100.2"}
CABLE = "eth1"
SPARE = "spare"  # an interface that leads nowhere
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"])

_NAMESPACES = ["--net", "--uts", "--mount", "--pid"]
# The last program is the host's init. It reaps orphans, and its end is that of every process.
_BOOT = """
hostname "$1"
mount --bind "$2/hosts" /etc/hosts
mount --bind "$2/nsswitch.conf" /etc/nsswitch.conf
mount --bind "$2/disk" "$3"
mount -t tmpfs tmpfs /dev/shm
mount -t tmpfs tmpfs /run
ip link set lo up
echo ready
exec env --ignore-signal=CHLD cat
"""


class Host:
    def __init__(self, name, init, folder):
        self.name, self.address, self.init = name, ADDRESSES[name], init
        self.home = folder / "home"
        """Shared, as on a cluster."""
        self.local = folder / "local"
        """The same path on both hosts, and another disk on each."""
        self.disk = folder / name / "disk"
        """That disk, as the test sees it."""
        self.variables = {
            "PATH": PATH,
            "HOME": str(self.home),
            "HF_HOME": os.environ.get("HF_HOME", str(Path.home() / ".cache" / "huggingface")),
            "HF_HUB_OFFLINE": "1",
            "DIST_REID_CACHE": str(self.local / "cache"),
        }

    def inside(self, cwd=None):
        """The words that run a command here. Its process is a child of the one they start."""
        target = f"--target={self.init.pid}"
        return ["nsenter", target, *_NAMESPACES, "env", f"--chdir={cwd or self.home}"]

    def start(self, *command, variables=None, cwd=None):
        """As `processes.start`."""
        return start(*self.inside(cwd), *command, variables=self.variables | (variables or {}))

    def run(self, *command, **options):
        with self.start(*command, **options) as program:
            assert program.finish() == 0, program.output
            return program.output.strip()

    def processes(self):
        def namespace(process):
            with suppress(OSError):
                return Path(f"/proc/{process.pid}/ns/pid").readlink()

        own = namespace(self.init)
        return [one for one in psutil.process_iter() if namespace(one) == own and one != self.init]

    def has_cached_images(self):
        return any(path.is_file() for path in self.disk.glob("cache/**/*"))

    def power_on(self):
        self.run("ip", "address", "add", f"{self.address}/24", "dev", CABLE)

    def power_off(self):
        """Fall silent first, so that the other host hears of no closed connection."""
        self.run("ip", "address", "flush", "dev", CABLE)
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()


@contextmanager
def two_hosts():
    require("unshare", "nsenter", "ip", "mount", "hostname", path=PATH)
    with ExitStack() as stack:
        # Not pytest's folder: the paths of sockets must be short.
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="h", dir="/tmp")))
        folder.chmod(0o755)
        for name in "home", "local":
            (folder / name).mkdir()
        first, second = hosts = [stack.enter_context(_booted(name, folder)) for name in ADDRESSES]
        cable = ["ip", "link", "add", CABLE, "type", "veth", "peer", CABLE, "netns"]
        command = ["nsenter", f"--target={first.init.pid}", "--net", *cable, str(second.init.pid)]
        subprocess.run(command, check=True)
        for number, host in enumerate(hosts):
            host.run("ip", "link", "add", SPARE, "type", "veth")
            host.run("ip", "address", "add", f"203.0.113.{number + 1}/32", "dev", SPARE)
            for interface in CABLE, SPARE:
                host.run("ip", "link", "set", interface, "up")
            host.power_on()
        yield first, second


@contextmanager
def _booted(name, folder):
    own = folder / name
    (own / "disk").mkdir(parents=True)
    known = {"localhost": "127.0.0.1", **ADDRESSES, name: "127.0.1.1"}
    (own / "hosts").write_text("".join(f"{address} {host}\n" for host, address in known.items()))
    (own / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
    command = ["unshare", *_NAMESPACES, "--mount-proc", "--kill-child"]
    command += ["sh", "-ec", _BOOT, "boot", name, own, folder / "local"]
    with subprocess.Popen(command, text=True, **PIPES) as holder:
        if holder.stdout.readline() != "ready\n":
            unavailable(f"cannot make a host's namespaces: {holder.stderr.read().strip()}")
        (init,) = psutil.Process(holder.pid).children()
        yield Host(name, init, folder)


@contextmanager
def ssh_between(hosts):
    """Let the hosts log in to each other, with keys made for the purpose."""
    require("ssh", "sshd", "ssh-keygen", "pdsh", path=PATH)
    folder = hosts[0].home / "ssh"
    folder.mkdir()
    for key in "host", "user":
        hosts[0].run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key)
    (folder / "known").write_text(f"* {(folder / 'host.pub').read_text()}")
    options = f"-F none -i {folder}/user -o IdentitiesOnly=yes -o UserKnownHostsFile={folder}/known"
    real = hosts[0].run("sh", "-c", "command -v ssh")
    (folder / "ssh").write_text(f'#!/bin/sh\nexec {real} {options} "$@"\n')
    (folder / "ssh").chmod(0o755)
    with ExitStack() as stack:
        for host in hosts:
            profile = " ".join(f'"{name}={value}"' for name, value in host.variables.items())
            settings = [f"AuthorizedKeysFile={folder}/user.pub", "StrictModes=no"]
            settings += ["PasswordAuthentication=no", f"SetEnv={profile}", "PidFile=none"]
            host.run("mkdir", "/run/sshd")
            command = [host.run("sh", "-c", "command -v sshd"), "-D", "-e", "-f", "/dev/null"]
            command += ["-h", folder / "host", *(f"-o{setting}" for setting in settings)]
            server = stack.enter_context(host.start(*command))
            server.wait_for(lambda server=server: "Server listening" in server.output)
            host.variables["PATH"] = f"{folder}{os.pathsep}{PATH}"
        yield
