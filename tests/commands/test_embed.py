from pathlib import Path

import numpy as np
import pytest
import torch
from support.image_trees import write_images
from support.tiny_models import tiny_model_file

from dist_reid import Encoder, UserError
from dist_reid.commands.embed import ranks_for, run_embed
from dist_reid.distributed.world import World
from dist_reid.launch.local import run_locally

ALONE = World.alone(torch.device("cpu"))


@pytest.fixture
def model(tmp_path):
    return tiny_model_file(tmp_path / "model.safetensors")


@pytest.mark.parametrize("ranks", [1, 2])
def test_rows_follow_the_paths_and_unreadable_images_are_named(tmp_path, model, ranks, capfd):
    # With batches of one there are several rounds, and the last has nothing for rank 0.
    names = [f"é/{number:02}.png" for number in range(65)]
    folder = write_images(tmp_path / "images", names)
    for name in names.pop(40), names.pop(0):
        (folder / name).write_text("no image")
    out = tmp_path / "new" / "out.npz"
    run_locally(run_embed, (model, folder, out, ["evaluation.batch_size=1"]), ranks, "cpu")
    with np.load(out, allow_pickle=False) as arrays:
        assert arrays["paths"].tolist() == names
        expected = Encoder.load(model, device="cpu")([folder / name for name in names])
        np.testing.assert_allclose(arrays["embeddings"], expected, atol=1e-5)
    told = capfd.readouterr().err
    assert told.count("Left out 2 of 65") == 1 and "é/00.png" in told and "é/40.png" in told


def test_a_failure_keeps_the_earlier_output(tmp_path, model):
    (tmp_path / "a.jpg").touch()
    earlier = (Path(__file__).parents[1] / "released/0.1.0/embeddings.npz").read_bytes()
    (out := tmp_path / "out.npz").write_bytes(earlier)
    with pytest.raises(UserError, match=r"No image .* can be read \('a.jpg': empty file"):
        run_embed(model, tmp_path, out, [], ALONE)
    assert out.read_bytes() == earlier and len(list(tmp_path.iterdir())) == 3


def test_outputs_that_would_harm_or_fail_are_refused(tmp_path, model):
    folder = write_images(tmp_path / "images", ["a.png"])
    model = model.rename(tmp_path / "model.npz")
    (tmp_path / "link.npz").symlink_to(model)
    before = model.read_bytes(), (folder / "a.png").read_bytes()
    for out, message in [
        (model, "is an input"),
        (tmp_path / "link.npz", "is an input"),
        (folder, "is a folder"),
        (folder / "a.png", "must end in .npz"),
        (folder / "a.png" / "out.npz", "Cannot write.*Choose another"),
    ]:
        with pytest.raises(UserError, match=message):
            run_embed(model, folder, out, [], ALONE)
    assert (model.read_bytes(), (folder / "a.png").read_bytes()) == before


def test_a_small_folder_gets_one_rank(tmp_path):
    assert ranks_for(write_images(tmp_path, ["a.png"]), []) == 1
