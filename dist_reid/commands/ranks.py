"""Starting the ranks of `embed`, `cluster` and `evaluate`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from dist_reid.config import Config
from dist_reid.data.layouts import list_images
from dist_reid.distributed.rendezvous import in_ray_job, launcher_rank_info
from dist_reid.inference.embedding_files import SUFFIX
from dist_reid.inference.encoder import read_settings
from dist_reid.launch.local import Result
from dist_reid.launch.start import run_on_ranks

LARGE_FOLDER = 20_000  # Images. One GPU is done with fewer in about the time that ranks start.


def run_command(
    command: Callable[..., Result],
    arguments: Sequence[Any],
    images: Path | str,
    settings: list[str],
    ranks: int | None,
    ray: str | None,
) -> Result:
    """Call `command(*arguments, settings, world, stop_requested)` wherever `train` would run."""
    config = read_settings(settings)
    if not (ranks or ray or in_ray_job() or launcher_rank_info()):
        ranks = ranks_for(images, config)
    return run_on_ranks(command, (*arguments, settings), config.device, ranks=ranks, ray=ray)


def ranks_for(images: Path | str, config: Config) -> int:
    """A rank for each GPU if there are many images to embed, and otherwise one."""
    gpus = 0 if config.device == "cpu" else torch.cuda.device_count()
    if gpus < 2 or Path(images).suffix.lower() == SUFFIX:
        return 1
    found = list_images(config.data.model_copy(update={"path": str(images)}))
    return gpus if len(found) >= LARGE_FOLDER else 1
