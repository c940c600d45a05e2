"""A recording's frames as Pillow images, upright as trackers see them."""

import threading
from pathlib import Path
from typing import Any

import numpy as np
from av.video import VideoFrame
from av.video.reformatter import VideoReformatter
from PIL import ExifTags, Image

from dist_reid.console import printable, say
from dist_reid.data.boxes.recordings import Recording
from dist_reid.data.images import Unreadable, decode, read_file
from dist_reid.errors import UserError

UNREADABLE = "in an unreadable frame"
_TURNED = (5, 6, 7, 8)  # The EXIF orientations that swap width and height.


class _Tools(threading.local):
    """Each thread's own, since it takes longer to set up than a small frame takes to convert."""

    def __init__(self) -> None:
        self.converter = VideoReformatter()


_tools = _Tools()


def frame_sizes(recording: Recording, boxes: np.ndarray) -> np.ndarray:
    """[boxes, 2]: the width and height of each box's frame, or 0 if that cannot be read."""
    if recording.is_video:
        return np.broadcast_to(recording.video.size, (len(boxes), 2))
    positions, rows = np.unique(boxes["position"], return_inverse=True)
    sizes = np.zeros((len(positions), 2))
    is_footage = not boxes["names_image"].any()
    for at, position in enumerate(positions):
        file = recording.path / recording.images[position]
        try:
            sizes[at:] = _image_size(file)
        except Unreadable as error:
            tell_unreadable(file, error)
            sizes[at] = 0
        if is_footage and sizes[at].all():  # One camera's frames are alike. Cutting checks that.
            break
    return sizes[rows]


def tell_unreadable(file: Path, error: Unreadable) -> None:
    say(f"Skipping {printable(str(file))}: {error}.", "yellow")


def open_frame(frame: VideoFrame | Path, size: tuple[int, int], name: str) -> Image.Image:
    """A frame's pixels.

    Args:
        frame: A decoded frame of a video, or an image file.
        size: The width and height for which its boxes were fitted.
        name: Its recording's, for the message if the size is another.

    Returns:
        An RGB or RGBX image.
    """
    if isinstance(frame, VideoFrame) and frame.is_corrupt:
        raise Unreadable("a frame is damaged")
    image = decode(read_file(frame)) if isinstance(frame, Path) else _to_image(frame)
    if image.size != size:
        raise UserError(
            f"The frames of {name} change from {size[0]} x {size[1]} pixels to {image.width} x"
            f" {image.height}. Make each size a recording of its own."
        )
    return image


def _image_size(file: Path) -> tuple[int, int]:
    try:
        if file.is_file():
            with Image.open(file, formats=["JPEG"]) as image:
                turned = image.getexif().get(ExifTags.Base.Orientation) in _TURNED
                return (image.height, image.width) if turned else image.size
    except (OSError, Image.DecompressionBombError):
        pass  # It is in another format, or decoding it names the fault.
    return decode(read_file(file)).size


def _to_image(frame: VideoFrame) -> Image.Image:
    plane: Any = _tools.converter.reformat(frame, format="rgb0", threads=1).planes[0]
    size = (plane.width, plane.height)
    # With four bytes to a pixel, Pillow uses this memory without a copy.
    image = Image.frombuffer("RGBX", size, plane, "raw", "RGBX", plane.line_size, 1)
    return image.rotate(frame.rotation, expand=True) if frame.rotation else image
