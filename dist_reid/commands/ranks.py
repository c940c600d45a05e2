"""Starting the ranks of `embed`, `cluster` and `evaluate`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from dist_reid.config import Config
from dist_reid.data.layouts import list_images
from dist_reid.distributed.rendezvous import in_ray_job
from dist_reid.errors import UserError
from dist_reid.inference.embedding_files import SUFFIX
from dist_reid.inference.encoder import read_settings
from dist_reid.launch.mistakes import tell_once
from dist_reid.launch.paths import absolute, absolute_settings
from dist_reid.launch.start import given_rank_info, lasting_folder, run_on_ranks

LARGE_FOLDER = 20_000  # Images. One GPU is done with fewer in about the time that ranks start.


def run_command[Result](
    command: Callable[..., Result],
    arguments: Sequence[Any],
    settings: list[str],
    ranks: int | None,
    ray: str | None,
) -> Result | None:
    """Call `command(*arguments, settings, world, stop_requested)` wherever `train` would run.

    The arguments are a model, its images, and then options, of which any Path is an output.
    Returns rank 0's result, or None in the other processes that a launcher has started.
    """
    try:
        config = read_settings(settings)
    except UserError as mistake:
        tell_once(mistake)
    model, images, *options = arguments
    info = given_rank_info(ranks, ray)
    if ray or in_ray_job():  # Its workers have another working folder.
        model, images = absolute(model), absolute(images)
        options = [lasting_folder(x) if isinstance(x, Path) else x for x in options]
        for key, value in absolute_settings(config).items():
            settings = [*settings, f"{key}={','.join(value) if isinstance(value, list) else value}"]
    elif not (ranks or info):
        ranks = ranks_for(images, config)
    arguments = model, images, *options, settings
    result = run_on_ranks(command, arguments, config.device, ranks=ranks, ray=ray)
    return None if info and info.rank else result


def ranks_for(images: Path | str, config: Config) -> int:
    """A rank for each GPU if there are many images to embed, and otherwise one."""
    gpus = 0 if config.device == "cpu" else torch.cuda.device_count()
    if gpus < 2 or Path(images).suffix.lower() == SUFFIX:
        return 1
    found = list_images(config.data.model_copy(update={"path": str(images)}))
    return gpus if len(found) >= LARGE_FOLDER else 1
