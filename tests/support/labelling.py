"""Features with clusters in them, and settings that find those."""

import numpy as np
import torch

from dist_reid.algorithms.neighbors import Searcher
from dist_reid.config import Config
from dist_reid.distributed.shared_search import on_first_with_search
from dist_reid.distributed.world import World
from dist_reid.labelling.known import Known
from dist_reid.labelling.pipeline import assign_labels
from dist_reid.recipes import override

ALONE = World.alone(torch.device("cpu"))
ON_CPU = Searcher(torch.device("cpu"))


def blobs(count=131):
    """Unit rows, about ten of each of 12 objects and then 11 strays, and their cameras."""
    rng = np.random.default_rng(0)
    objects = np.concatenate([np.arange(120) % 12, 12 + np.arange(11)])[:count]
    rows = rng.normal(size=(23, 32))[objects] + 0.5 * rng.normal(size=(count, 32))
    return torch.nn.functional.normalize(torch.tensor(rows).float()), rng.integers(3, size=count)


def sightings(objects, spread=0.6, seed=0, width=64):
    """A unit row for each entry of `objects`. An object's centre does not depend on the seed."""
    centres = np.random.default_rng(99).normal(size=(max(objects) + 1, width))
    rows = centres[objects] + spread * np.random.default_rng(seed).normal(
        size=(len(objects), width)
    )
    return np.float32(rows / np.linalg.norm(rows, axis=1, keepdims=True))


def settings(*changes):
    calibration = {"layers": 1, "k": 4, "temperature": 0.5, "residual": 1}
    clustering = {"eps": 0.35, "k1": 10, "k2": 3, "min_samples": 4}
    return override(Config(calibration=calibration, clustering=clustering), changes)


def labels_of_blobs(count, changes, world):
    (features, cameras), config = blobs(count), settings(*changes)

    def label(searcher):
        return assign_labels(features, Known(cameras), config, searcher).labels.tolist()

    return on_first_with_search(world, config.clustering.backend, label)
