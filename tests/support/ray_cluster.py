"""Ray clusters on this machine that contact nothing, in a loopback-only namespace."""

import os
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from support.namespace import loopback_namespace
from support.processes import end_tree, start

RAY = Path(sys.executable).with_name("ray")
ADDRESS = "127.0.0.1:6379"
_STORE_BYTES = 200_000_000

# `ray start` refuses to join a second node under the settings that keep Ray offline.
_TWO_NODES = f"""
import time
from ray.cluster_utils import Cluster
node = dict(num_cpus=1, num_gpus=0, node_ip_address="127.0.0.1", object_store_memory={_STORE_BYTES})
head = dict(gcs_server_port=6379, include_dashboard=False)
cluster = Cluster(initialize_head=True, head_node_args=node | head)
second = cluster.add_node(**node)
print("second raylet:", second.all_processes["raylet"][0].process.pid, flush=True)
time.sleep(3600)
"""


def offline_environment(home):
    """Without these settings, Ray reports usage and probes cloud metadata services."""
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HF_HOME": os.environ.get("HF_HOME", str(Path.home() / ".cache" / "huggingface")),
        "HOME": str(home),
        "RAY_TMPDIR": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "GLOO_SOCKET_IFNAME": "lo",
        "RAY_worker_niceness": "0",
    }


class RayCluster:
    def __init__(self, inside, home):
        self.home = home
        self._inside, self._variables = inside, offline_environment(home)

    def start(self, *command, **options):
        """As `processes.start`, for a program that can reach the cluster."""
        return start(*self._inside, *command, variables=self._variables, **options)

    def submit(self, *command, options=()):
        dashboard = "--address=http://127.0.0.1:8265"
        return self.start(RAY, "job", "submit", dashboard, *options, "--", *command)

    def lose_second_node(self):
        """End its raylet and workers at once, as a power cut would."""
        pid = self.server.output.partition("second raylet:")[2].split()[0]
        end_tree(psutil.Process(int(pid)))


@contextmanager
def ray_cluster(nodes=1):
    """Two CPUs at ADDRESS: on one node that takes jobs, or on two nodes without a dashboard."""
    # Not pytest's folder: the paths of Ray's sockets must be short.
    with loopback_namespace() as inside, TemporaryDirectory(ignore_cleanup_errors=True) as home:
        cluster = RayCluster(inside, Path(home))
        with cluster.start(RAY, "get-auth-token", "--generate") as token:
            assert token.finish() == 0
        if nodes == 1:
            ready = "--block"
            command = [RAY, "start", "--head", "--block"]
            command += ["--node-ip-address=127.0.0.1", "--dashboard-host=127.0.0.1"]
            command += ["--disable-usage-stats", "--num-cpus=2", "--num-gpus=0"]
            command += [f"--object-store-memory={_STORE_BYTES}"]
        else:
            ready, command = "second raylet:", [sys.executable, "-c", _TWO_NODES]
        with cluster.start(*command) as cluster.server:
            cluster.server.wait_for(lambda: ready in cluster.server.output)
            yield cluster
