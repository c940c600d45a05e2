"""How ranks find each other: the launcher's environment, a store, and the process group."""

import gc
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from dist_reid.distributed.links import CONNECT_SECONDS, exchange_through
from dist_reid.distributed.world import World
from dist_reid.errors import UserError

Store = dist.Store

_PATIENCE = timedelta(minutes=10)  # Nodes that import torch from a shared disk start far apart.
_meetings = count()


@dataclass(frozen=True)
class RankInfo:
    """A process among all the ranks, and among those of its machine."""

    rank: int
    size: int
    local_rank: int
    local_size: int


def launcher_rank_info() -> RankInfo | None:
    """The place that deepspeed, torchrun or srun gave this process, if one of them started it."""
    env = os.environ
    if "RANK" in env and "WORLD_SIZE" in env:
        return RankInfo(
            int(env["RANK"]),
            int(env["WORLD_SIZE"]),
            int(env.get("LOCAL_RANK", 0)),
            int(env.get("LOCAL_WORLD_SIZE") or env.get("LOCAL_SIZE") or 1),
        )
    # A batch script has SLURM_NTASKS too, but only a step has this. Neither a step's terminal
    # (srun --pty) nor a job on a Ray cluster that srun started is one of its ranks.
    tasks = int(env.get("SLURM_STEP_NUM_TASKS", 1))
    if tasks == 1 or "SLURM_PTY_PORT" in env or in_ray_job():
        return None
    # Slurm may show each task its own GPU alone, and has already divided the cores.
    local_rank = 0 if torch.cuda.device_count() == 1 else int(env["SLURM_LOCALID"])
    return RankInfo(int(env["SLURM_PROCID"]), tasks, local_rank, 1)


def in_ray_job() -> bool:
    # RAY_ADDRESS alone proves nothing: people export it in the shell that they submit from.
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def file_store(folder: Path, size: int) -> Store:
    """A meeting point for the ranks of one machine. It opens no port."""
    return dist.FileStore(str(folder / "store"), size)


def announced_store(
    info: RankInfo, host: str, broadcast: Callable[[Any], Any]
) -> tuple[Store, str]:
    """A meeting point on a free port of rank 0's `host`, and that host.

    `broadcast` must give every rank the value that rank 0 passes to it.
    """
    if info.rank == 0:
        store = dist.TCPStore(host, 0, is_master=True, timeout=_PATIENCE, wait_for_workers=False)
        broadcast((host, store.port))
        return store, host
    host, port = broadcast(None)
    try:
        store = dist.TCPStore(host, port, timeout=timedelta(seconds=CONNECT_SECONDS))
    except dist.DistError as error:
        raise UserError(
            f"{socket.gethostname()} cannot connect to the first rank at {host}:{port}:"
            f" {str(error).splitlines()[0]}\nAllow TCP between the hosts on all ports."
        ) from error
    store.set_timeout(_PATIENCE)
    return store, host


def launcher_store(info: RankInfo) -> Store:
    """A fresh meeting point at MASTER_ADDR:MASTER_PORT."""
    # torchrun's store outlives a restart of its ranks, and ours outlives a run.
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", 0)
    return dist.PrefixStore(f"dist_reid/{attempt}/{next(_meetings)}", _connect(info))


@cache
def _connect(info: RankInfo) -> Store:
    host, port = os.environ.get("MASTER_ADDR"), os.environ.get("MASTER_PORT")
    if not host or not port:
        raise UserError(
            f"This is one of {info.size} ranks, but they have nowhere to meet. Export MASTER_ADDR"
            " (the first node's name) and MASTER_PORT (a free port on it) before starting them."
        )
    # torchrun hosts the store itself, so if that does not answer, torchrun has died.
    hosted = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
    patience = timedelta(minutes=1) if hosted else _PATIENCE
    try:
        store, *_ = next(dist.rendezvous("env://", info.rank, info.size, timeout=patience))
    except dist.DistError as error:
        raise UserError(
            f"The ranks could not meet at {host}:{port}: {str(error).splitlines()[0]}\n"
            "Check MASTER_ADDR, and that no other job uses MASTER_PORT."
        ) from error
    store.set_timeout(_PATIENCE)
    return store


@contextmanager
def process_group(store: Store, info: RankInfo, device: torch.device) -> Iterator[World]:
    """Make the default process group, and remove it afterwards."""
    if dist.is_initialized():
        raise UserError(
            "This process already has a torch.distributed process group, and dist_reid makes its"
            " own. Call torch.distributed.destroy_process_group() first."
        )
    on_gpu = device.type == "cuda"
    if on_gpu:
        torch.cuda.set_device(device)
        _check_own_gpu(store, info, device)
    try:
        yield _join(store, info, device)
    except BaseException:
        if on_gpu and dist.is_initialized():
            # NCCL would wait for collectives that cannot finish. DeepSpeed has a communicator of
            # its own, and aborting them one by one can deadlock: this aborts all together.
            dist.distributed_c10d._abort_process_group()
        raise
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()
        if info.size > 1:
            # A gloo thread that frees a tensor while Python exits aborts the process. They end with
            # the last reference to their group, and DeepSpeed's engine holds one in a cycle.
            gc.collect()


def _join(store: Store, info: RankInfo, device: torch.device) -> World:
    on_gpu = device.type == "cuda"
    try:
        dist.init_process_group(
            "nccl" if on_gpu else "gloo",
            store=store,
            rank=info.rank,
            world_size=info.size,
            device_id=device if on_gpu else None,
        )
        return World.from_group(device)
    except dist.DistNetworkError:
        raise  # from the store, whose host has gone
    except RuntimeError as error:
        names = ["GLOO_SOCKET_IFNAME", *["NCCL_SOCKET_IFNAME"] * on_gpu]
        chosen = " and ".join(f"{name}={os.environ.get(name, '')}" for name in names)
        raise UserError(
            f"Rank {info.rank} on {socket.gethostname()} could not connect to the others with"
            f" {chosen}: {error}"
        ) from error


def _check_own_gpu(store: Store, info: RankInfo, device: torch.device) -> None:
    """Each rank may see a single GPU, numbered 0, so only the UUIDs tell whether they differ."""
    mine = f"{torch.cuda.get_device_properties(device).uuid} of {socket.gethostname()}"
    owners: dict[str, int] = {}
    for rank, gpu in enumerate(exchange_through(store, info.rank, info.size, "gpus")(mine)):
        if (owner := owners.setdefault(gpu, rank)) != rank:
            raise UserError(
                f"Ranks {owner} and {rank} would share the GPU {gpu}, and each needs its own. Start"
                " one rank for each GPU: under Slurm, as many tasks on a node as it has GPUs."
            )


def is_lost_contact(error: BaseException) -> bool:
    """Whether `error` says only that another rank has gone. gloo has no class for that."""
    return isinstance(error, dist.DistNetworkError) or (
        isinstance(error, RuntimeError)
        and any(sign in str(error) for sign in ("gloo/transport/", "ncclRemoteError"))
    )
