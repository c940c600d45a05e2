import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from dist_reid.xqda.retinex import retinex


@pytest.mark.parametrize("size", [(128, 48), (41, 67)])
def test_equals_the_equations_in_float64(size):
    rng = np.random.default_rng(0)
    image = (rng.random((3, *size)) * np.linspace(30, 255, size[1])).astype(np.uint8)
    light = image + 70.0
    logs = np.log(light)
    blurs = [gaussian_filter(light, (0, sigma, sigma), mode="nearest") for sigma in (5, 20)]
    r = logs - np.log(blurs).mean(axis=0) + (logs - logs.mean(axis=0)) / 2
    low, high = np.percentile(r, [9, 98])
    expected = np.maximum(((r - low) / (high - low) * 255).clip(0, 255).astype(int), image)
    differences = np.abs(retinex(image) - expected)
    assert differences.max() <= 1 and differences.mean() < 1e-3


@pytest.mark.parametrize("level", [0, 93, 255])
def test_rounding_in_a_flat_image_is_not_stretched(level):
    assert (retinex(np.full((3, 128, 48), level, np.uint8)) == level).all()
