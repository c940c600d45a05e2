"""Choosing the boxes that are worth a crop."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from dist_reid.data.boxes.frames import UNREADABLE, frame_sizes
from dist_reid.data.boxes.recordings import Recording
from dist_reid.errors import UserError

CROPS_PER_SECOND = 5
_STILL, _MOVED = 0.9, 0.3  # A box's IoU with the one before it in its track.
_STILL_EVERY = 10  # Of the sampled frames.
_LEAST_INSIDE = 0.5


@dataclass(frozen=True)
class Rules:
    """What `dist-reid crop` keeps. Its options have the same names."""

    min_size: int = 16
    min_confidence: float = 0.3
    max_hidden: float = 0.5
    every: int | None = None
    classes: tuple[str, ...] = ()


def select_boxes(
    recording: Recording, boxes: np.ndarray, rules: Rules
) -> tuple[np.ndarray, Counter[str]]:
    """Drop the boxes that would teach little.

    Args:
        recording: Where the boxes are.
        boxes: With their positions.
        rules: What to keep.

    Returns:
        The rest by position, with corners in whole pixels inside the frame, and the number
        dropped for each reason.
    """
    dropped: Counter[str] = Counter()
    keep = np.ones(len(boxes), bool)

    def drop(reason: str, unwanted: np.ndarray) -> None:
        dropped[reason] += int((keep & unwanted).sum())
        keep[unwanted] = False

    if rules.classes:
        wanted = {name.casefold() for name in rules.classes}
        others = (name.casefold() not in wanted for name in boxes["category"])
        drop("of another class", np.fromiter(others, bool))
    drop("in a missing frame", boxes["position"] < 0)
    drop("unsure (--min-confidence)", boxes["confidence"] < rules.min_confidence)

    sizes = np.ones((len(boxes), 2))
    sizes[keep] = frame_sizes(recording, boxes[keep])
    drop(UNREADABLE, sizes[:, 0] == 0)
    limits = np.tile(sizes, 2)
    whole = np.where(boxes["relative"][:, None], boxes["corners"] * limits, boxes["corners"])
    corners = np.nan_to_num(whole).clip(0, limits)
    outside = _area(corners) < _LEAST_INSIDE * _area(whole)
    corners = corners.round()
    _check_fit(recording, boxes["frame_size"][keep], sizes[keep], outside[keep])
    drop("mostly outside the frame", outside)
    drop("tiny (--min-size)", (corners[:, 2:] - corners[:, :2]).min(1) < rules.min_size)

    hidden = boxes["hidden"].copy()
    covered = _covered(corners[keep], boxes["position"][keep])
    hidden[keep] = np.where(np.isnan(hidden[keep]), covered, hidden[keep])
    drop("mostly hidden (--max-hidden)", hidden > rules.max_hidden)

    tracks = _track_codes(recording, boxes, keep)
    is_photos = not recording.is_video and tracks.max() < 0 and boxes["names_image"].all()
    if keep.any() and (rules.every > 1 if rules.every else not is_photos):
        step = rules.every or max(1, math.ceil(round(recording.rate) / CROPS_PER_SECOND))
        similar = np.zeros_like(keep)
        similar[keep] = ~_sampled(boxes["frame"][keep], tracks[keep], corners[keep], step)
        drop("near-identical (--every)", similar)

    kept = boxes[keep]
    kept["corners"], kept["relative"] = corners[keep], False
    kept["frame_size"] = sizes[keep]
    return kept[np.argsort(kept["position"], kind="stable")], +dropped


def _check_fit(
    recording: Recording, stated: np.ndarray, sizes: np.ndarray, outside: np.ndarray
) -> None:
    scales = stated / sizes
    other_shape = np.abs(scales[:, 0] - scales[:, 1]) > 0.02 * scales[:, 0]
    if other_shape.any() or (len(outside) > 4 and outside.mean() > 0.5):
        width, height = sizes[(other_shape if other_shape.any() else outside).argmax()]
        raise UserError(
            f"The boxes of {recording.name} do not fit its frames of {width:g} x {height:g} pixels."
            " They were drawn on a resized or turned copy, or on other footage."
        )


def _track_codes(recording: Recording, boxes: np.ndarray, keep: np.ndarray) -> np.ndarray:
    """A number for each track, and -1 for none."""
    codes = {"": -1}
    tracks = np.fromiter((codes.setdefault(name, len(codes)) for name in boxes["track"]), int)
    rows = np.flatnonzero(keep & (tracks >= 0))
    rows = rows[np.lexsort((boxes["position"][rows], tracks[rows]))]
    if (twice := (np.diff(tracks[rows]) == 0) & (np.diff(boxes["position"][rows]) == 0)).any():
        box = boxes[rows[twice.argmax()]]
        raise UserError(
            f"Track {box['track']} has two boxes in frame {box['frame']} of {recording.name}."
            " If classes are numbered apart, choose one with --class. A box with no track has -1."
        )
    return tracks


def _covered(corners: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The largest share of each box that one box in front covers. Lower in the frame is nearer."""
    order = np.lexsort((corners[:, 3], positions))
    corners, positions = corners[order], np.append(positions[order], -1)
    covered = np.zeros(len(order))
    behind, ahead = np.arange(len(order)), 1
    while len(behind := behind[positions[behind + ahead] == positions[behind]]):
        shared = _shared_area(corners[behind], corners[behind + ahead])
        covered[behind] = np.maximum(covered[behind], shared)
        ahead += 1
    return (covered / _area(corners))[np.argsort(order)]


def _sampled(frames: np.ndarray, tracks: np.ndarray, corners: np.ndarray, step: int) -> np.ndarray:
    """Whether each box stays when one frame in `step` is kept.

    All tracks are sampled in the same frames, so that two which were seen together still are.
    """
    seen = np.unique(frames)
    samples = seen[np.diff(seen // step, prepend=-1) > 0]
    order = np.lexsort((frames, tracks))
    frames, tracks, corners = frames[order], tracks[order], corners[order]
    keep = np.isin(frames, samples)
    rows = np.flatnonzero(keep)
    still = _overlap_with_previous(tracks[rows], corners[rows]) >= _STILL
    keep[rows[still & (np.searchsorted(samples, frames[rows]) % _STILL_EVERY > 0)]] = False
    keep |= _overlap_with_previous(tracks, corners) < _MOVED  # As in a time-lapse.
    # A short track keeps one crop, so that results can be joined to every track.
    keep |= (np.diff(tracks, prepend=-1) > 0) & ~np.isin(tracks, tracks[keep])
    return keep[np.argsort(order)]


def _overlap_with_previous(tracks: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """The IoU of each box with the one before it. NaN for a track's first, and with no track."""
    shared = _shared_area(corners[1:], corners[:-1])
    overlap = shared / (_area(corners[1:]) + _area(corners[:-1]) - shared)
    follows = (tracks[1:] == tracks[:-1]) & (tracks[1:] >= 0)
    return np.append(np.nan, np.where(follows, overlap, np.nan))


def _area(corners: np.ndarray) -> np.ndarray:
    return (corners[:, 2:] - corners[:, :2]).clip(0).prod(1)


def _shared_area(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (np.minimum(a[:, 2:], b[:, 2:]) - np.maximum(a[:, :2], b[:, :2])).clip(0).prod(1)
