import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.image_trees import noise

from dist_reid.data.depth import to_8_bits
from dist_reid.data.images import Unreadable, decode

PICTURE = noise(0, (40, 30))


def png_of_16_bit_colour(samples, colour_type=2):
    """Pillow cannot write one."""

    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = struct.pack(">IIBBBBB", *samples.shape[1::-1], 16, colour_type, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    )


def tiff_of_16_bit_colour(samples, compress=False):
    body = samples.astype("<u2").tobytes()
    body = zlib.compress(body) if compress else body
    height, width = samples.shape[:2]
    tags = {256: width, 257: height, 258: 16, 259: 8 if compress else 1, 262: 2, 273: 8, 277: 3}
    tags |= {278: height, 279: len(body)}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    directory = struct.pack("<H", len(tags)) + entries + bytes(4)
    return b"II*\0" + struct.pack("<I", 8 + len(body)) + body + directory


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_colour_of_any_depth_is_the_same_picture(bits):
    samples = PICTURE.astype(np.uint16) << bits - 8
    tiffs = (tiff_of_16_bit_colour(samples, compress) for compress in (False, True))
    ppm = b"P6 30 40 65535\n" + samples.astype(">u2").tobytes()
    for contents in png_of_16_bit_colour(samples), ppm, *tiffs:
        np.testing.assert_array_equal(decode(contents), PICTURE)
    grey_and_alpha = png_of_16_bit_colour(samples[..., :2], colour_type=4)
    np.testing.assert_array_equal(decode(grey_and_alpha), PICTURE[..., [0, 0, 0]])


def test_floating_point_colour_is_named_as_the_cause():
    with pytest.raises(Unreadable, match="floating-point colour"):
        decode(b"PF\n30 40\n-1\n" + PICTURE.astype("<f4").tobytes())


def test_a_hot_pixel_darkens_nothing():
    samples = PICTURE[..., 0].astype(np.uint16) << 4
    samples[0, 0] = 65535
    np.testing.assert_array_equal(to_8_bits(samples)[1:], PICTURE[1:, :, 0])


@given(st.floats(-1e5, 1e5), st.floats(1e-3, 1e4))
def test_any_range_of_floats_keeps_its_contrast(offset, step):
    grey = to_8_bits(offset + step * PICTURE[..., 0].astype(float))
    assert np.ptp(grey) >= 31
    assert np.corrcoef(grey.ravel(), PICTURE[..., 0].ravel())[0, 1] > 0.99


def test_missing_samples_are_black():
    assert to_8_bits(np.array([[np.nan, 0, 1]], np.float32)).tolist() == [[0, 0, 255]]
