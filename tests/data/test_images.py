import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import ExifTags, Image
from support.image_trees import noise, write_images

from dist_reid.data.images import open_rgb, read_images
from dist_reid.errors import UserError

RAMP = np.arange(256, dtype=np.uint8).reshape(16, 16)


@pytest.mark.parametrize("suffix", ["png", "bmp", "webp", "tif", "ppm", "jp2", "tga", "rgb", "qoi"])
def test_lossless_formats_keep_their_pixels(tmp_path, suffix):
    Image.fromarray(noise(0)).save(tmp_path / f"a.{suffix}", lossless=True)
    np.testing.assert_array_equal(open_rgb(tmp_path / f"a.{suffix}"), noise(0))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("L", "jpg"), ("CMYK", "jpg"), ("CMYK", "tif"), ("P", "gif"), ("LA", "png"), ("RGBA", "png")],
)
def test_colour_modes_in_files(tmp_path, mode, suffix):
    Image.fromarray(RAMP).convert(mode).save(tmp_path / f"a.{suffix}")
    pixels = np.asarray(open_rgb(tmp_path / f"a.{suffix}"), int)
    assert np.abs(pixels - RAMP[..., None]).max() <= 4


@pytest.mark.filterwarnings("error")
def test_palette_with_transparency(tmp_path):
    Image.fromarray(RAMP).convert("P").save(tmp_path / "a.png", transparency=bytes([0, 128]))
    np.testing.assert_array_equal(np.asarray(open_rgb(tmp_path / "a.png"))[..., 1], RAMP)


@pytest.mark.parametrize("mode", Image.MODES)
def test_every_mode_of_pillow_becomes_rgb(mode):
    assert open_rgb(Image.new(mode, (3, 5))).mode == "RGB"


@pytest.mark.parametrize(
    ("values", "suffix"),
    [
        (RAMP.astype("<u2") * 257, "png"),
        ((RAMP.astype("u2") * 257).astype(">u2"), "tif"),
        (RAMP.astype("i4") * 257, "tif"),
        (RAMP.astype("i4"), "tif"),
        (RAMP.astype("f4") / 255, "tif"),
    ],
)
def test_deep_grey_is_scaled_not_clipped(tmp_path, values, suffix):
    Image.fromarray(values).save(tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(np.asarray(open_rgb(tmp_path / f"a.{suffix}"))[..., 0], RAMP)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_exif_rotation_is_applied_once_by_every_route(tmp_path, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    plain, turned = tmp_path / f"plain.{suffix}", tmp_path / f"turned.{suffix}"
    Image.fromarray(noise(0)).save(plain)
    Image.fromarray(noise(0)).save(turned, exif=exif)
    expected = np.rot90(np.asarray(open_rgb(plain)), -1)
    with Image.open(turned) as opened:
        for source in (turned, opened, opened, open_rgb(turned)):
            np.testing.assert_array_equal(open_rgb(source), expected)


def test_all_routes_give_the_same_pixels(tmp_path):
    names = [f"{number}.png" for number in range(40)]
    files = [write_images(tmp_path, names) / name for name in names]
    images = [open_rgb(file) for file in files]
    expected = np.stack([image.resize((16, 32), Image.Resampling.BICUBIC) for image in images])
    for sources in (files, [str(file) for file in files], images, np.stack(images)):
        np.testing.assert_array_equal(read_images(sources, (32, 16)), expected)
    assert read_images([], (32, 16)).shape == (0, 32, 16, 3)


def truncated(file):
    Image.fromarray(noise(0, (64, 64))).save(file)
    file.write_bytes(file.read_bytes()[:-500])


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda file: None, "no such file"),
        (lambda file: file.touch(), "empty"),
        (lambda file: file.write_text("<html>404</html>"), "not an image"),
        (truncated, "damaged"),
        (os.mkfifo, "not a file"),
        (lambda file: file.write_bytes(b"P6 9000 9000 255 "), "limit of 64,000,000 pixels"),
        (lambda file: file.write_bytes(b"P6 90000 90000 255 "), "limit of 64,000,000 pixels"),
    ],
)
def test_unreadable_files_are_named(tmp_path, make, reason):
    make(tmp_path / "bad.jpg")
    with pytest.raises(UserError, match=rf"bad\.jpg: .*{reason}"):
        read_images([noise(0)] * 20 + [tmp_path / "bad.jpg"], (8, 8))


@pytest.mark.parametrize("array", [np.zeros((4, 4, 3)), np.zeros((3, 8, 8), np.uint8), None])
def test_arrays_of_another_kind_are_refused(array):
    with pytest.raises(UserError, match="uint8 array"):
        open_rgb(array)


def test_reading_data_does_not_import_torch():
    script = "import sys, dist_reid.commands.inspect; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
