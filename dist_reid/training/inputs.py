"""Opening a run's data, and parting what training may see from what only scoring may."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np

from dist_reid.config import DEMO_DATA, Config
from dist_reid.console import say
from dist_reid.data.sets import Dataset, ImageSet
from dist_reid.data.store import ImageStore, open_store
from dist_reid.errors import UserError
from dist_reid.evaluation.protocol import choose_protocol
from dist_reid.evaluation.scoring import TestSet
from dist_reid.evaluation.trained import Trained
from dist_reid.labelling.cameras import usable_cameras


@dataclass(frozen=True)
class TrainingImages:
    """All that training is given."""

    store: ImageStore
    cameras: np.ndarray | None
    tracks: np.ndarray | None
    given_labels: np.ndarray | None
    """The true identities, in the supervised mode alone."""

    def fingerprint(self) -> str:
        digest = hashlib.sha256(self.store.fingerprint.encode())
        for labels in self.cameras, self.tracks, self.given_labels:
            digest.update(b"none" if labels is None else labels.astype("<i8").tobytes())
        return digest.hexdigest()


@dataclass(frozen=True)
class Truth:
    """What evaluation and diagnostics are given."""

    labelled_store: ImageStore
    test_set: TestSet | None

    def test_stores(self) -> list[ImageStore]:
        return [self.test_set.query, self.test_set.gallery] if self.test_set else []


def open_inputs(
    dataset: Dataset, config: Config, size: tuple[int, int], earlier: Trained | None = None
) -> tuple[TrainingImages, Truth]:
    """`earlier` is what the starting model trained on, which no score may include either."""
    if not len(dataset.train):
        raise UserError(f"{config.data.path} has no training images. `dist-reid inspect` says why.")
    if config.data.path == DEMO_DATA:
        say(
            "DEMO: these are generated figures. To train on your own images, add --data PATH.",
            "bold",
        )
    store = open_store(dataset.train, size, cache_gb=config.data.cache_gb, skip_unreadable=True)
    images, test_set = store.images, None
    include = config.evaluation.include_trained
    protocol = choose_protocol(replace(dataset, train=images), earlier, include_trained=include)
    if not (reason := protocol.why_unscorable()):
        test_set = TestSet.open(protocol, size, config.data.cache_gb)
        say(test_set.protocol.describe())
    elif len(dataset.query):
        say(f"{reason} This run will not be evaluated.", "yellow")

    training = TrainingImages(
        replace(store, images=ImageSet(images.root, images.paths)),
        usable_cameras(images.cameras, config),
        images.tracks,
        _true_labels(images) if config.train.supervised else None,
    )
    return training, Truth(store, test_set)


def _true_labels(images: ImageSet) -> np.ndarray:
    if images.identities is None or len(np.unique(images.identities[images.identities >= 0])) < 2:
        raise UserError(
            "train.supervised needs at least two identities in the training data. If its folders "
            "are identities, set data.folders=identity."
        )
    return np.unique(images.identities, return_inverse=True)[1] - (images.identities < 0).any()
