"""Dividing listed images into training images, queries and a gallery."""

import numpy as np

from dist_reid.config import DataConfig
from dist_reid.data.layouts.listing import Listing
from dist_reid.data.layouts.published import DISTRACTOR, QUERY_CAMERAS
from dist_reid.data.sets import Dataset, ImageSet, Skipped
from dist_reid.errors import UserError


def split_listing(listing: Listing, settings: DataConfig) -> Dataset:
    # Sorted, so that the order of a manifest's rows cannot change a run.
    order = sorted(range(len(listing.paths)), key=listing.paths.__getitem__)
    images = listing.images().subset(order)
    identities = np.full(len(images), -1) if images.identities is None else images.identities
    presplit = any(listing.columns.get("split", ()))
    skipped = list(listing.skipped)

    # The splits are masks over `images`. No query mask means that queries are yet to be chosen.
    if presplit:
        train, query, gallery = _given_splits(np.array(listing.columns["split"])[order])
        used = train | gallery if query is None else train | gallery | query
        skipped += _name(images, ~used, "its split is unused beside the test split")
    else:
        gallery = _hold_out_half(identities, settings.split_seed)
        train, query = ~gallery, None

    counted = identities >= 0
    if listing.layout == "market1501":
        counted &= np.array(listing.columns["identity"])[order] != DISTRACTOR

    def within(name: str, split: np.ndarray) -> np.ndarray:
        return _span(identities, split & counted, name, getattr(settings, name))

    whole_train = train
    if settings.train_identities and train.any():
        train = within("train_identities", train) | (train & (identities < 0))
    if settings.validation_identities:
        query, gallery = None, within("validation_identities", whole_train)
        train = train & ~gallery
    elif settings.test_identities and gallery.any():
        chosen = within("test_identities", gallery if query is None else gallery | query)
        query, gallery = None if query is None else query & chosen, gallery & chosen

    if query is not None:
        skipped += _name(images, query & (identities < 0), "query without an identity")
        query = query & (identities >= 0)
    elif listing.layout in QUERY_CAMERAS and not settings.validation_identities:
        query = gallery & (images.cameras == QUERY_CAMERAS[listing.layout])
        gallery = gallery & ~query
    else:
        query = gallery.copy()
        query[gallery] = choose_queries(images.subset(gallery))
    if not query.any():
        skipped += _name(images, gallery, "test image with no labelled query to rank it")
        gallery = query
    splits = images.subset(train), images.subset(query), images.subset(gallery)
    return Dataset(listing.layout, *splits, tuple(skipped), presplit)


def choose_queries(gallery: ImageSet) -> np.ndarray:
    """A mask of the images that also serve as queries, for a test set that names none.

    With cameras, the first image of each identity in each camera; without, every labelled image.
    """
    if gallery.identities is None:
        return np.zeros(len(gallery), bool)
    labelled = gallery.identities >= 0
    if gallery.cameras is None:
        return labelled
    pairs = gallery.identities * (gallery.cameras.max(initial=0) + 1) + gallery.cameras
    first = np.zeros(len(gallery), bool)
    first[np.unique(pairs, return_index=True)[1]] = True
    return first & labelled


def _given_splits(splits: np.ndarray) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
    train = (splits == "train") | (splits == "")
    present = [name for name in ("gallery", "test", "val", "query") if (splits == name).any()]
    if not present:
        return train, None, ~train
    if "query" in present and present[0] in ("gallery", "test"):
        return train, splits == "query", splits == present[0]
    return train, None, splits == present[0]


def _hold_out_half(identities: np.ndarray, seed: int) -> np.ndarray:
    known = np.random.default_rng(seed).permutation(np.unique(identities[identities >= 0]))
    return np.isin(identities, known[max(1, len(known) // 2) :])


def _span(
    identities: np.ndarray, split: np.ndarray, name: str, span: tuple[int, int]
) -> np.ndarray:
    known = np.unique(identities[split])
    start, stop = span
    if not len(known[start:stop]):
        raise UserError(
            f"data.{name}={start}:{stop} selects none of the split's {len(known):,} identities."
            " Give START:STOP within them, or leave it unset."
        )
    return split & np.isin(identities, known[start:stop])


def _name(images: ImageSet, mask: np.ndarray, reason: str) -> list[Skipped]:
    return [Skipped(images.paths[row], reason) for row in np.flatnonzero(mask)]
