"""Chooses how the ranks of a job start: by an outside launcher, on Ray, or on this machine."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from dist_reid.config import DEMO_DATA, Config
from dist_reid.console import say
from dist_reid.distributed.rendezvous import Place, in_ray_job, launcher_place
from dist_reid.errors import UserError
from dist_reid.jobs import doctor
from dist_reid.launch.local import check_ranks, run_locally
from dist_reid.launch.outside import run_as_rank
from dist_reid.launch.signals import stop_on_signals
from dist_reid.recipes import override
from dist_reid.training.run_folder import default_folder

_SMALLEST_AUTO_BATCH = 64  # It divides the others.


@dataclass(frozen=True)
class Run:
    """A finished run."""

    folder: Path
    metrics: list[dict[str, Any]]
    """A record for each epoch, as in metrics.jsonl."""

    @property
    def model(self) -> Path:
        return self.folder / "model.safetensors"


def fit(
    config: Config,
    out: str | os.PathLike[str] | None = None,
    *,
    ranks: int | None = None,
    ray: str | None = None,
) -> Run:
    """Train in the run folder `out`, or continue the run that is there.

    Under deepspeed, torchrun or srun, this process is one of the ranks. Otherwise `ranks` of them
    start, by default one for each GPU: on the Ray cluster at the address `ray`, on that of the
    Ray job that this is, or on this machine. A stop signal saves, and raises Interrupted.
    """
    check_ranks(ranks)
    config = _with_absolute_paths(config)
    folder = _lasting(Path(out or default_folder(config)).expanduser())
    arguments = (config, folder)
    if place := _given_place(ranks, ray):
        with stop_on_signals() as stop:
            return Run(folder, run_as_rank(_train, arguments, place, config.device, stop))
    if ray or in_ray_job():
        from dist_reid.launch.ray_train import run_on_ray

        batch = config.train.batch_size
        batch = _SMALLEST_AUTO_BATCH if batch == "auto" else batch
        return Run(
            folder, run_on_ray(_train, arguments, ray or "auto", ranks, config.device, batch)
        )
    with stop_on_signals() as stop:
        return Run(folder, run_locally(_train, arguments, ranks, config.device, stop.is_set))


def run_doctor(ranks: int | None = None) -> None:
    """Check this machine, or under a launcher all of its machines. Faults raise UserError."""
    if place := _given_place(ranks, None):
        run_as_rank(doctor.examine, (), place, "auto")
    else:
        default = torch.cuda.device_count() or 2  # A collective needs two to prove anything.
        run_locally(doctor.examine, (), default if ranks is None else ranks, "auto")


def _train(*arguments: Any) -> list[dict[str, Any]]:
    # Seconds of imports, which only a rank needs, and during which a signal must not kill it.
    from dist_reid.training.loop import train

    return train(*arguments)


def _given_place(ranks: int | None, ray: str | None) -> Place | None:
    """This process's place under an outside launcher, which the options must not contradict."""
    place = launcher_place()
    if place is None or (not ray and ranks in (None, place.size)):
        return place
    if place.size == 1:
        return None  # Some platforms set RANK and WORLD_SIZE in every container.
    option = "--ray" if ray else f"--ranks {ranks}"
    raise UserError(
        f"A launcher has already started {place.size} ranks. Leave out {option}, or the launcher."
    )


def _with_absolute_paths(config: Config) -> Config:
    """Ray's workers have another working folder, and so may whoever resumes the run."""
    absolute = {}
    if config.data.path and config.data.path != DEMO_DATA:
        absolute["data.path"] = Path(config.data.path).expanduser().absolute()
    if config.model.weights and config.model.weights not in ("pretrained", "random"):
        absolute["model.weights"] = Path(config.model.weights).expanduser().absolute()
    return override(config, absolute)


def _lasting(folder: Path) -> Path:
    """`folder` as an absolute path, outside the copy of --working-dir that Ray will delete."""
    if not _is_rays_copy(folder.absolute()):
        return folder.absolute()
    if folder.is_absolute():
        raise UserError(f"Ray deletes {folder} after the job. Give an --out on shared storage.")
    lasting = Path.home() / folder
    say(f"Ray deletes this job's working folder, so the run goes to {lasting}.", "yellow")
    return lasting


def _is_rays_copy(path: Path) -> bool:
    return "/runtime_resources/working_dir_files/" in path.as_posix()
