"""The generated demo set: drawn people, seen by four simulated cameras."""

import hashlib
import shutil
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from dist_reid.data.cache import locked
from dist_reid.data.demo import figures
from dist_reid.files import atomic_write, cache_folder

TRAIN_IDENTITIES = 100
TEST_IDENTITIES = 50
SHOTS = 3  # Of each person by each camera. A test identity's first is a query.
HEIGHT, WIDTH = 96, 48
SEED = 0

# Difficulty. Lengths are in 64ths of the height.
SCENERY = 0.6  # How far the backgrounds are from a common grey.
COLOUR_CAST = 0.1  # The most that a camera changes a channel's gain.
BLUR = 0.5  # The radius of the worst camera's blur.
SHIFT = 1.5  # The most that a figure stands off centre.
ZOOM = 0.05  # The most that its size varies.
FLICKER = 0.05  # The most that brightness varies between shots.
NOISE = 2.0  # The sensor's, in grey levels.

_OVERSAMPLING = 2  # Pillow draws without anti-aliasing.


class Camera(NamedTuple):
    wall: figures.Colour
    fittings: figures.Colour
    floor: figures.Colour
    cast: tuple[float, float, float]
    blur: float


CAMERAS = (
    Camera((196, 164, 132), (160, 124, 100), (150, 136, 122), (1.0, 0.1, -0.9), 0.0),
    Camera((142, 176, 208), (186, 208, 226), (112, 122, 140), (-0.9, -0.1, 0.9), 0.5),
    Camera((122, 160, 116), (88, 128, 92), (168, 164, 136), (-0.4, 0.6, -0.5), 1.0),
    Camera((92, 84, 112), (128, 112, 128), (72, 70, 84), (-0.6, -1.0, -0.4), 0.7),
)


def demo_manifest() -> Path:
    """The demo set's manifest, beside its folders train, query and gallery. Drawn on first use."""
    # The code is the version: a change to the drawing or its constants makes a new set.
    source = b"".join(Path(file).read_bytes() for file in (__file__, figures.__file__))
    folder = cache_folder().absolute() / "demo" / hashlib.sha256(source).hexdigest()[:12]
    manifest = folder / "manifest.csv"
    if not manifest.exists():
        with locked(folder):
            if not manifest.exists():
                shutil.rmtree(folder, ignore_errors=True)
                # The manifest appears last, so that a set without one is never used.
                with atomic_write(manifest) as partial:
                    partial.write_text("".join(f"{row}\n" for row in _write_images(folder)))
    return manifest


def _write_images(folder: Path) -> list[str]:
    """Draw every image into `folder`, and return the manifest's lines."""
    rng = np.random.default_rng(SEED)
    people = figures.invent_people(TRAIN_IDENTITIES + TEST_IDENTITIES, rng)
    scenes = [_draw_scene(camera) for camera in CAMERAS]
    for split in ("train", "query", "gallery"):
        (folder / split).mkdir()
    rows = ["path,identity,camera,split"]
    for identity, camera, shot in product(range(len(people)), range(len(CAMERAS)), range(SHOTS)):
        split = "train" if identity < TRAIN_IDENTITIES else "gallery" if shot else "query"
        path = f"{split}/{identity:04}_c{camera + 1}_{shot}.jpg"
        picture = _photograph(people[identity], CAMERAS[camera], scenes[camera], rng)
        picture.save(folder / path, quality=95, subsampling=0)
        rows.append(f"{path},{identity:04},{camera + 1},{split}")
    return rows


def _draw_scene(camera: Camera) -> Image.Image:
    """A street four pictures wide, of which each shot shows a part."""
    width, height = 4 * WIDTH * _OVERSAMPLING, HEIGHT * _OVERSAMPLING
    scene = Image.new("RGB", (width, height), camera.wall)
    canvas = ImageDraw.Draw(scene)
    for left in range(0, width, width // 6):
        canvas.rectangle((left, 0.1 * height, left + width / 11, 0.42 * height), camera.fittings)
    canvas.rectangle((0, 0.66 * height, width, 0.7 * height), camera.fittings)
    canvas.rectangle((0, 0.7 * height, width, height), camera.floor)
    grey = Image.new("RGB", scene.size, (140, 140, 140))
    return Image.blend(grey, scene, SCENERY).filter(ImageFilter.GaussianBlur(_OVERSAMPLING))


def _photograph(
    person: figures.Person, camera: Camera, scene: Image.Image, rng: np.random.Generator
) -> Image.Image:
    left = int(rng.integers(scene.width - WIDTH * _OVERSAMPLING))
    picture = scene.crop((left, 0, left + WIDTH * _OVERSAMPLING, scene.height))
    across, down, zoom, flicker = rng.uniform(-1, 1, 4).tolist()
    shift = (SHIFT * across, SHIFT * down)
    figures.draw_person(picture, person, shift, 0.96 + ZOOM * zoom, rng.random())
    blur = ImageFilter.GaussianBlur(BLUR * camera.blur * HEIGHT / 64)
    pixels = np.asarray(picture.reduce(_OVERSAMPLING).filter(blur), np.float32)
    gain = (1 + COLOUR_CAST * np.array(camera.cast, np.float32)) * (1 + FLICKER * flicker)
    pixels = pixels * gain + NOISE * rng.standard_normal((HEIGHT, WIDTH, 1), np.float32)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
