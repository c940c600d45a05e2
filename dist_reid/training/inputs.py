"""Opening a run's data, and parting what training may see from what only scoring may."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np

from dist_reid.config import DEMO_DATA, Config
from dist_reid.console import say
from dist_reid.data.appearance import has_day_and_night, night_or_day
from dist_reid.data.sets import Dataset, ImageSet
from dist_reid.data.store import ImageStore, open_store
from dist_reid.errors import UserError
from dist_reid.evaluation.protocol import choose_protocol
from dist_reid.evaluation.scoring import TestSet
from dist_reid.evaluation.trained import Trained
from dist_reid.labelling.answers import answers_about, name_contradictions, read_answers
from dist_reid.labelling.cameras import usable_cameras
from dist_reid.labelling.known import Known


@dataclass(frozen=True)
class TrainingImages:
    """All that training is given."""

    store: ImageStore
    known: Known
    """It has names under `train.supervised` alone."""
    varies_light: bool = False
    light_is_camera: bool = False
    """Whether `known.cameras` are only day and night."""

    def fingerprint(self) -> str:
        """Of all that a resumed run must find unchanged, which leaves out the answers."""
        known, digest = self.known, hashlib.sha256(self.store.fingerprint.encode())
        for labels in known.cameras, known.tracks, known.names:
            digest.update(b"none" if labels is None else labels.astype("<i8").tobytes())
        return digest.hexdigest()

    def answers_fingerprint(self) -> str | None:
        said = {(*sorted(x[:2]), x.same) for x in self.known.answers if x.same is not None}
        return hashlib.sha256(repr(sorted(said)).encode()).hexdigest() if said else None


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
    answers = read_answers(config.data.answers)
    store = open_store(dataset.train, size, cache_gb=config.data.cache_gb, skip_unreadable=True)
    images, test_set = store.images, None
    include = config.evaluation.include_trained
    protocol = choose_protocol(replace(dataset, train=images), earlier, include_trained=include)
    if not (reason := protocol.why_unscorable()):
        test_set = TestSet.open(protocol, size, config.data.cache_gb)
        say(test_set.protocol.describe())
    elif len(dataset.query):
        say(f"{reason} This run will not be evaluated.", "yellow")

    cameras, light = images.cameras, config.augmentation.light
    if light and has_day_and_night(store):
        say("There are day and night images, so training varies the light.")
        light, cameras = True, night_or_day(store) if cameras is None else cameras
    known = Known(
        usable_cameras(cameras, config),
        images.tracks,
        images.frames,
        _names(images, config, dataset.layout),
        answers_about(images.paths, answers),
    )
    name_contradictions(known)
    unlabelled = replace(store, images=ImageSet(images.root, images.paths))
    light_is_camera = images.cameras is None and cameras is not None
    training = TrainingImages(unlabelled, known, light is True, light_is_camera)
    return training, Truth(store, test_set)


def _names(images: ImageSet, config: Config, layout: str) -> np.ndarray | None:
    identities = np.full(len(images), -1) if images.identities is None else images.identities
    named = identities >= 0
    if not config.train.supervised:
        if named.any() and layout in ("tree", "manifest"):  # A benchmark's are there to be ignored.
            say(
                f"Training ignores the names of {named.sum():,} images. To learn from them, add"
                " train.supervised=true."
            )
        return None
    if len(np.unique(identities[named])) < 2:
        raise UserError(
            "train.supervised needs at least two identities in the training data. If its folders "
            "are identities, set data.folders=identity."
        )
    say(f"SUPERVISED: this run trains on the names of {named.sum():,} images.", "bold")
    return np.unique(identities, return_inverse=True)[1] - (~named).any()
