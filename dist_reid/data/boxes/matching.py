"""Giving each box its recording, and its frame's position in it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from dist_reid.console import printable, say
from dist_reid.data.boxes.formats import SUFFIXES, read_boxes
from dist_reid.data.boxes.names import Target, resolve_names
from dist_reid.data.boxes.recordings import Recording
from dist_reid.data.boxes.video import ends_early
from dist_reid.data.layouts.walk import is_litter
from dist_reid.errors import UserError


def match_boxes(
    recordings: Sequence[Recording], source: Path, given: Path, first_frame: int | None
) -> dict[Recording, np.ndarray]:
    """Find and read the boxes of some recordings.

    Args:
        recordings: Those in `source`.
        source: An absolute path.
        given: A file of boxes or a folder of them, here or beside each recording.
        first_frame: The number of a recording's first frame, if the user gave it.

    Returns:
        The boxes of each recording that has any. Where a frame is missing, its position is -1.
    """
    places: dict[Path, list[Recording]] = defaultdict(list)
    for recording in recordings:
        if place := _find(given, recording, source):
            places[place].append(recording)
    if not places:
        raise UserError(f"There is no {given}, here or in {source}. Check --boxes.")
    parts: dict[Recording, list[np.ndarray]] = defaultdict(list)
    for place, group in places.items():
        for target, boxes in (_read_folder if place.is_dir() else _read_file)(place, group):
            if len(boxes):
                parts[target.recording].append(_placed(boxes, target, place))
    if not parts:
        raise UserError(f"{given} holds no boxes for the videos or images in {source}.")
    _note([one.name for one in recordings if one not in parts], "Recordings without boxes")
    found = {one: np.concatenate(parts.pop(one)) for one in recordings if one in parts}
    _place_numbered(found, first_frame)
    return found


def _find(given: Path, recording: Recording, source: Path) -> Path | None:
    if given.exists():
        return given
    folders = [recording.path, *recording.path.parents]
    # Up to the source, or to its folder if the source is itself the recording.
    folders = [one for one in folders if one.is_relative_to(source)] + [recording.path.parent]
    return next((one / given for one in folders if one.is_dir() and (one / given).exists()), None)


def _read_folder(folder: Path, group: list[Recording]) -> Iterator[tuple[Target, np.ndarray]]:
    """Each file is named for an image, a recording or a video's frame."""
    files = [file for file in sorted(folder.rglob("*")) if file.suffix.lower() in SUFFIXES]
    names = {
        file: file.relative_to(folder).with_suffix("").as_posix()
        for file in files
        if not is_litter(file.name) and file.name != "classes.txt"
    }
    targets = resolve_names(set(names.values()), group)
    unused = [name for name in names.values() if name not in targets]
    _note(unused, f"Files in {folder} that are named for no video or image")
    for file, name in names.items():
        if (target := targets.get(name)) and (target.image >= 0 or target.frame >= 0):
            yield target, read_boxes(file)
        elif target:
            yield from _read_file(file, [target.recording])


def _read_file(file: Path, group: list[Recording]) -> Iterator[tuple[Target, np.ndarray]]:
    boxes = read_boxes(file)
    by_camera = len(group) > 1 or len(set(boxes["camera"])) > 1
    codes: dict[str, int] = {}
    names = (
        "/".join(filter(None, [camera if by_camera else "", source]))
        for camera, source in zip(boxes["camera"], boxes["source"], strict=True)
    )
    rows = np.fromiter((codes.setdefault(name, len(codes)) for name in names), int, len(boxes))
    targets = resolve_names(filter(None, codes), group)
    if "" in codes:
        own = resolve_names([file.stem], group).get(file.stem)
        if own is None and len(group) > 1:
            raise UserError(
                f"{file} does not say whether it is for {group[0].name} or {group[1].name}. Name a"
                " file after each recording, and give their folder as --boxes."
            )
        has_frames = (boxes["frame"] >= 0).any()
        targets[""] = Target(own.recording if own else group[0]) if has_frames or not own else own
    _note([name for name in codes if name not in targets], f"Named in {file}, but not found")
    groups = np.split(np.argsort(rows, kind="stable"), np.bincount(rows).cumsum()[:-1])
    for name, chosen in zip(codes, groups, strict=False):
        if name in targets:
            yield targets[name], boxes[chosen] if len(codes) > 1 else boxes


def _placed(boxes: np.ndarray, target: Target, place: Path) -> np.ndarray:
    unnumbered = boxes["frame"] < 0
    if target.image >= 0:
        boxes["position"], boxes["names_image"] = target.image, True
        boxes["frame"][unnumbered] = target.recording.numbers[target.image]
    elif target.frame >= 0:
        boxes["frame"][unnumbered] = target.frame
        boxes["usually_from_one"] &= target.names_its_video  # As Ultralytics names its files.
    elif unnumbered.any():
        raise UserError(
            f"{place} has boxes with no frame or image. A CSV file needs the column frame or path,"
            " and YOLO text a folder with a file for each frame."
        )
    return boxes


def _place_numbered(found: dict[Recording, np.ndarray], first_frame: int | None) -> None:
    """Fill in the positions of the boxes that have only a frame number."""
    numbered = {one: boxes["position"] < 0 for one, boxes in found.items()}
    frames = {one: found[one]["frame"][rows] for one, rows in numbered.items() if rows.any()}
    evident = {one: _evident_first(one, numbers) for one, numbers in frames.items()}
    others = set(evident.values()) - {None}
    for recording, numbers in frames.items():
        boxes, first = found[recording], evident[recording] if first_frame is None else first_frame
        if first is None and len(others) == 1:  # One program wrote them all.
            (first,) = others
        elif first is None and not others and boxes["usually_from_one"].all():
            first = 1
        if first is None or numbers.min() < first:
            raise UserError(
                f"The boxes of {recording.name} are in frames {numbers.min()} to {numbers.max()}."
                + (
                    " Say whether those count from 0 or 1: add --first-frame 0 or --first-frame 1."
                    if first is None
                    else " They do not count from 1: leave out --first-frame."
                )
            )
        boxes["position"][numbered[recording]] = _positions(recording, numbers - first)


def _evident_first(recording: Recording, frames: np.ndarray) -> int | None:
    if frames.min() == 0:
        return 0
    if recording.is_video:
        return 1 if frames.max() == recording.video.count else None
    return 1 if frames.max() in (_offsets(recording)[-1] + 1, len(recording.images)) else None


def _offsets(recording: Recording) -> np.ndarray:
    """Each image's number, as if the series began at 0."""
    return recording.numbers - min(1, recording.numbers[0])


def _positions(recording: Recording, offsets: np.ndarray) -> np.ndarray:
    if recording.is_video:
        if offsets.max() >= recording.video.count:
            raise ends_early(recording.path, recording.video.count)
        return offsets
    files = _offsets(recording)
    is_there = np.isin(offsets, files)
    if offsets.max() < len(files) and is_there.mean() <= 0.6:
        return offsets  # The files are an excerpt or a sample, and the tracker counted them.
    if offsets.max() > files[-1]:
        raise UserError(
            f"{recording.path} ends at {recording.images[-1]}, and its boxes go on for"
            f" {offsets.max() - files[-1]:,} more frames. Add those, or track these frames again."
        )
    return np.where(is_there, np.searchsorted(files, offsets), -1)


def _note(names: list[str], what: str) -> None:
    if names:
        more = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
        say(f"{what}: {', '.join(map(printable, names[:3]))}{more}.", "yellow")
