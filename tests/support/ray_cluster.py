"""A Ray cluster on this machine that contacts nothing, in a loopback-only namespace."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from support.namespace import loopback_namespace
from support.processes import end_all, wait_until

RAY = str(Path(sys.executable).with_name("ray"))
ADDRESS = "127.0.0.1:6379"
DASHBOARD = "http://127.0.0.1:8265"


def offline_environment(home):
    """Without these settings, Ray reports usage and probes cloud metadata services."""
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        **os.environ,
        "HF_HOME": os.environ.get("HF_HOME", str(Path.home() / ".cache" / "huggingface")),
        "HOME": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "GLOO_SOCKET_IFNAME": "lo",
        "RAY_worker_niceness": "0",
    }


class RayCluster:
    def __init__(self, inside, home):
        self.home, self.nodes = home, []
        self._inside, self._environment = inside, offline_environment(home)

    def start(self, *command, **options):
        """Start a program that can reach the cluster. Its stdout holds all that it prints."""
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, **options}
        words = [*self._inside, *map(str, command)]
        return subprocess.Popen(words, env=self._environment, text=True, **options)

    def submit(self, *command, options=()):
        return self.start(RAY, "job", "submit", f"--address={DASHBOARD}", *options, "--", *command)

    def add_node(self, cpus):
        role = [f"--address={ADDRESS}"]
        if not self.nodes:
            self.start(RAY, "get-auth-token", "--generate").communicate()
            role = ["--head", "--dashboard-host=127.0.0.1", f"--temp-dir={self.home / 'ray'}"]
        # Two nodes of one host cannot share the agent's port.
        role.append(f"--dashboard-agent-listen-port={52365 + len(self.nodes)}")
        log = self.home / f"node{len(self.nodes)}.log"
        with log.open("w") as output:
            node = self.start(
                *(RAY, "start", "--block", *role, "--node-ip-address=127.0.0.1"),
                *("--disable-usage-stats", f"--num-cpus={cpus}", "--num-gpus=0"),
                "--object-store-memory=200000000",
                stdout=output,
            )
        self.nodes.append(node)
        wait_until(lambda: "--block" in log.read_text() or node.poll() is not None)
        assert node.poll() is None, log.read_text()
        return node

    def lose(self, node):
        """End every process of a node at once, as a power cut would."""
        if node.poll() is None:
            process = psutil.Process(node.pid)
            end_all([process, *process.children(recursive=True)])
        node.wait()


@contextmanager
def ray_cluster(cpus):
    """Yield a cluster of one node."""
    # Not pytest's folder: the paths of Ray's sockets must be short.
    with loopback_namespace() as inside, TemporaryDirectory(ignore_cleanup_errors=True) as home:
        cluster = RayCluster(inside, Path(home))
        try:
            cluster.add_node(cpus)
            yield cluster
        finally:
            for node in reversed(cluster.nodes):
                cluster.lose(node)
