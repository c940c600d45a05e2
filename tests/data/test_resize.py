import numpy as np
import PIL
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image
from support.image_trees import noise

from dist_reid.data.resize import resize_into

sizes = st.tuples(st.integers(1, 150), st.integers(1, 150))


def assert_as_pillow(before, after):
    image = Image.fromarray(noise(0, before))
    ours = np.empty((*after, 3), np.uint8)
    resize_into(image, ours)
    np.testing.assert_array_equal(ours, image.resize(after[::-1], Image.Resampling.BICUBIC))


@given(sizes, st.integers(1, 150))
def test_each_pass_matches_pillow(before, length):
    assert_as_pillow(before, (before[0], length))
    assert_as_pillow(before, (length, before[1]))


@pytest.mark.skipif(int(PIL.__version__.split(".")[0]) < 13, reason="other order of passes")
@settings(max_examples=200)
@given(sizes, sizes)
@example((128, 64), (256, 128))
@example((128, 64), (128, 64))
@example((120, 60), (100, 50))
@example((121, 60), (100, 50))
@example((500, 400), (64, 32))
def test_both_passes_match_pillow(before, after):
    assert_as_pillow(before, after)
