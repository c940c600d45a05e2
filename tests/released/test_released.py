"""Files that earlier releases wrote, from generated images. Never regenerate or edit them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from support.runs import metrics

from dist_reid import XQDA, Encoder, fit, load_config
from dist_reid.inference.sources import open_source
from dist_reid.reporting.report import write_report
from dist_reid.training.resuming import with_stored_settings


@pytest.fixture(params=["0.1.0"])
def release(request, tmp_path):
    return shutil.copytree(Path(__file__).with_name(request.param), tmp_path / "release")


def original_config(release):
    settings = (release / "settings.txt").read_text().splitlines()
    return load_config("default", [f"data.path={release / 'images'}", *settings])


def test_a_model_still_gives_its_embeddings_and_accepts_their_file(release):
    encoder = Encoder.load(release / "finished", device="cpu")
    images, embeddings = open_source(release / "embeddings.npz", load_config(), encoder)
    files = [release / "images" / path for path in images.paths]
    np.testing.assert_allclose(encoder(files), embeddings, atol=1e-4)


def test_a_metric_still_gives_its_distances(release):
    rows = np.load(release / "embeddings.npz")["embeddings"]
    distances = XQDA.load(release / "xqda.safetensors").distances(rows[:4], rows[4:10])
    np.testing.assert_allclose(distances, np.load(release / "xqda_distances.npy"), rtol=1e-4)


def test_a_finished_run_is_reported_with_its_pictures(release):
    page = write_report(release / "finished").read_text()
    assert "54.6%" in page and "data:image/jpeg" in page


def test_the_original_command_resumes_a_run_stopped_in_mid_epoch(release, capsys):
    run = fit(original_config(release), release / "stopped")
    assert "after step 6" in capsys.readouterr().err
    ours, theirs = load_file(run.model), load_file(release / "finished" / "model.safetensors")
    for name in (name for name in theirs if name.startswith(("backbone", "neck"))):
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-3, err_msg=name)
    for now, then in zip(run.metrics, metrics(release / "finished"), strict=True):
        assert now["images"] == then["images"]
        assert now["loss"] == pytest.approx(then["loss"], abs=1e-3)


@pytest.mark.parametrize("recipe", ["default", "laptop"])
def test_a_first_release_run_keeps_its_backbone_and_method_under_todays_recipe(recipe):
    then = {"model.backbone": "vit_small_patch16_224.dino", "train.learning_rate": 6e-5}
    config = with_stored_settings(load_config(recipe), then, first_release=True)
    assert (config.model.backbone, config.train.learning_rate) == tuple(then.values())
    assert not (config.model.mirror_shift or config.train.frozen or config.losses)
    assert not (config.augmentation.zoom or config.augmentation.exposure)
