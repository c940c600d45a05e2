"""`dist-reid cluster`: training's pseudo-labels for any images, as a CSV file."""

import csv
from pathlib import Path

import numpy as np
import torch

from dist_reid.commands.outputs import check_output
from dist_reid.config import Config
from dist_reid.console import say
from dist_reid.data.sets import ImageSet
from dist_reid.distributed.world import World
from dist_reid.files import atomic_write
from dist_reid.inference.embedding import embed_files, find_images
from dist_reid.inference.encoder import Encoder, read_settings
from dist_reid.labelling.pipeline import assign_labels
from dist_reid.recipes import load_config, override


def run_cluster(model: Path, images: Path, out: Path, settings: list[str]) -> None:
    config = _with_method_of(model, settings)
    check_output(out, ".csv", model, images)
    found = find_images(images, config)
    encoder = Encoder.load(model, settings)
    world = World.alone(encoder.device)
    found, embeddings = embed_files(encoder, found, world)
    features = torch.from_numpy(embeddings).to(world.device)
    result = assign_labels(features, found.cameras, found.tracks, config, world)
    _write_labels(out, found, result.labels)
    clusters, outliers = result.labels.max() + 1, (result.labels < 0).sum()
    say(
        f"Wrote {out}: {len(found):,} images, {clusters:,} clusters and {outliers:,} outliers"
        f" (cluster -1), at clustering.eps={result.eps:.3g}"
    )


def _with_method_of(model: Path, settings: list[str]) -> Config:
    """A run folder brings the way in which its run clustered, and `settings` change that."""
    config, recipe = read_settings(settings), model.expanduser() / "config.yaml"
    if not recipe.is_file():
        return config
    run = load_config(recipe)
    method = {"calibration": run.calibration, "clustering": run.clustering}
    return override(config.model_copy(update=method), settings)


def _write_labels(out: Path, images: ImageSet, labels: np.ndarray) -> None:
    with (
        atomic_write(out) as partial,
        partial.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file,
    ):
        file.write("path,cluster\n")
        # Quoted, since some spreadsheets would start a new cell at a semicolon or a tab.
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        writer.writerows(zip(map(_as_text, images.paths), labels.tolist(), strict=True))


def _as_text(path: str) -> str:
    """A spreadsheet would run `=1+1.jpg`. `./=1+1.jpg` is text, and names the same file."""
    return f"./{path}" if path[0] in "=+-@" or path[0].isspace() else path
