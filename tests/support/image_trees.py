"""Small folders of images."""

import zlib

import numpy as np
import pytest
from PIL import Image


def noise(seed, size=(12, 8)):
    return np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8)


def write_images(root, paths, size=(12, 8)):
    """A different picture at each path, always the same for the same path."""
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise(zlib.crc32(ascii(path).encode()), size)).save(root / path, "PNG")
    return root


def counts(dataset):
    return len(dataset.train), len(dataset.query), len(dataset.gallery)


def real_set(reid_data, name):
    if not (reid_data / name).is_dir():
        pytest.skip(f"REID_DATA holds no {name}")
    return reid_data / name
