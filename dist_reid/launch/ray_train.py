"""Ranks as Ray Train workers. The only module that imports Ray.

Train places the workers, which then make their process group as under any launcher. The driver
decides on restarts, since Train would retry a user's mistake, and wait for a lost node for ever.
"""

import io
import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import ray
import ray.train
import ray.train.torch
import torch
from ray._private.state import state
from ray.train.backend import Backend
from ray.train.collective import broadcast_from_rank_zero
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from dist_reid.config import Device
from dist_reid.console import console, say
from dist_reid.distributed.links import linked
from dist_reid.distributed.rendezvous import RankInfo, announced_store, process_group
from dist_reid.distributed.world import Listener, World
from dist_reid.errors import Interrupted, UserError
from dist_reid.inference.devices import check_driver, choose_device
from dist_reid.launch.environment import as_rank
from dist_reid.launch.failures import Failure, describe, root_cause
from dist_reid.launch.ray_mailbox import Mailbox
from dist_reid.launch.ray_plan import Capacity, Plan, first_plan, next_plan
from dist_reid.launch.signals import keeping_handlers, stop_on_signals

MOST_RESTARTS = 5  # in a row
_HEALTHY_SECONDS = 1800  # Workers that last this long end the row.
_POLL_SECONDS = 0.2
_CONNECT_SECONDS = 10


def run_on_ray[Result](
    function: Callable[..., Result],
    arguments: Sequence[Any],
    address: str,
    ranks: int | None,
    device: Device,
    listener: Listener | None = None,
) -> Result:
    """Call `function(*arguments, world, stop_requested)` on each worker; return rank 0's result.

    After the loss of a worker it is called again, on fewer if need be, and must resume by itself.
    """
    work = partial(function, *arguments)
    with stop_on_signals() as stop, _connected(address):
        plan = first = first_plan(_capacity(), ranks, device)
        say(f"Asking Ray for {plan}.")
        restarts = 0
        while True:
            attempt, began = _Attempt(work, plan, listener), time.monotonic()
            error = attempt.run(stop)
            if attempt.results:
                return attempt.results[0]
            if attempt.failures and (cause := root_cause(attempt.failures)).kind != "lost contact":
                raise cause.as_error()
            if stop.is_set():
                raise Interrupted("Stopped. The same command continues from the last checkpoint.")
            plan = next_plan(_capacity(), first)
            if error is None:
                say(f"Waiting for Ray to find room for {plan}.", "yellow")
                continue
            if "ModuleNotFoundError" in error:
                cause_line = error.rpartition("ModuleNotFoundError: ")[2].partition("\n")[0]
                raise UserError(f"On a Ray node: {cause_line}. Install dist-reid on every node.")
            restarts = 1 if time.monotonic() - began > _HEALTHY_SECONDS else restarts + 1
            if restarts > MOST_RESTARTS:
                raise UserError(f"Ray lost a worker {restarts} times. The last report:\n{error}")
            say("Ray lost a worker. Restarting from the last checkpoint.", "yellow")


@contextmanager
def _connected(address: str) -> Iterator[None]:
    if ray.is_initialized():
        yield
        return
    with keeping_handlers():  # Ray installs its own for SIGTERM.
        try:
            _probe(address)
            # The workers' logs stay with Ray. What the user should read comes by the mailbox.
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (OSError, ValueError, ray.exceptions.RayError) as error:
            raise UserError(
                f"Cannot join the Ray cluster at {address}: {error}\n"
                "On one of its nodes, give --ray auto. From elsewhere, use `ray job submit`."
            ) from error
    try:
        yield
    finally:
        ray.shutdown()


def _probe(address: str) -> None:
    """Fail at once where Ray would retry for minutes."""
    host, _, port = address.rpartition(":")
    if port.isdecimal() and "/" not in host:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()


def _capacity() -> Capacity:
    return Capacity(
        [node["Resources"] for node in ray.nodes() if node["Alive"]],
        ray.available_resources(),
        state.get_max_resources_from_cluster_config() or {},  # Ray has no public way to ask.
    )


