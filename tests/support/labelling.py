"""Features with clusters in them, and settings that find those."""

import numpy as np
import torch

from dist_reid.config import Config
from dist_reid.distributed.world import World
from dist_reid.labelling.pipeline import assign_labels
from dist_reid.recipes import override

ALONE = World.alone(torch.device("cpu"))


def blobs(count=131):
    """Unit rows, about ten of each of 12 objects and then 11 strays, and their cameras."""
    rng = np.random.default_rng(0)
    objects = np.concatenate([np.arange(120) % 12, 12 + np.arange(11)])[:count]
    rows = rng.normal(size=(23, 32))[objects] + 0.5 * rng.normal(size=(count, 32))
    return torch.nn.functional.normalize(torch.tensor(rows).float()), rng.integers(3, size=count)


def settings(*changes):
    calibration = {"layers": 1, "k": 4, "temperature": 0.5, "residual": 1}
    clustering = {"eps": 0.35, "k1": 10, "k2": 3, "min_samples": 4}
    return override(Config(calibration=calibration, clustering=clustering), changes)


def labels_of_blobs(count, changes, world):
    features, cameras = blobs(count)
    return assign_labels(features, cameras, None, settings(*changes), world).labels.tolist()
