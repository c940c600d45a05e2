import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.colors import rgb_to_hsv
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from dist_reid import UserError, lomo
from dist_reid.xqda.retinex import retinex


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


def halved(plane):
    height, width = plane.shape[0] // 2, plane.shape[1] // 2
    return plane[: 2 * height, : 2 * width].reshape(height, 2, width, 2, -1).mean(axis=(1, 3))


def row_maxima(codes, bins):
    windows = sliding_window_view(codes.astype(int), (10, 10))[::5, ::5]
    return [
        np.max([np.bincount(w.ravel(), minlength=bins) for w in row], axis=0) for row in windows
    ]


def ternary_codes(grey, radius):
    padded = np.pad(grey, radius, mode="edge")
    codes = 0
    for weight, shift in ((1, (0, -1)), (3, (1, 0)), (9, (0, 1)), (27, (-1, 0))):
        other = np.roll(padded, np.multiply(shift, radius), (0, 1))[radius:-radius, radius:-radius]
        codes += weight * ((other < 0.7 * grey - 1e-9) + 2 * (other > 1.3 * grey + 1e-9))
    return codes


def plain_lomo(image):
    corrected = retinex(image.transpose(2, 0, 1)).transpose(1, 2, 0)
    bins = np.minimum(np.floor(8 * rgb_to_hsv(corrected / 255) + 1e-9), 7)
    grey = np.round(image @ [[0.298936], [0.587043], [0.114021]]) / 255
    colour, fine, coarse = [], [], []
    for _ in range(3):
        colour += row_maxima(bins @ [1, 8, 64], 512)
        fine += row_maxima(ternary_codes(grey[..., 0], 3), 81)
        coarse += row_maxima(ternary_codes(grey[..., 0], 5), 81)
        bins, grey = np.floor(halved(bins)), halved(grey)
    blocks = [np.log1p(block).ravel() for block in (colour, fine, coarse)]
    return np.concatenate([block / np.linalg.norm(block) for block in blocks])


@settings(max_examples=12)
@given(st.integers(0, 999), st.sampled_from([(128, 48), (160, 60), (43, 57), (40, 40)]))
def test_equals_the_plain_equations(seed, size):
    patches = Image.fromarray(noise(9, 5, 3, seed=seed)).resize(size[::-1])
    image = np.asarray(patches) ^ (noise(*size, 3, seed=seed) >> seed % 9)
    np.testing.assert_allclose(lomo(image, size=size), plain_lomo(image), atol=1e-6)


@pytest.mark.parametrize("level", [0, 128, 255])
def test_a_flat_image_fills_one_bin_in_each_row(level):
    feature = lomo(np.full((128, 48, 3), level, np.uint8))
    assert feature.shape == (26_960,) and feature.dtype == np.float32
    np.testing.assert_allclose(feature[feature != 0], np.full(120, 40**-0.5), rtol=1e-6)


def test_a_batch_equals_its_images_one_by_one():
    batch = noise(70, 128, 48, 3)
    expected = np.stack([lomo(image) for image in batch])
    for form in (batch, batch.transpose(0, 3, 1, 2), [Image.fromarray(image) for image in batch]):
        np.testing.assert_array_equal(lomo(form), expected)
    assert lomo([]).shape == lomo(batch[:0]).shape == (0, 26_960)


def test_images_of_any_size_and_mode_are_converted():
    arrays = [noise(1, 1, 3), noise(300, 17, 3), noise(64, 64)]
    images = [*map(Image.fromarray, arrays), Image.fromarray(noise(20, 30, 4))]
    expected = lomo([image.convert("RGB").resize((48, 128)) for image in images])
    np.testing.assert_array_equal(lomo(images), expected)
    np.testing.assert_array_equal(lomo(arrays), expected[:3])


def test_tensors_in_give_tensors_out():
    import torch

    batch = torch.from_numpy(noise(2, 3, 128, 48))
    expected = torch.from_numpy(lomo(batch.numpy()))
    assert torch.equal(lomo(batch), expected)
    assert torch.equal(lomo(list(batch)), expected)
    assert torch.equal(lomo(batch[0]), expected[0])


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros((128, 48, 3)), "uint8"),
        (noise(128, 48, 5), "shape"),
        (noise(0, 48, 3), "no pixels"),
        ("person.jpg", "not str"),
    ],
)
def test_refuses_what_is_not_an_image(image, message):
    with pytest.raises(UserError, match=message):
        lomo(image)


def test_refuses_a_size_with_no_window():
    with pytest.raises(UserError, match="from 40"):
        lomo(noise(128, 48, 3), size=(128, 39))
