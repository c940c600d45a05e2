"""Training from Python."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dist_reid.config import Config
from dist_reid.launch.news import each_epoch_once
from dist_reid.launch.paths import absolute_settings
from dist_reid.launch.start import lasting_folder, run_on_ranks
from dist_reid.recipes import override
from dist_reid.training.run_folder import default_folder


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
    on_epoch: Callable[[dict[str, Any]], object] | None = None,
) -> Run:
    """Train a model, or continue the run that is in `out`.

    Under deepspeed, torchrun or srun, call it on every rank.

    Args:
        config: The settings, from `load_config`.
        out: The run folder. By default it is in `runs/`, named after the recipe and the data.
        ranks: How many ranks to start. By default, one for each GPU.
        ray: The address of a Ray cluster to start them on. A Ray job uses its own cluster.
        on_epoch: Called in this process with each finished epoch's record, as in metrics.jsonl.
            Under an outside launcher, only rank 0 calls it.

    Returns:
        The run's folder, model file and records.

    Raises:
        Interrupted: A signal stopped the run, which has saved.
    """
    config = override(config, absolute_settings(config))
    folder = lasting_folder(Path(out or default_folder(config)).expanduser())
    listener = on_epoch and each_epoch_once(on_epoch)
    records = run_on_ranks(
        _train, (config, folder), config.device, ranks=ranks, ray=ray, listener=listener
    )
    return Run(folder, records)


def _train(*arguments: Any) -> list[dict[str, Any]]:
    # Seconds of imports, which only a rank needs, and during which a signal must not kill it.
    from dist_reid.training.loop import train

    return train(*arguments)
