"""Cutting boxes out of frames, on every core, with a bounded number of frames in memory."""

import os
import re
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
from av.video import VideoFrame
from joblib import cpu_count

from dist_reid.data.boxes.frames import open_frame, tell_unreadable
from dist_reid.data.boxes.recordings import Recording
from dist_reid.data.boxes.video import read_frames
from dist_reid.data.images import Unreadable
from dist_reid.errors import UserError

QUALITY = 95
_MAX_DECODER_THREADS = 16  # FFmpeg's own limit for choosing a number.


def crop_names(recording: Recording, boxes: np.ndarray) -> list[str]:
    """A file name for each box: by track and frame, or else by its image or frame."""
    names = []
    uses: Counter[str] = Counter()
    for track, frame, position, names_image in boxes[["track", "frame", "position", "names_image"]]:
        if track:
            stem = f"track{re.sub(r'[^A-Za-z0-9-]', '-', track)[:60]}_{frame:06}"
        else:
            stem = Path(recording.images[position]).stem[:100] if names_image else f"{frame:06}"
        uses[stem.casefold()] += 1
        use = uses[stem.casefold()]
        names.append(f"{stem}.jpg" if track and use == 1 else f"{stem}-{use}.jpg")
    return names


def cut_boxes(
    recording: Recording,
    boxes: np.ndarray,
    folder: Path,
    advance: Callable[[int], None],
    threads: int | None = None,
) -> np.ndarray:
    """Write the crops that are not there yet. Each appears whole or not at all.

    Args:
        recording: The frames.
        boxes: From `select_boxes`.
        folder: For the files that `crop_names` names.
        advance: Called with a number of boxes that are done.
        threads: Default: one for each core.

    Returns:
        Whether each box has its crop. Those in unreadable frames have none.
    """
    names, threads = crop_names(recording, boxes), threads or cpu_count()
    positions = np.ascontiguousarray(boxes["position"])

    def cut(position: int, frame: VideoFrame | Path) -> int:
        rows = range(*np.searchsorted(positions, [position, position + 1]))
        rows_left = [row for row in rows if not done[row]]
        width, height = map(int, boxes["frame_size"][rows[0]])
        try:
            image = open_frame(frame, (width, height), recording.name)
        except Unreadable as error:
            tell_unreadable(frame if isinstance(frame, Path) else recording.path, error)
            return len(rows_left)
        for row in rows_left:
            partial = folder / f".{names[row]}"  # One that a kill leaves is used again.
            image.crop(tuple(boxes["corners"][row].tolist())).save(partial, "JPEG", quality=QUALITY)
            partial.replace(folder / names[row])
            done[row] = True
        return len(rows_left)

    try:
        folder.mkdir(parents=True, exist_ok=True)
        with os.scandir(folder) as entries:  # A power cut can leave a file empty.
            written = {entry.name for entry in entries if entry.stat().st_size}
        done = np.fromiter((name in written for name in names), bool, len(names))
        advance(int(done.sum()))
        with ThreadPoolExecutor(threads) as pool:
            running: deque[Future[int]] = deque()
            for position, frame in _frames(recording, np.unique(positions[~done]), threads):
                running.append(pool.submit(cut, position, frame))
                if len(running) > 2 * threads:
                    advance(running.popleft().result())
            for task in running:
                advance(task.result())
    except OSError as error:
        raise UserError(
            f"Cannot write to {folder}: {error.strerror or error}. The same command continues."
        ) from error
    return done


def _frames(
    recording: Recording, positions: np.ndarray, threads: int
) -> Iterator[tuple[int, VideoFrame | Path]]:
    if recording.is_video:
        threads = min(threads, _MAX_DECODER_THREADS)
        return read_frames(recording.path, recording.video, positions, threads)
    return ((at, recording.path / recording.images[at]) for at in positions.tolist())
