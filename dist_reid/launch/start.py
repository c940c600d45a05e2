"""Chooses how the ranks of a job start: by an outside launcher, on Ray, or on this machine."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from dist_reid.config import Device
from dist_reid.console import say
from dist_reid.distributed.rendezvous import RankInfo, in_ray_job, launcher_rank_info
from dist_reid.distributed.world import Listener
from dist_reid.errors import UserError
from dist_reid.launch.local import check_ranks, run_locally
from dist_reid.launch.outside import run_as_rank
from dist_reid.launch.signals import stop_on_signals


def run_on_ranks[Result](
    function: Callable[..., Result],
    arguments: Sequence[Any],
    device: Device,
    *,
    ranks: int | None = None,
    ray: str | None = None,
    listener: Listener | None = None,
) -> Result:
    """Call `function(*arguments, world, stop_requested)` on every rank; return rank 0's result.

    Under deepspeed, torchrun or srun, this process is one of the ranks. Otherwise `ranks` of them
    start, by default one for each GPU: on the Ray cluster at the address `ray`, on that of the
    Ray job that this is, or on this machine. `listener` gets what rank 0 gives `world.notify`.
    """
    check_ranks(ranks)
    if info := given_rank_info(ranks, ray):
        with stop_on_signals() as stop:
            return run_as_rank(function, arguments, info, device, stop, listener)
    if ray or in_ray_job():
        from dist_reid.launch.ray_train import run_on_ray

        return run_on_ray(function, arguments, ray or "auto", ranks, device, listener)
    with stop_on_signals() as stop:
        return run_locally(function, arguments, ranks, device, stop.is_set, listener)


def given_rank_info(ranks: int | None, ray: str | None) -> RankInfo | None:
    """This process's place under an outside launcher, which the options must not contradict."""
    info = launcher_rank_info()
    if info is None or (not ray and ranks in (None, info.size)):
        return info
    if info.size == 1:
        return None  # Some platforms set RANK and WORLD_SIZE in every container.
    option = "--ray" if ray else f"--ranks {ranks}"
    raise UserError(
        f"A launcher has already started {info.size} ranks. Leave out {option}, or the launcher."
    )


def lasting_folder(folder: Path) -> Path:
    """`folder` as an absolute path, outside the copy of --working-dir that Ray will delete."""
    if not _is_rays_copy(folder.absolute()):
        return folder.absolute()
    if folder.is_absolute():
        raise UserError(f"Ray deletes {folder} after the job. Give an --out on shared storage.")
    lasting = Path.home() / folder
    say(f"Ray deletes this job's working folder, so the output goes to {lasting}.", "yellow")
    return lasting


def _is_rays_copy(path: Path) -> bool:
    return "/runtime_resources/working_dir_files/" in path.as_posix()
