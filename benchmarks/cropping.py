"""`dist-reid crop`, beside a plain OpenCV loop that is handed the boxes which `crop` keeps."""

import os
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

from benchmarks.measure import Case, Unavailable

SEQUENCE = "MOT16-09"


def cases() -> list[Case]:
    return [
        Case(
            "cropping",
            f"{SEQUENCE}'s true boxes, {'H.264 video' if video else 'JPEG frames'}, {kept}",
            partial(_ours, video, every),
            {"OpenCV": partial(_opencv, video, every)},
        )
        for video in (False, True)
        for every, kept in [(None, "thinned"), (1, "every frame")]
    ] + [Case("cropping", "the same video ten times over, thinned", partial(_ours, True, None, 10))]


def _ours(video: bool, every: int | None, repeats: int = 1):
    from dist_reid.commands.crop import run_crop
    from dist_reid.console import console
    from dist_reid.data.boxes.selection import Rules

    console.quiet = True
    scratch, (source, boxes) = tempfile.TemporaryDirectory(), _inputs(video)
    if repeats > 1:
        source, boxes = _repeated(source, boxes, repeats, Path(scratch.name))

    def crop() -> None:
        out = Path(tempfile.mkdtemp(dir=scratch.name))
        run_crop(source, boxes, out, Rules(every=every), threads=_threads())

    return crop


def _opencv(video: bool, every: int | None):
    try:
        import cv2
    except ImportError as error:
        raise Unavailable("needs opencv-python-headless") from error
    from dist_reid.console import console
    from dist_reid.data.boxes.matching import match_boxes
    from dist_reid.data.boxes.recordings import find_recordings
    from dist_reid.data.boxes.selection import Rules, select_boxes

    console.quiet = True
    scratch, (source, file) = tempfile.TemporaryDirectory(), _inputs(video)
    ((recording, boxes),) = match_boxes(find_recordings(source), source, file, None).items()
    by_position = defaultdict(list)
    for box in select_boxes(recording, boxes, Rules(every=every))[0]:
        by_position[int(box["position"])].append(box["corners"].astype(int).tolist())
    cv2.setNumThreads(_threads())

    def frames():
        if not video:
            for position in by_position:
                yield position, cv2.imread(str(recording.path / recording.images[position]))
            return
        capture = cv2.VideoCapture(
            str(source), cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, _threads()]
        )
        for position in range(max(by_position) + 1):
            yield position, capture.read()[1]

    def crop() -> dict[str, float]:
        out = tempfile.mkdtemp(dir=scratch.name)
        for position, image in frames():
            for number, (left, top, right, bottom) in enumerate(by_position.get(position, [])):
                cv2.imwrite(f"{out}/{position}_{number}.jpg", image[top:bottom, left:right])
        return {"crops": sum(map(len, by_position.values()))}

    return crop


def _threads() -> int:
    return int(os.environ["OMP_NUM_THREADS"])


def _inputs(video: bool) -> tuple[Path, Path]:
    sequence = Path(os.environ.get("REID_DATA", ""), "mot", SEQUENCE)
    if not sequence.is_dir():
        raise Unavailable(f"needs $REID_DATA/mot/{SEQUENCE}")
    return _encoded(sequence) if video else sequence, sequence / "gt" / "gt.txt"


def _encoded(sequence: Path) -> Path:
    """The frames as x264 stores them under its preset `veryfast`, made once."""
    import av
    from PIL import Image

    from dist_reid.files import atomic_write, cache_folder

    file = cache_folder() / "benchmarks" / f"{sequence.name}.mp4"
    if not file.exists():
        with atomic_write(file) as partial_file, av.open(partial_file, "w") as container:
            stream = container.add_stream("libx264", 30, options={"preset": "veryfast"})
            stream.codec_context.width, stream.codec_context.height = 1920, 1080
            for frame in sorted(sequence.glob("img1/*.jpg")):
                container.mux(stream.encode(av.VideoFrame.from_image(Image.open(frame))))
            container.mux(stream.encode())
    return file


def _repeated(video: Path, boxes: Path, repeats: int, folder: Path) -> tuple[Path, Path]:
    """A longer video of the same packets, and its boxes."""
    import av

    with av.open(folder / video.name, "w") as out, (folder / boxes.name).open("w") as lines:
        for repeat in range(repeats):
            with av.open(video) as source:
                stream = source.streams.video[0]
                copy = out.streams[0] if repeat else out.add_stream_from_template(stream)
                for packet in (packet for packet in source.demux(stream) if packet.size):
                    packet.pts += repeat * stream.duration
                    packet.dts += repeat * stream.duration
                    packet.stream = copy
                    out.mux(packet)
                for frame, rest in (line.split(",", 1) for line in boxes.read_text().split()):
                    lines.write(f"{int(frame) + repeat * stream.frames},{rest}\n")
    return folder / video.name, folder / boxes.name
