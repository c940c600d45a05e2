"""A Ray cluster on two hosts, which contacts nothing else."""

from contextlib import ExitStack, contextmanager

from support.hosts import ADDRESSES, two_hosts

ADDRESS = f"{ADDRESSES['first']}:6379"
_NODE = ["--block", "--disable-usage-stats", "--num-cpus=1", "--num-gpus=0"]
_NODE += ["--object-store-memory=200000000"]


def keep_ray_offline(host):
    """Without these settings, Ray reports usage and probes cloud metadata services."""
    (host.home / "ray_bootstrap_config.yaml").write_text("{}")
    host.variables |= {
        "RAY_TMPDIR": str(host.local),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled",
        "RAY_worker_niceness": "0",
    }


def submit(head, *command, options=()):
    dashboard = "--address=http://127.0.0.1:8265"
    return head.start("ray", "job", "submit", dashboard, *options, "--", *command)


@contextmanager
def ray_cluster():
    """Yield two hosts with one CPU each. The first is the head, at ADDRESS, and takes jobs."""
    with two_hosts() as hosts, ExitStack() as stack:
        head = ["--head", f"--node-ip-address={hosts[0].address}", "--dashboard-host=127.0.0.1"]
        for host, role in zip(hosts, [head, [f"--address={ADDRESS}"]], strict=True):
            keep_ray_offline(host)
            # Ray would take a minute to give up on a silent host.
            host.variables |= {"RAY_AUTH_MODE": "token", "RAY_health_check_timeout_ms": "1500"}
            if role is head:
                host.run("ray", "get-auth-token", "--generate")
            node = stack.enter_context(host.start("ray", "start", *role, *_NODE))
            node.wait_for(lambda node=node: "--block" in node.output)
        yield hosts
