import os
import signal
import sys
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import torch
from support.image_trees import write_images
from support.processes import start
from support.tiny_models import tiny_model_file

from dist_reid import Encoder, UserError
from dist_reid.commands.embed import run_embed
from dist_reid.commands.ranks import ranks_for
from dist_reid.distributed.world import World
from dist_reid.errors import Interrupted
from dist_reid.inference import embedding
from dist_reid.inference.encoder import read_settings
from dist_reid.launch.local import run_locally

ALONE = World.alone(torch.device("cpu"))
ONE_BY_ONE = ["evaluation.batch_size=1", "device=cpu"]
NAMES = [f"{number:02}.png" for number in range(100)]
KILLED = """
import signal
from dist_reid import cli
from dist_reid.inference import embedding, saved_progress

saved_progress.SAVE_SECONDS, read_file = 0, embedding.read_file
embedding.read_file = lambda x: signal.raise_signal(9) if "80.png" in x else read_file(x)
cli.main()
"""


@pytest.fixture
def model(tmp_path):
    return tiny_model_file(tmp_path / "model.safetensors")


def check_output(out, model, folder, names):
    with np.load(out, allow_pickle=False) as arrays:
        assert arrays["paths"].tolist() == names
        expected = Encoder.load(model, device="cpu")([folder / name for name in names])
        np.testing.assert_allclose(arrays["embeddings"], expected, atol=1e-5)


def stop_after_64(model, folder, out):
    """Two rounds of 32 images, each of which asks for a stop once for each and once at its end."""
    asked = count(1)
    with pytest.raises(Interrupted, match=r"saved after \d+ images. The same command continues"):
        run_embed(model, folder, out, ONE_BY_ONE, ALONE, lambda: next(asked) > 70)
    assert not out.exists()


@pytest.fixture
def reads(monkeypatch):
    """The files that are read for embedding."""
    files, read_file = [], embedding.read_file
    monkeypatch.setattr(embedding, "read_file", lambda x: files.append(x) or read_file(x))
    return files


@pytest.mark.parametrize("ranks", [1, 2])
def test_rows_follow_the_paths_and_unreadable_images_are_named(tmp_path, model, ranks, capfd):
    # Two ranks continue with 65 images, so that their last round has nothing for rank 0.
    names = [f"é/{number:03}.png" for number in range(127)]
    folder = write_images(tmp_path / "images", names)
    for name in names.pop(100), names.pop(40), names.pop(0):
        (folder / name).write_text("no image")
    stop_after_64(model, folder, out := tmp_path / "new" / "out.npz")
    run_locally(run_embed, (model, folder, out, ONE_BY_ONE), ranks, "cpu")
    check_output(out, model, folder, names)
    told = capfd.readouterr().err
    assert told.count("Continuing after 62 of 127") == told.count("Left out 3 of 127") == 1
    assert all(f"é/{number:03}.png" in told for number in (0, 40, 100))
    assert list(out.parent.iterdir()) == [out]


def test_a_killed_job_continues_with_only_the_new_and_the_changed_images(tmp_path, model, reads):
    folder, out = write_images(tmp_path / "images", NAMES), tmp_path / "out.npz"
    with start(
        sys.executable, "-c", KILLED, "embed", model, folder, "--out", out, *ONE_BY_ONE
    ) as job:
        assert job.finish() == -signal.SIGKILL, job.output
    (folder / NAMES[1]).replace(folder / NAMES[0])
    os.utime(folder / NAMES[0], (1, 1))
    (folder / "+.png").write_bytes((folder / NAMES[2]).read_bytes())
    (notes := tmp_path / "out.npz.unfinished" / "notes.txt").write_text("mine")
    run_embed(model, folder, out, [], ALONE)
    assert sorted(Path(file).name for file in reads) == ["+.png", NAMES[0], *NAMES[64:]]
    check_output(out, model, folder, ["+.png", NAMES[0], *NAMES[2:]])
    assert list(notes.parent.iterdir()) == [notes]


@pytest.mark.parametrize(
    "change", ["model.input_size=48x16", "train.precision=bf16", "cut", "flip"]
)
def test_nothing_is_taken_from_another_model_or_a_damaged_part(tmp_path, model, reads, change):
    folder, out = write_images(tmp_path / "images", NAMES), tmp_path / "out.npz"
    stop_after_64(model, folder, out)
    (part,) = (tmp_path / "out.npz.unfinished").iterdir()
    whole, middle = part.read_bytes(), part.stat().st_size // 2
    flipped = whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]
    part.write_bytes({"cut": whole[:middle], "flip": flipped}.get(change, whole))
    reads.clear()
    run_embed(model, folder, out, [change] * ("=" in change), ALONE)
    assert len(reads) == len(NAMES) and not part.parent.exists()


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
    assert ranks_for(write_images(tmp_path, ["a.png"]), read_settings([])) == 1
