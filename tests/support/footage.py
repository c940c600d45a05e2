"""Generated footage. Each frame's colour tells its position, so a crop shows where it came from."""

import av
import numpy as np
from PIL import Image

from dist_reid.data.tables import read_table

WIDTH, HEIGHT = 160, 96
MARK = (20, 30, 60, 80)  # Left, top, right and bottom of the coloured part.


def picture(position):
    pixels = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    left, top, right, bottom = MARK
    pixels[top:bottom, left:right] = 16 + 32 * np.array([position % 8, position // 8 % 8, 4])
    return pixels


def position_of(image):
    """Fails unless the image is the coloured part, to within a pixel or two."""
    pixels = np.asarray(image.convert("RGB"), float)
    assert pixels.shape[:2] == (MARK[3] - MARK[1], MARK[2] - MARK[0])
    assert pixels[2:-2, 2:-2, 2].min() > 80
    red, green, _ = np.median(pixels, axis=(0, 1)) // 32
    return int(red + 8 * green)


def write_video(path, pictures, codec="libx264", *, rate=25, rotation=0, muxing=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pictures = map(picture, range(pictures)) if isinstance(pictures, int) else pictures
    with av.open(path, "w", container_options=muxing or {}) as container:
        stream = container.add_stream(codec, rate, options={"qmax": "12"} | options)
        encoder = stream.codec_context
        encoder.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if rotation:
            stream.set_display_rotation(rotation)
        for position, pixels in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(np.rot90(pixels, -rotation // 90).copy(), "rgb24")
            if not position:
                encoder.width, encoder.height = frame.width, frame.height
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_frames(folder, numbers, name="{:06}.jpg"):
    folder.mkdir(parents=True, exist_ok=True)
    for position, number in enumerate(numbers):
        Image.fromarray(picture(position)).save(folder / name.format(number), quality=95)
    return folder


def write_mot(path, frames, track=7):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{frame},{track},20,30,40,50,0.9,-1,-1,-1\n" for frame in frames))
    return path


def manifest_rows(folder):
    columns = dict.fromkeys(["path", "camera", "recording", "track", "frame", "identity"], ())
    return [row for _, row in read_table(folder / "manifest.csv", columns, ["path"])]


def positions_by_frame(folder):
    """{the manifest's frame: the position that its crop shows}."""
    rows = manifest_rows(folder)
    return {int(row["frame"]): position_of(Image.open(folder / row["path"])) for row in rows}
