"""Dividing listed images into training images, queries and a gallery."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dist_reid.config import DataConfig
from dist_reid.data.layouts.labels import natural_order
from dist_reid.data.layouts.listing import Listing
from dist_reid.data.layouts.published import DISTRACTOR, QUERY_CAMERAS
from dist_reid.data.layouts.split_names import UNUSED
from dist_reid.data.sets import Dataset, ImageSet, Skipped
from dist_reid.errors import UserError

NOT_CHOSEN = "not among the identities that the settings choose"
_UNSCORED = "test image with no labelled query to rank it"


def split_images(
    listing: Listing,
    images: ImageSet,
    settings: DataConfig,
    *,
    first_release: bool = False,
) -> Dataset:
    """Divide a listing's images by the splits that it gives, or else by identity.

    Args:
        listing: For its layout, splits and skipped files.
        images: Its rows, with their labels as codes.
        settings: How much to hold out, and which identities to keep.
        first_release: Divide them as release 0.1.0 did, for a run that began then.
    """
    order = str if first_release and not listing.numbered else natural_order
    # Sorted, so that the order of a manifest's rows cannot change a run.
    rows = sorted(range(len(images)), key=images.paths.__getitem__)
    images = images.subset(rows)
    splits = np.array(listing.columns.get("split") or [""] * len(images), str)[rows]
    identities = np.full(len(images), -1) if images.identities is None else images.identities
    names = images.texts.get("identity", np.full(len(images), ""))
    skipped = list(listing.skipped)
    for split, reason in UNUSED.items():
        skipped += _name(images, splits == split, reason)
    given = (splits != "") & ~np.isin(splits, list(UNUSED))
    # An unlabelled `test` among identities' folders is kept apart, but is nothing to score on.
    scorable = (identities[given] >= 0).any() or (identities < 0).all()
    presplit = bool(given.any() and (scorable or (splits == "train").any()))

    # The splits are masks over `images`. No query mask means that queries are yet to be chosen.
    if presplit:
        train, query, gallery = _given_splits(splits)
        used = train | gallery if query is None else train | gallery | query
        skipped += _name(images, given & ~used, "its split is unused beside the test split")
    else:
        gallery = _held_out(identities, settings.held_out, settings.split_seed) & (splits == "")
        train, query = ~gallery & (splits == ""), None
        skipped += _name(images, given, _UNSCORED)
    held = np.zeros_like(gallery) if presplit else gallery
    before = train | gallery if query is None else train | gallery | query

    counted = identities >= 0
    if listing.layout == "market1501":
        counted &= names != DISTRACTOR

    def within(name: str, split: np.ndarray) -> np.ndarray:
        return _span(names, split & counted, order, name, getattr(settings, name))

    whole_train = train
    if settings.train_identities and train.any():
        train = within("train_identities", train) | (train & (identities < 0))
    if settings.validation_identities:
        query, gallery = None, within("validation_identities", whole_train)
        train, held = train & ~gallery, held | gallery
    elif settings.test_identities and gallery.any():
        chosen = within("test_identities", gallery if query is None else gallery | query)
        query, gallery = None if query is None else query & chosen, gallery & chosen
    after = train | gallery if query is None else train | gallery | query
    skipped += _name(images, before & ~after, NOT_CHOSEN)
    if images.tracks is not None and not first_release:
        # Where a few frames of a track are named, the others show the same test identity.
        same = train & (identities < 0) & (images.tracks >= 0)
        same &= np.isin(images.tracks, images.tracks[held])
        skipped += _name(images, same, "unnamed image in the track of a held-out identity")
        train = train & ~same

    named_queries = True
    if query is not None:
        skipped += _name(images, query & (identities < 0), "query without an identity")
        query = query & (identities >= 0)
    elif listing.layout in QUERY_CAMERAS and not settings.validation_identities:
        query = gallery & (images.cameras == QUERY_CAMERAS[listing.layout])
        gallery = gallery & ~query
    else:
        named_queries, query = False, gallery.copy()
        query[gallery] = choose_queries(images.subset(gallery))
    if not query.any():
        skipped += _name(images, gallery, _UNSCORED)
        gallery = query
    parts = images.subset(train), images.subset(query), images.subset(gallery)
    return Dataset(listing.layout, *parts, tuple(skipped), presplit, named_queries)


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
        return train, None, np.zeros_like(train)
    if "query" in present and present[0] in ("gallery", "test"):
        return train, splits == "query", splits == present[0]
    return train, None, splits == present[0]


def _held_out(identities: np.ndarray, share: float, seed: int) -> np.ndarray:
    known = np.random.default_rng(seed).permutation(np.unique(identities[identities >= 0]))
    kept = int(round(len(known) * (1 - share), 6))
    return np.isin(identities, known[max(share < 1, kept) :])


def _span(
    names: np.ndarray,
    split: np.ndarray,
    order: Callable[[str], Any],
    name: str,
    span: tuple[int, int],
) -> np.ndarray:
    known = sorted(set(names[split]), key=order)
    start, stop = span
    if not len(known[start:stop]):
        raise UserError(
            f"data.{name}={start}:{stop} selects none of the split's {len(known):,} identities."
            " Give START:STOP within them, or leave it unset."
        )
    chosen = set(known[start:stop])
    return split & np.array([label in chosen for label in names])


def _name(images: ImageSet, mask: np.ndarray, reason: str) -> list[Skipped]:
    return [Skipped(images.paths[row], reason) for row in np.flatnonzero(mask)]
