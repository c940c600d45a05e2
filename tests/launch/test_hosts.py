"""Ranks on two hosts whose own names resolve to 127.0.1.1, with nothing exported."""

import re
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from support import rank_programs
from support.hosts import CABLE, SPARE, ssh_between, two_hosts
from support.runs import assert_same, checkpoints, metrics
from support.tiny import TINY

import dist_reid
from dist_reid import fit, load_config

pytestmark = pytest.mark.slow

TRAIN = Path(dist_reid.__file__).with_name("train.py")
STEPS = 60
ONE_LONG_EPOCH = [*TINY, "train.epochs=1", f"train.steps_per_epoch={STEPS}"]


@pytest.fixture
def hosts():
    with two_hosts() as hosts:
        yield hosts


def test_torchrun_loses_a_host_in_mid_epoch_and_deepspeed_finishes_the_run(hosts, tmp_path):
    first, second = hosts
    out = tmp_path / "a run"
    arguments = [TRAIN, "--out", out, *ONE_LONG_EPOCH]
    torchrun = ["torchrun", "--nnodes=2", "--master-addr=first"]
    with (
        first.start(*torchrun, "--node-rank=0", *arguments, "train.checkpoint_minutes=0") as run,
        second.start(*torchrun, "--node-rank=1", *arguments, "train.checkpoint_minutes=0"),
    ):
        run.wait_for(lambda: checkpoints(out))
        second.power_off()
        assert run.finish() != 0
        assert run.output.count(f"Lost the host second at {second.address}") == 1, run.output
    assert first.has_cached_images() and second.has_cached_images()

    second.power_on()
    (tmp_path / "hostfile").write_text("first slots=1\nsecond slots=1\n")
    with ssh_between(hosts):
        output = first.run("deepspeed", "--hostfile", tmp_path / "hostfile", *arguments)
    assert output.count("2 x cpu") == 1
    assert 0 < int(re.search(r"after\s+step\s+(\d+)", output)[1]) < STEPS
    assert [record["epoch"] for record in metrics(out)] == [1]
    undisturbed = fit(load_config("demo", ONE_LONG_EPOCH), tmp_path / "one rank")
    assert_same(out, undisturbed.folder, 1e-4, but="optimizer")


def run_on_both(hosts, program, **variables):
    """Each host's exit status and output."""
    variables |= {"WORLD_SIZE": "2", "MASTER_ADDR": "first", "MASTER_PORT": "29500"}
    with ExitStack() as stack:
        command = [sys.executable, rank_programs.__file__, program]
        ranks = [
            stack.enter_context(host.start(*command, variables=variables | {"RANK": str(rank)}))
            for rank, host in enumerate(hosts)
        ]
        return [rank.finish() for rank in ranks], [rank.output for rank in ranks]


def test_gloo_and_nccl_are_given_the_interface_between_the_hosts(hosts):
    codes, outputs = run_on_both(hosts, "print_interfaces")
    assert codes == [0, 0], outputs
    assert all(f"gloo {CABLE}, NCCL ={CABLE}\n" in output for output in outputs)


def test_a_failure_to_connect_names_the_addresses_once(hosts):
    codes, outputs = run_on_both(hosts, "print_interfaces", GLOO_SOCKET_IFNAME=SPARE)
    assert codes == [1, 1]
    both = "".join(outputs)
    assert both.count("cannot connect") == 1, both
    assert "first at 203.0.113.1 (spare) cannot connect to second at 203.0.113.2 (spare)" in both
    assert "lost contact" not in both and "Traceback" not in both
