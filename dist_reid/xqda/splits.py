"""The splits that `dist-reid xqda` averages over, and the checks that come before any work."""

from dataclasses import replace

import numpy as np

from dist_reid.config import DataConfig
from dist_reid.data.layouts import name_skipped, no_identities, read_listing
from dist_reid.data.layouts.published import QUERY_CAMERAS
from dist_reid.data.layouts.splits import split_images
from dist_reid.data.sets import Dataset, ImageSet
from dist_reid.errors import UserError

SPLITS = 10
LIAO_SEED = 5489  # MATLAB's `rng(0)`


def choose_splits(data: DataConfig) -> tuple[str, list[Dataset]]:
    """Where the splits come from, in words, and the splits. All training images have identities."""
    listing = read_listing(data)
    images = listing.images()
    if images.identities is None:
        raise UserError(no_identities(data.path))
    first = split_images(listing, images, data)
    name_skipped(first.skipped)
    if len(np.unique(np.asarray(_labelled(first.train).identities))) < 2:
        raise UserError(
            f"{data.path} leaves fewer than two identities to train on. Label more: "
            "data with no split of its own needs four, since half are held out."
        )
    spans = data.train_identities or data.test_identities or data.validation_identities
    if first.presplit:
        origin, splits = "the data's own split", [first]
    elif first.layout == "viper" and not (data.split_seed or spans or data.held_out != 0.5):
        origin, splits = f"Liao's {SPLITS} splits", _liao_splits(images)
    else:
        seeds = range(data.split_seed + 1, data.split_seed + SPLITS)
        others = (data.model_copy(update={"split_seed": seed}) for seed in seeds)
        origin = f"{SPLITS} seeded splits"
        splits = [first, *(split_images(listing, images, other) for other in others)]
    return origin, [replace(split, train=_labelled(split.train)) for split in splits]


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