class _Attempt:
    """One group of workers, from its start to its end."""

    def __init__(self, work: Callable[..., Any], plan: Plan, listener: Listener | None) -> None:
        self.results: list[Any] = []
        self.failures: list[Failure] = []
        self._work, self._plan, self._listener = work, plan, listener
        self._started = False

    def run(self, stop: threading.Event) -> str | None:
        """Pass on the workers' news until they end. Returns Train's account of a failure."""
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        options = {"num_cpus": 0, "scheduling_strategy": here}
        mailbox: Any = ray.remote(Mailbox).options(**options).remote()
        # Train wants a folder for its own records. Our checkpoints are in the run folder.
        with TemporaryDirectory(prefix="dist-reid-", ignore_cleanup_errors=True) as scratch:
            # As a task it can be cancelled, which ends the workers too.
            task = ray.remote(max_calls=1)(_fit).options(max_retries=0, **options)
            fitting = task.remote(self._work, self._plan, mailbox, scratch)
            try:
                while True:
                    ended, _ = ray.wait([fitting], timeout=_POLL_SECONDS)
                    self._read(ray.get(mailbox.collect.remote(stop.is_set())))
                    if ended:
                        return ray.get(fitting)
                    # Ray takes a while to see that a node has died, so a plan may count on one.
                    if not self._started and (stop.is_set() or not self._plan.fits(_capacity())):
                        return None
            finally:
                ray.cancel(fitting, force=True)
                ray.kill(mailbox)

    def _read(self, letters: list[tuple[str, Any]]) -> None:
        for subject, content in letters:
            self._started = True
            if subject == "text":
                console.out(content, end="")
            elif subject == "news" and self._listener:
                self._listener(content)
            elif subject == "failure":
                self.failures.append(Failure(*content))
            elif subject == "result":
                self.results.append(content)


class _Placement(Backend):
    share_cuda_visible_devices = True  # NCCL reaches a node's other GPUs directly only then.


class _WithoutGroup(ray.train.torch.TorchConfig):
    """Train's own group would be made before a worker could choose its network interface."""

    backend_cls = _Placement
    train_func_context = ExitStack  # does nothing, where Train's would touch a GPU unchecked


def _fit(work: Callable[..., Any], plan: Plan, mailbox: Any, scratch: str) -> str | None:
    no_retries: dict[str, Any] = {"max_failures": 0, "controller_failure_limit": 0}
    try:
        ray.train.torch.TorchTrainer(
            lambda: _work_as_rank(work, plan, mailbox),
            torch_config=_WithoutGroup(),
            scaling_config=ray.train.ScalingConfig(
                num_workers=plan.workers,
                use_gpu=plan.on_gpu,
                resources_per_worker={"CPU": plan.cpus},
            ),
            run_config=ray.train.RunConfig(
                storage_path=scratch,
                failure_config=ray.train.FailureConfig(**no_retries),
            ),
        ).fit()
    except ray.train.TrainingFailedError as error:
        cause = getattr(error, "controller_failure", None)
        if type(cause).__name__ != "WorkerGroupStartupTimeoutError":  # That is only a wait.
            return str(error)
    return None


def _work_as_rank(work: Callable[..., Any], plan: Plan, mailbox: Any) -> None:
    def post(subject: str, content: Any = None) -> None:
        ray.get(mailbox.post.remote(subject, content))

    post("started")
    stopped = mailbox.until_stopped.remote()
    context = ray.train.get_context()
    rank = context.get_world_rank()
    info = RankInfo(
        rank, context.get_world_size(), context.get_local_rank(), context.get_local_world_size()
    )
    console.file = _Forwarder(partial(post, "text"))  # type: ignore[assignment]
    with as_rank(rank, info.local_rank), ExitStack() as group:
        torch.set_num_threads(int(os.environ.get("OMP_NUM_THREADS") or max(plan.cpus, 1)))
        try:
            world = group.enter_context(_joined(info, plan.on_gpu)).heard_by(partial(post, "news"))
            result = work(world, lambda: bool(ray.wait([stopped], timeout=0)[0]))
        except Interrupted as error:
            post("failure", tuple(describe(error, rank)))
        except Exception as error:
            post("failure", tuple(describe(error, rank)))
            raise  # Train then ends the other workers.
        else:
            if rank == 0:
                post("result", result)


@contextmanager
def _joined(info: RankInfo, on_gpu: bool) -> Iterator[World]:
    device = torch.device("cpu")
    if on_gpu:
        check_driver()  # Without one, Train would hand out the CPU.
        device = choose_device(ray.train.torch.get_device())
        os.environ["LOCAL_RANK"] = str(device.index)  # DeepSpeed takes it for the GPU's number.
    store, host = announced_store(info, ray.util.get_node_ip_address(), broadcast_from_rank_zero)
    with linked(store, info.rank, info.size, host), process_group(store, info, device) as world:
        yield world


class _Forwarder(io.TextIOBase):
    def __init__(self, send: Callable[[str], None]) -> None:
        self._send = send

    def write(self, text: str) -> int:
        if text:
            self._send(text)
        return len(text)
