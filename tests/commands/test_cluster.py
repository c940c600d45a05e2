import csv

import numpy as np
import pytest
from PIL import Image
from support.image_trees import noise, write_images
from support.labelling import ALONE
from support.tiny_models import tiny_model_file

from dist_reid import Encoder, UserError, calibrate, cluster
from dist_reid.commands.cluster import run_cluster


@pytest.fixture
def run(tmp_path):
    return tiny_model_file(tmp_path / "run" / "model.safetensors").parent


def clustered(run, images, *settings):
    run_cluster(run, images, run / "out.csv", ["device=cpu", *settings], ALONE)
    with (run / "out.csv").open(newline="") as file:
        return {row["path"]: int(row["cluster"]) for row in csv.DictReader(file)}


def test_the_runs_method_is_used_and_settings_change_it(tmp_path, run):
    files = [tmp_path / f"{number:02}.png" for number in range(40)]
    for number, file in enumerate(files):  # Five groups of eight.
        Image.fromarray(noise(number // 8) // 2 + noise(100 + number) // 16).save(file)
    (run / "config.yaml").write_text(
        "{calibration: {layers: 1, k: 4}, clustering: {eps: 0.5, k1: 8, k2: 2},"
        " data: {pattern: '(?P<camera>absent)'}, device: cuda}"
    )
    labels = list(clustered(run, tmp_path).values())
    features = calibrate(Encoder.load(run, device="cpu")(files), k=4)
    assert labels == cluster(features, eps=0.5, k1=8, k2=2).tolist()
    assert labels == np.repeat(range(5), 8).tolist()
    assert set(clustered(run, tmp_path, "clustering.min_samples=30").values()) == {-1}


def test_names_stay_text_and_still_name_their_files(tmp_path, run):
    names = ["=1+1.jpg", "-1.jpg", "@a.jpg", "+b/c.jpg", "\t=d.jpg", 'e,"f".jpg', "<script>.jpg"]
    folder = write_images(tmp_path / "images", names)
    paths = clustered(run, folder)
    assert {folder / path for path in paths} == {folder / name for name in names}
    assert {path[0] for path in paths} == set(".e<")


def test_one_image_is_an_outlier(tmp_path, run):
    assert clustered(run, write_images(tmp_path / "images", ["a.png"])) == {"a.png": -1}


def test_the_manifest_is_never_replaced(tmp_path, run):
    manifest = write_images(tmp_path, ["a.png"]) / "list.csv"
    manifest.write_text("path\na.png\n")
    with pytest.raises(UserError, match="is an input"):
        run_cluster(run, manifest, run / ".." / "list.csv", [], ALONE)
    assert manifest.read_text() == "path\na.png\n"
