"""Finding the videos and the folders of frames or photos in a source."""

import configparser
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

import numpy as np

from dist_reid.data.boxes.video import VideoIndex, index_video, is_video
from dist_reid.data.layouts.walk import find_images, is_image, is_litter
from dist_reid.errors import UserError

RECORD_FILE = ".dist-reid-crop.json"  # Marks a folder of crops, which is never taken for footage.
ASSUMED_RATE = 25.0
_FRAME_FOLDERS = {"frames", "images", "img", "img1", "imgs"}  # These take their parent's name.
_NUMBERED = re.compile(r"(.*?)(?<!\d)(\d{1,12})")


@dataclass(frozen=True, eq=False)
class Recording:
    """One video, or one folder of images. Its frames have positions, which count from 0."""

    name: str
    camera: str
    path: Path
    images: tuple[str, ...] = ()

    @property
    def is_video(self) -> bool:
        return not self.images

    @cached_property
    def video(self) -> VideoIndex:
        return index_video(self.path)

    @cached_property
    def numbers(self) -> np.ndarray:
        """Each image's frame number: that in its name if all are one series, or else from 1."""
        parts = [split_number(Path(image).stem) for image in self.images]
        series = {part[0] if part else None for part in parts}
        if len(series) == 1 and len(set(parts)) == len(parts) and all(parts):
            return np.array([part[1] for part in parts if part])
        return np.arange(1, len(parts) + 1)

    @property
    def rate(self) -> float:
        """Frames a second. MOTChallenge's folders give it in seqinfo.ini."""
        if self.is_video:
            return self.video.rate or ASSUMED_RATE
        info = configparser.ConfigParser()
        try:
            info.read([self.path.parent / "seqinfo.ini", self.path / "seqinfo.ini"], "utf-8-sig")
            return info.getfloat("Sequence", "frameRate", fallback=ASSUMED_RATE)
        except (configparser.Error, ValueError) as error:
            raise UserError(f"The seqinfo.ini of {self.path} is damaged: {error}") from error


def find_recordings(source: Path) -> list[Recording]:
    """Every video, and every folder that holds images, at or below `source`.

    Args:
        source: An absolute path. Each video or folder directly in it is one camera.

    Returns:
        The recordings, by name.
    """
    if source.is_file():
        image = (source.name,) if is_image(source.name) else ()
        return [Recording(source.stem, source.stem, source.parent if image else source, image)]
    if not source.is_dir():
        raise UserError(f"There is nothing at {source}. Give a video or a folder.")
    images, skipped = find_images(source)
    others = [PurePosixPath(entry.path) for entry in skipped]
    crops = {path.parent for path in others if path.name == RECORD_FILE}
    found: dict[PurePosixPath, list[str]] = defaultdict(list)
    found.update({path: [] for path in others if is_video(path.name) and not is_litter(path.name)})
    for file in map(PurePosixPath, images):
        found[file.parent].append(file.name)
    paths = [path for path in found if crops.isdisjoint([path, *path.parents])]
    if not paths:
        raise UserError(f"{source} holds no videos or images to crop.")
    own_name = (source.parent if source.name.lower() in _FRAME_FOLDERS else source).name
    short = {path: _short_name(path, bool(found[path])) or own_name for path in paths}
    uses = Counter(short.values())
    recordings = []
    for path, name in short.items():
        camera = name.partition("/")[0]
        name = name if uses[name] == 1 else f"{name}/{path.name or 'images'}"
        frames = tuple(sorted(found[path], key=_natural_order))
        recordings.append(Recording(name, camera, source / path, frames))
    return sorted(recordings, key=lambda recording: recording.name)


def split_number(stem: str) -> tuple[str, int] | None:
    """("gate_", 12) for "gate_0012", and None for a name that does not end in a number."""
    return (match[1], int(match[2])) if (match := _NUMBERED.fullmatch(stem)) else None


def _short_name(path: PurePosixPath, is_folder: bool) -> str:
    if not is_folder:
        return str(path.with_suffix(""))
    return "/".join(path.parts[:-1] if path.name.lower() in _FRAME_FOLDERS else path.parts)


def _natural_order(name: str) -> list[str | int]:
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", name))]
