"""`dist-reid cluster`: training's pseudo-labels for any images, as a CSV file."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from dist_reid.algorithms.memory import group_sums
from dist_reid.algorithms.neighbors import Searcher
from dist_reid.commands.labelling_model import LabellingModel
from dist_reid.commands.tables import check_table, write_results
from dist_reid.console import say
from dist_reid.data.sets import ImageSet
from dist_reid.distributed.shared_search import on_first_with_search
from dist_reid.distributed.world import World
from dist_reid.inference.sources import embed_source, open_source
from dist_reid.labelling.pipeline import PseudoLabels


def run_cluster(
    path: Path,
    source: Path,
    out: Path,
    settings: list[str],
    world: World,
    stop_requested: Callable[[], bool] = lambda: False,
) -> None:
    """Every rank calls this. Rank 0 clusters and writes."""
    world.on_first(lambda: check_table(out, "cluster", path, source))
    model = world.on_each(lambda: LabellingModel.load(path, settings, world.device))
    opened = world.on_each(
        lambda: None if world.rank else open_source(source, model.config, model.encoder)
    )
    images, embeddings = embed_source(opened, model.encoder, world, stop_requested)

    def on_first(searcher: Searcher) -> None:
        found = model.label(embeddings, model.known(images), searcher)
        labels = _with_lone_tracks(found, images)
        results: dict[str, Sequence[str | int]] = {"cluster": labels.tolist()}
        if names := images.text("identity"):
            results["name"] = _spread(names, labels, embeddings)
        write_results(out, images, results, embeddings, model.encoder)
        say(
            f"Wrote {out}: {len(images):,} images, {labels.max() + 1:,} clusters and"
            f" {(labels < 0).sum():,} outliers (cluster -1)"
            + (f", at clustering.eps={found.eps:.3g}" if found.eps else "")
        )
        if names and not all(names) and not model.config.train.supervised:
            say("The names did not shape the clusters. For that, add train.supervised=true.")

    on_first_with_search(world, model.config.clustering.backend, on_first)


def _with_lone_tracks(found: PseudoLabels, images: ImageSet) -> np.ndarray:
    """A track that matches no other is still an object, however short."""
    if images.tracks is None:
        return found.labels
    kept, labels = (found.labels >= 0) | (images.tracks >= 0), np.full(len(images), -1)
    labels[kept] = np.unique(found.objects()[kept], return_inverse=True)[1]
    return labels


def _spread(names: list[str], labels: np.ndarray, embeddings: np.ndarray) -> list[str]:
    """An unnamed image takes its cluster's name: of several, that of the most alike images."""
    spread = np.array(names, object)
    for members in np.split(np.argsort(labels), np.bincount(labels + 1).cumsum()[:-1])[1:]:
        named, unnamed = members[spread[members] != ""], members[spread[members] == ""]
        if len(named) and len(unnamed):
            options, which = np.unique(spread[named], return_inverse=True)
            centres = group_sums(embeddings[named], which) / np.bincount(which)[:, None]
            spread[unnamed] = options[(embeddings[unnamed] @ centres.T).argmax(axis=1)]
    return spread.tolist()
