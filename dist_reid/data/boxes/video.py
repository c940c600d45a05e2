"""Decoding chosen frames of a video, and as few of the others as possible.

Trackers number the frames as a decoder gives them. Where timestamps tell which packet holds
which frame, packets that no chosen frame depends on are passed over. Elsewhere all are decoded.
"""

from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.video import VideoFrame, VideoStream

from dist_reid.data.images import MAX_PIXELS
from dist_reid.errors import UserError

SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".3gp", ".ogv"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".mxf", ".dav", ".h264", ".264", ".h265", ".hevc"),
)
_INDEXED_CONTAINERS = {"mp4", "matroska"}  # In these a packet is one whole frame, with its time.
_INDEXED_CODECS = {"h264", "hevc", "mjpeg", "vp9"}
_H264_IDR, _HEVC_IRAP = 5, range(16, 22)  # Types of NAL unit.


@dataclass(frozen=True)
class VideoIndex:
    size: tuple[int, int]
    """Width and height, as shown."""
    rate: float
    count: int
    """Of packets. There are no more frames than that."""
    times: np.ndarray | None
    """Each packet's presentation time, or None if those do not number the frames."""
    keyframes: np.ndarray
    """The packets at which decoding can begin."""


def is_video(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def index_video(path: Path) -> VideoIndex:
    """Read a video's packets without decoding any but the first."""
    with _opened(path) as (container, stream):
        if stream.codec_context.width * stream.codec_context.height > MAX_PIXELS:
            raise UserError(f"{path} has frames larger than the limit of {MAX_PIXELS:,} pixels.")
        trusted = stream.codec_context.name in _INDEXED_CODECS
        trusted &= not _INDEXED_CONTAINERS.isdisjoint(container.format.name.split(","))
        times, keyframes, first = array("q"), array("q"), None
        for packet in container.demux(stream):
            if first is None:
                first = next(iter(_decode_or_skip(packet)), None)
            if packet.size:
                trusted &= packet.pts is not None and not packet.is_discard
                if packet.is_keyframe and (not times or _starts_afresh(packet, stream)):
                    keyframes.append(len(times))
                times.append(packet.pts or 0)
        if first is None:
            raise UserError(f"{path} has no frames. Copy it again, or leave it out.")
        size = (first.height, first.width) if first.rotation % 180 else (first.width, first.height)
        rate = float(stream.average_rate or stream.guessed_rate or 0)
    stamps = np.array(times)
    trusted &= keyframes[:1] == array("q", [0]) and first.pts == stamps[0] == stamps.min()
    trusted &= len(np.unique(stamps)) == len(stamps) and not first.interlaced_frame
    return VideoIndex(size, rate, len(stamps), stamps if trusted else None, np.array(keyframes))


def read_frames(
    path: Path, index: VideoIndex, positions: np.ndarray, threads: int
) -> Iterator[tuple[int, VideoFrame]]:
    """Decode the frames at some positions.

    Args:
        path: The video.
        index: Its index.
        positions: Distinct, from 0, and below `index.count`.
        threads: For the decoder.

    Returns:
        Each position once, with its frame.
    """
    left = set(positions.tolist())
    if left and index.times is not None:
        for position, frame in _decode_needed(path, index, positions, threads):
            left.discard(position)
            yield position, frame
    if not left:
        return
    count = 0
    with _opened(path, threads) as (container, stream):
        frames = chain.from_iterable(map(_decode_or_skip, container.demux(stream)))
        for count, frame in enumerate(frames, 1):
            if count - 1 in left:
                left.remove(count - 1)
                yield count - 1, frame
            if not left:
                return
    raise ends_early(path, count)


def ends_early(path: Path, count: int) -> UserError:
    return UserError(
        f"{path} ends after {count:,} frames, and its boxes go on. It is cut short, or they belong"
        " to other footage. Copy it again, or track this copy."
    )


def _decode_needed(
    path: Path, index: VideoIndex, positions: np.ndarray, threads: int
) -> Iterator[tuple[int, VideoFrame]]:
    assert index.times is not None
    times, keyframes = index.times, index.keyframes
    packets = np.argsort(times)[positions]
    wanted = dict(zip(times[packets].tolist(), positions.tolist(), strict=True))
    groups = np.searchsorted(keyframes, packets, "right") - 1
    groups -= times[packets] < times[keyframes[groups]]  # These also draw on the group before.
    edges = np.bincount(keyframes[groups], minlength=len(times) + 1)
    edges -= np.bincount(packets + 1, minlength=len(times) + 1)
    needed = edges.cumsum() > 0  # From each chosen frame's keyframe up to that frame.
    with _opened(path, threads) as (container, stream):
        decoder = stream.codec_context
        stored = (packet for packet in container.demux(stream) if packet.size)
        for number, packet in zip(range(packets.max() + 1), stored, strict=False):
            if not needed[number]:
                continue
            if decoder.name == "h264":  # In HEVC, a higher layer may refer to such a frame.
                decoder.skip_frame = "DEFAULT" if packet.pts in wanted else "NONREF"
            frames = decoder.decode(packet)
            if not needed[number + 1]:
                frames += decoder.decode(None)
                decoder.flush_buffers()
            for frame in frames:
                if (position := wanted.pop(frame.pts, None)) is not None:
                    yield position, frame


def _starts_afresh(keyframe: av.Packet, stream: VideoStream) -> bool:
    """Containers also flag the P-frames that begin a gradual refresh, so look at the NAL units."""
    codec, header = stream.codec_context.name, stream.codec_context.extradata or b""
    if codec not in ("h264", "hevc"):
        return True
    length_field = header[4:5] if codec == "h264" else header[21:22]
    if header[:1] != b"\x01" or not length_field:  # Its units have no lengths before them.
        return False
    data, width, at = bytes(keyframe), length_field[0] % 4 + 1, 0
    while at + width < len(data):
        unit = data[at + width]
        if unit % 32 == _H264_IDR if codec == "h264" else unit // 2 in _HEVC_IRAP:
            return True
        at += width + int.from_bytes(data[at : at + width])
    return False


def _decode_or_skip(packet: av.Packet) -> list[Any]:
    """A camera's file often begins in the middle of a stream. OpenCV too passes over that."""
    try:
        return packet.decode()
    except av.InvalidDataError:
        return []


@contextmanager
def _opened(path: Path, threads: int = 1) -> Iterator[tuple[InputContainer, VideoStream]]:
    try:
        # A playlist with a video's suffix must not reach the network.
        options = {"protocol_whitelist": "file"}
        with av.open(path, container_options=options) as container:
            stream = container.streams.best("video")
            if not isinstance(stream, VideoStream) or stream.codec_context is None:
                raise UserError(f"{path} holds no video that can be decoded. Leave it out.")
            stream.codec_context.thread_type, stream.codec_context.thread_count = "AUTO", threads
            yield container, stream
    except av.FFmpegError as error:
        raise UserError(
            f"Cannot read {path} as a video: {error.strerror}. If it is cut short or damaged,"
            " copy it again."
        ) from error
