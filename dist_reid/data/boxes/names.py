"""Which video or image a name in a file of boxes means."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dist_reid.data.boxes.recordings import Recording, split_number
from dist_reid.data.boxes.video import is_video
from dist_reid.data.layouts.walk import is_image
from dist_reid.errors import UserError

_ANY_VIDEO = {"", "frame", "image", "img"}  # As annotation tools name the frames of one video.


class Target(NamedTuple):
    recording: Recording
    image: int = -1
    """Its position, if the name is an image's."""
    frame: int = -1
    """If the name is that of a video's frame."""
    names_its_video: bool = False


def resolve_names(names: Iterable[str], recordings: Sequence[Recording]) -> dict[str, Target]:
    """Match names by their last part, and by their folders where that is not enough.

    Args:
        names: Paths of images or recordings, with or without a suffix, perhaps from another
            machine. `gate_12` is also frame 12 of the video `gate`.
        recordings: What they may mean.

    Returns:
        The target of each name that has one.
    """
    by_stem: dict[str, list[Target]] = defaultdict(list)
    for recording in recordings:
        for name in {recording.name, recording.camera, recording.path.name}:
            if Target(recording) not in (targets := by_stem[_split(name)[1]]):
                targets.append(Target(recording))
        for position, image in enumerate(recording.images):
            by_stem[_split(image)[1]].append(Target(recording, position))
    folders = {one: {part.casefold() for part in one.path.parts} for one in recordings}
    known = set().union(*folders.values())

    def candidates(parents: set[str], stem: str) -> list[Target]:
        return [one for one in by_stem.get(stem, []) if parents & known <= folders[one.recording]]

    claims: dict[Target, dict[str, int]] = defaultdict(dict)
    for name in names:
        parents, stem = _split(name)
        found = candidates(parents, stem)
        if len(found) > 1:
            found = [one for one in found if name.endswith(_file_name(one))] or found
        if not found and (numbered := split_number(stem)):
            video, frame = numbered[0].rstrip("_-. "), numbered[1]
            found = [Target(one.recording, -1, frame, True) for one in candidates(parents, video)]
            if not found and video in _ANY_VIDEO:
                inside = [one for one in recordings if _split(one.name)[1] in parents]
                found = [Target(one, frame=frame) for one in inside or recordings]
            found = [one for one in found if one.recording.is_video]
        if len(found) > 1:
            first, second = (f"{one.recording.name} ({_file_name(one)})" for one in found[:2])
            raise UserError(
                f"The boxes of {name!r} could be for {first} or {second}. Name the folder too,"
                " or keep each camera's boxes in its own folder."
            )
        for target in found:
            claims[target][name] = len(parents & folders[target.recording])
    return {name: target for target, rivals in claims.items() for name in _best(rivals, target)}


def _best(rivals: dict[str, int], target: Target) -> list[str]:
    """Of cam1/a.jpg and cam2/a.jpg, only one is the a.jpg of a source that is cam1 alone."""
    best = [name for name, shared in rivals.items() if shared == max(rivals.values())]
    if len({frozenset(_split(name)[0]) for name in best}) > 1:
        raise UserError(
            f"The boxes of both {best[0]!r} and {best[-1]!r} could be for {_file_name(target)}."
            " Give the folder that holds both as the source."
        )
    return best


def _split(name: str) -> tuple[set[str], str]:
    *parents, last = name.casefold().replace("\\", "/").split("/")
    stem = last.rpartition(".")[0] if is_image(last) or is_video(last) else last
    return set(parents) - {"", ".", "/"}, stem


def _file_name(target: Target) -> str:
    recording = target.recording
    return recording.images[target.image] if target.image >= 0 else recording.path.name
