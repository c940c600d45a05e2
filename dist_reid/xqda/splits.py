"""The splits that `dist-reid xqda` averages over, and the checks that come before any work."""

import numpy as np

from dist_reid.config import DataConfig
from dist_reid.data.layouts import load_dataset, load_labelled
from dist_reid.data.layouts.published import QUERY_CAMERAS
from dist_reid.data.sets import Dataset, ImageSet
from dist_reid.errors import UserError

SPLITS = 10
LIAO_SEED = 5489  # MATLAB's `rng(0)`


def choose_splits(data: DataConfig) -> tuple[str, list[Dataset]]:
    """The protocol in words, and its splits. Their training images all have identities."""
    first = load_dataset(data)
    _check(first, data)
    spans = data.train_identities or data.test_identities or data.validation_identities
    if first.presplit:
        protocol, splits = "the data's own split", [first]
    elif first.layout == "viper" and not (data.split_seed or spans):
        protocol, splits = f"Liao's {SPLITS} splits", _liao_splits(load_labelled(data))
    else:
        seeds = range(data.split_seed + 1, data.split_seed + SPLITS)
        others = [load_dataset(data.model_copy(update={"split_seed": seed})) for seed in seeds]
        protocol, splits = f"{SPLITS} seeded splits", [first, *others]
    return protocol, [
        Dataset(split.layout, _labelled(split.train), split.query, split.gallery)
        for split in splits
    ]


def _liao_splits(images: ImageSet) -> list[Dataset]:
    assert images.identities is not None
    people = np.unique(images.identities)
    is_query = images.cameras == QUERY_CAMERAS["viper"]
    random = np.random.RandomState(LIAO_SEED)
    splits = []
    for _ in range(SPLITS):
        shuffled = people[np.argsort(random.rand(len(people)))]
        trains = np.isin(images.identities, shuffled[: len(people) // 2])
        masks = trains, ~trains & is_query, ~trains & ~is_query
        train, query, gallery = map(images.subset, masks)
        splits.append(Dataset("viper", train, query, gallery))
    return splits


def _labelled(images: ImageSet) -> ImageSet:
    assert images.identities is not None
    return images.subset(images.identities >= 0)


def _check(dataset: Dataset, data: DataConfig) -> None:
    if dataset.train.identities is None:
        load_labelled(data)  # raises, and explains how to give identities
    if len(np.unique(np.asarray(_labelled(dataset.train).identities))) < 2:
        raise UserError(
            f"{data.path} leaves fewer than two identities to train on. Label more: "
            "data with no split of its own needs four, since half are held out."
        )
    query, gallery = dataset.query, dataset.gallery
    if not len(query) or not len(gallery):
        raise UserError(
            f"{data.path} has no labelled test images. Add a test split, or hold out some "
            "training identities with data.validation_identities=START:STOP."
        )
    if (
        query.cameras is not None
        and len(np.union1d(query.cameras, np.asarray(gallery.cameras))) < 2
    ):
        raise UserError(
            "The test images all come from one camera, and a match must come from another. "
            "Leave out the camera labels to score them."
        )
