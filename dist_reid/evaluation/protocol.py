"""The protocol of a score: which images are ranked against which, and what is left out.

Every score comes from `choose_protocol`. It imports no torch.
"""

import hashlib
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import numpy as np

from dist_reid.algorithms.ranking.matches import Truth
from dist_reid.data.layouts.walk import UNDECODABLE
from dist_reid.data.sets import Dataset, ImageSet
from dist_reid.data.store import with_digests
from dist_reid.evaluation.trained import Trained

_LEFT_OUT = {
    "trained_images": "test images that are also training images",
    "trained_identities": "test images of identities that were trained on",
    "undecodable": "pictures in a format that cannot be read",
}
_ALLOW = "To score them all the same, which flatters a model, set evaluation.include_trained=true."


@dataclass(frozen=True)
class Protocol:
    """Queries and a gallery, both with their digests, and what a reader must know of them."""

    query: ImageSet
    gallery: ImageSet
    closed_set: bool = False
    """Whether the queries' identities were trained on."""
    gallery_is_training: bool = False
    left_out: dict[str, int] = field(default_factory=dict)
    """Images, by the keys of `_LEFT_OUT`."""
    notes: tuple[str, ...] = ()

    def sources(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """The queries' and the gallery's codes for each thing that a match may not share."""
        query, gallery = self.query, self.gallery
        assert query.digests is not None and gallery.digests is not None
        sources = {"copy": (query.digests, gallery.digests)}
        if query.tracks is not None and gallery.tracks is not None and (query.tracks >= 0).any():
            sources["track"] = query.tracks, np.where(gallery.tracks < 0, -2, gallery.tracks)
        if query.cameras is not None and gallery.cameras is not None:
            several = len(np.union1d(query.cameras, gallery.cameras)) > 1
            sources |= {"camera": (query.cameras, gallery.cameras)} if several else {}
        return sources

    def truth(self) -> Truth:
        """Each query's matches, and the images of its identity that leave its ranking."""
        assert self.query.identities is not None and self.gallery.identities is not None
        sources = (codes for pair in self.sources().values() for codes in pair)
        return Truth.of(self.query.identities, self.gallery.identities, *sources)

    def why_unscorable(self) -> str | None:
        """The cause and the remedy, if no query has a match."""
        if not (len(self.query) and len(self.gallery)):
            if self.left_out.keys() & {"trained_images", "trained_identities"}:
                return f"Nothing is left to score: {self._left_out_in_words()}. {_ALLOW}"
            if self.query.identities is None:
                return (
                    "The data has no identities. If its folders are identities, set"
                    " data.folders=identity; otherwise set data.pattern, or give a manifest with"
                    " a column named identity."
                )
            return (
                "The data has no labelled test images. Add a test split, or hold identities out:"
                " data.held_out=0.5 where there are no splits, data.validation_identities="
                "START:STOP where there is a training split."
            )
        sources = self.sources()
        if self._has_match(sources):
            return None
        if not self._has_match({}):
            return (
                "No query's identity is in the gallery. Check that the queries and the gallery"
                " use the same names."
            )
        if not self._has_match({"copy": sources["copy"]}):
            return "No query has a match: no test identity has a second, different image. Add some."
        shared = "track" if not self._has_match(sources, but="camera") else "camera"
        return (
            f"No query has a match: no test identity appears in a second {shared}. Add such"
            f" images; or, to score within a {shared}, give a data.pattern or a manifest with"
            f" identities and no {shared}s."
        )

    def describe(self) -> str:
        """One or two sentences, to stand beside every score."""
        kind = "Closed set (the identities were trained on)" if self.closed_set else "Open set"
        gallery = "training images" if self.gallery_is_training else "images"
        *others, last = sources = self.sources()
        own = f"{', '.join(others)} or {last}" if others else last
        parts = [
            f"{kind}: {len(self.query):,} queries against {len(self.gallery):,} {gallery}",
            f"a query's own {own} is no match",
        ]
        if "camera" not in sources:
            cameras = "no cameras" if self.query.cameras is None else "one camera"
            parts.append(f"{cameras}, so no camera rule")
        parts += self.notes
        left_out = f" Left out: {self._left_out_in_words()}." if self.left_out else ""
        return f"{'; '.join(parts)}.{left_out}"

    def as_dict(self) -> dict[str, Any]:
        """For JSON. Two scores can be compared if their `fingerprint` is the same."""
        digest = hashlib.sha256()
        labels = (_identities(self.query), _identities(self.gallery)), *self.sources().values()
        for pair in labels:
            # Each label stands as its first row, so that how it is spelt changes nothing.
            _, first, codes = np.unique(
                np.concatenate(pair), return_index=True, return_inverse=True
            )
            digest.update(first[codes].astype("<i8").tobytes())
        for digests in self.sources()["copy"]:
            digest.update(digests.tobytes())
        return {
            "set": "closed" if self.closed_set else "open",
            "queries": len(self.query),
            "gallery": len(self.gallery),
            "never_matches_own": list(self.sources()),
            "left_out": self.left_out,
            "description": self.describe(),
            "fingerprint": digest.hexdigest()[:16],
        }

    def _left_out_in_words(self) -> str:
        return ", and ".join(f"{n:,} {_LEFT_OUT[reason]}" for reason, n in self.left_out.items())

    def _has_match(self, sources: dict[str, tuple[np.ndarray, np.ndarray]], but: str = "") -> bool:
        """By inclusion and exclusion, since one identity may have too many pairs to list."""
        count = len(self.query)
        identities = np.concatenate([self.query.identities, self.gallery.identities])
        columns = [_dense(np.concatenate(pair)) for name, pair in sources.items() if name != but]
        matches = np.zeros(count, np.int64)
        for size in range(len(columns) + 1):
            for shared in combinations(columns, size):
                groups = _dense(identities)
                for column in shared:
                    groups = _dense(groups * len(column) + column)
                sizes = np.bincount(groups[count:], minlength=len(groups))
                matches += (-1) ** size * sizes[groups[:count]]
        return bool(matches.any())


def choose_protocol(
    dataset: Dataset, trained: Trained | None = None, *, include_trained: bool = False
) -> Protocol:
    """Decide how a data set is scored. Files are read, not decoded, where digests are lacking.

    Args:
        dataset: Its training split counts as trained on, whatever the model.
        trained: What else the model is known to have trained on.
        include_trained: Score trained images and identities too, and say so.

    Returns:
        The protocol. Ask it `why_unscorable` before scoring.
    """
    if not (len(dataset.query) and len(dataset.gallery)) or dataset.query.identities is None:
        return Protocol(dataset.query, dataset.gallery)
    train, query, gallery = map(with_digests, (dataset.train, dataset.query, dataset.gallery))
    own_identities = _identities(train)[_identities(train) >= 0]
    # Where most test identities are the training's, the data means them to be.
    closed = np.isin(np.unique(_identities(query)), own_identities).mean() > 0.5
    against_training = bool(closed and not dataset.named_queries)
    if against_training:
        query, gallery = gallery.subset(_identities(gallery) >= 0), train

    others = np.setdiff1d(trained.digests if trained else _digests(train)[:0], _digests(train))
    seen = np.concatenate([_digests(train), others])
    # Whoever is in a picture that was trained on without a name was trained on.
    unnamed = np.concatenate([_digests(train)[_identities(train) < 0], others])
    known = [own_identities, *(_pictured(side, unnamed) for side in (query, gallery))]
    notes = []
    if trained and (namesakes := trained.namesakes(query)).any():
        if trained.is_from(train, query, gallery):
            known.append(_identities(query)[namesakes])
        else:
            count = len(np.unique(_identities(query)[namesakes]))
            notes.append(f"{count:,} identities have names that the model met in other data")
    known_identities = np.concatenate(known)
    if len(train) and not len(own_identities):
        notes.append("the training images have no identities to check against")
    if not closed and (count := _tracks_in_both(train, query)):
        notes.append(f"{count:,} test tracks have the numbers of unnamed training tracks")

    # A closed set's gallery is there to be known; only its queries must be new.
    sides = [query] if closed else [query, gallery]
    left_out: dict[str, set[str]] = {reason: set() for reason in _LEFT_OUT}
    for number, side in enumerate(sides):
        copies = np.isin(_digests(side), seen)
        familiar = np.isin(_identities(side), [] if closed else known_identities) & ~copies
        for reason, mask in ("trained_images", copies), ("trained_identities", familiar):
            left_out[reason].update(side.paths[row] for row in np.flatnonzero(mask))
        sides[number] = side.subset(~(copies | familiar))
    left_out["undecodable"] = {path for path, reason in dataset.skipped if reason == UNDECODABLE}
    counts = {reason: len(paths) for reason, paths in left_out.items() if paths}

    if not include_trained:
        query, gallery = [*sides, gallery][:2]
    elif flattering := counts.pop("trained_images", 0) + counts.pop("trained_identities", 0):
        closed = closed or np.isin(_identities(query), known_identities).any()
        notes.append(f"FLATTERING: {flattering:,} test images were, or show who was, trained on")
    return Protocol(query, gallery, bool(closed), against_training, counts, tuple(notes))


def with_note(protocol: Protocol, note: str) -> Protocol:
    return replace(protocol, notes=(*protocol.notes, note))


def _tracks_in_both(train: ImageSet, test: ImageSet) -> int:
    """In a split that came with the data, these may be one object or a number used again."""
    if train.tracks is None or test.tracks is None:
        return 0
    return len(np.intersect1d(train.tracks[_identities(train) < 0], test.tracks[test.tracks >= 0]))


def _pictured(images: ImageSet, digests: np.ndarray) -> np.ndarray:
    identities = _identities(images)
    return identities[np.isin(_digests(images), digests) & (identities >= 0)]


def _identities(images: ImageSet) -> np.ndarray:
    return np.full(len(images), -1) if images.identities is None else images.identities


def _digests(images: ImageSet) -> np.ndarray:
    assert images.digests is not None
    return images.digests


def _dense(codes: np.ndarray) -> np.ndarray:
    return np.unique(codes, return_inverse=True)[1]
