import numpy as np
import pytest
import torch
from PIL import Image
from support.image_trees import noise, write_images

from dist_reid.data.appearance import fitted_size, has_day_and_night, night_or_day
from dist_reid.data.augmentation import draw_light, expose, relight, zoom
from dist_reid.data.sampler import sample_epoch
from dist_reid.data.sets import ImageSet
from dist_reid.data.store import open_store

NAMES = tuple(f"{number}.png" for number in range(10))


@pytest.mark.parametrize(
    ("crops", "size"),
    [((160, 60), (256, 128)), ((40, 40), (176, 176)), ((30, 60), (128, 256)), ((2, 99), (96, 368))],
)
def test_the_input_takes_the_crops_shape_at_the_recipes_pixels(tmp_path, crops, size):
    assert fitted_size(ImageSet(write_images(tmp_path, NAMES, crops), NAMES), (256, 128)) == size


@pytest.mark.parametrize("nights", [0, 4, 10])
def test_night_is_told_by_the_lack_of_colour_even_with_a_tint(tmp_path, nights):
    write_images(tmp_path, NAMES)
    for number in range(nights):
        Image.fromarray(noise(number)[:, :, :1] // 2 + np.uint8([0, 9, 20])).save(
            tmp_path / NAMES[number]
        )
    store = open_store(ImageSet(tmp_path, NAMES), (12, 8), cache_gb=0, skip_unreadable=False)
    assert has_day_and_night(store) == (nights == 4)
    assert night_or_day(store).tolist() == [0] * nights + [1] * (10 - nights)


def test_relighting_turns_some_images_grey_and_keeps_pixels_in_range():
    images = 255 * torch.rand(40, 3, 6, 4, generator=torch.manual_seed(0))
    light = torch.from_numpy(draw_light(40, np.random.default_rng(0)))
    relit = relight(images, light)
    assert (relit.std(dim=1).amax(dim=(1, 2)) < 1e-3).tolist() == light[0].bool().tolist()
    assert relit.min() >= 0 and relit.max() <= 255 and 10 < light[0].sum() < 30


def test_a_long_track_does_not_crowd_out_its_clusters_short_ones():
    tracks = np.repeat([0, 1, 2], [980, 10, 10])
    how = {"steps": 300, "batch_size": 4, "images_per_cluster": 4, "rng": np.random.default_rng(0)}
    drawn = sample_epoch(np.zeros(1000, int), None, tracks=tracks, **how)
    assert np.bincount(tracks[drawn.ravel()]) / drawn.size == pytest.approx([1 / 3] * 3, abs=0.06)


def test_one_stop_doubles_the_light_and_nothing_passes_white():
    images = torch.tensor([50.0, 200]).expand(1, 3, 1, 2)
    brighter = expose(images, torch.tensor([0.0, 1, 0, 0, -4])[:, None])
    torch.testing.assert_close(brighter[0, :, 0], torch.tensor([[100.0, 255]] * 2 + [[50, 200]]))


def test_zooming_by_one_doubling_spreads_the_middle_half_over_the_image():
    ramp = torch.arange(8.0).expand(1, 3, 4, 8)
    torch.testing.assert_close(zoom(ramp, torch.zeros(4, 1)), ramp)
    zoomed = zoom(ramp, torch.tensor([-1.0, 0, 0, 0])[:, None])
    torch.testing.assert_close(zoomed, 1.75 + ramp / 2)
