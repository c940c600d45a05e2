import numpy as np
import torch
from support.image_trees import noise

from dist_reid.config import AugmentationConfig
from dist_reid.data.augmentation import AugmentationParams, augment, draw_augmentation

SIZE, FILL = (24, 12), np.array([120, 110, 100], np.uint8)
NOTHING = dict.fromkeys(AugmentationConfig.model_fields, 0)


def augmented(count, **settings):
    """Images, their changes and the results, channels last."""
    images = np.stack([noise(seed, SIZE) for seed in range(count)])
    config = AugmentationConfig(**NOTHING | settings)
    changes = draw_augmentation(config, count, SIZE, np.random.default_rng(0))
    tensors = AugmentationParams(*map(torch.from_numpy, changes))
    results = augment(torch.from_numpy(images), tensors, torch.from_numpy(FILL))
    return images, changes, results.permute(0, 2, 3, 1).numpy()


def test_nothing_asked_changes_nothing():
    images, _, results = augmented(5)
    assert np.array_equal(images, results)


def test_flips_happen_at_their_rate():
    images, _, results = augmented(400, flip=0.3)
    flipped = (results == images[:, :, ::-1]).all(axis=(1, 2, 3))
    assert np.array_equal(results[~flipped], images[~flipped])
    assert 0.23 < flipped.mean() < 0.37


def test_shifts_are_crops_of_the_padded_image():
    images, _, results = augmented(200, pad=2)
    seen = set()
    for image, result in zip(images, results, strict=True):
        padded = np.pad(image, [(2, 2), (2, 2), (0, 0)])
        (corner,) = [
            (top, left)
            for top, left in np.ndindex(5, 5)
            if np.array_equal(padded[top : top + SIZE[0], left : left + SIZE[1]], result)
        ]
        seen.add(corner)
    assert len(seen) == 25


def test_erasing_fills_one_rectangle_of_the_stated_size():
    images, _, results = augmented(400, erase=0.5)
    shares = []
    for image, result in zip(images, results, strict=True):
        rows, columns = np.nonzero((image != result).any(axis=2))
        if len(rows):
            box = result[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
            assert (box == FILL).all()
            shares.append(box.size / image.size)
    assert 170 < len(shares) < 230
    assert 0.01 < min(shares) < 0.05 and 0.35 < max(shares) < 0.45


def test_everything_at_once_matches_a_loop_over_pixels():
    images, changes, results = augmented(12, flip=0.5, pad=3, erase=0.7)
    expected = np.zeros_like(results)
    for i, row, column in np.ndindex(len(images), *SIZE):
        source = changes.source_rows[i, row], changes.source_columns[i, column]
        if changes.erased_rows[i, row] and changes.erased_columns[i, column]:
            expected[i, row, column] = FILL
        elif min(source) >= 0:
            expected[i, row, column] = images[i][source]
    assert np.array_equal(results, expected)
