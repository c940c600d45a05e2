import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support.image_trees import noise
from support.tiny_models import tiny_model_file, tiny_network

from dist_reid import Encoder, UserError
from dist_reid.models.storage import save_model


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_model_file(tmp_path_factory.mktemp("run") / "model.safetensors").parent


@pytest.fixture(scope="module")
def encoder(model):
    return Encoder.load(model, device="cpu", batch_size=3)


@pytest.mark.parametrize("stem", ["plain", "ics"])
def test_the_authors_embeddings(golden, stem):
    reference = np.load(golden / "vit.npz")
    embeddings = Encoder.load(golden / f"vit_{stem}.pth.tar", device="cpu")(reference["images"])
    np.testing.assert_allclose(embeddings, reference[f"{stem}_embeddings"], atol=1e-5)


def test_every_form_of_an_image_gives_one_embedding(encoder, tmp_path):
    array, path = noise(0, (50, 20)), tmp_path / "a.png"
    Image.fromarray(array).save(path)
    resized = np.array(Image.fromarray(array).resize((32, 64), Image.Resampling.BICUBIC))
    expected = tiny_network()(torch.from_numpy(resized).permute(2, 0, 1)[None].float()).detach()
    tensor = torch.from_numpy(array)
    for image in [array, path, str(path), Image.open(path), tensor, tensor.permute(2, 0, 1)]:
        assert isinstance(encoder(image), torch.Tensor) == isinstance(image, torch.Tensor)
        for given_as in image, [image], iter([image]):
            np.testing.assert_allclose(encoder(given_as), expected, atol=1e-5)
    np.testing.assert_allclose(encoder(np.array([str(path)])), expected, atol=1e-5)


@given(st.integers(0, 8))
def test_batches_keep_the_order(encoder, count):
    images = np.random.default_rng(count).integers(0, 256, (count, 9, 7, 3), np.uint8)
    embeddings = encoder(images)
    assert embeddings.shape == (count, 64) and embeddings.dtype == np.float32
    for image, row in zip(images, embeddings, strict=True):
        np.testing.assert_allclose(encoder(image)[0], row, atol=1e-5)


def test_settings_and_keywords(model, encoder, capsys):
    assert (encoder.dtype, encoder.input_size) == (torch.float32, (64, 32))
    settings = ["model.input_size=32x16", "train.precision=bf16", "evaluation.batch_size=5"]
    chosen = Encoder.load(model, [*settings, "train.epochs=3"])
    assert (chosen.dtype, chosen.input_size, chosen.batch_size) == (torch.bfloat16, (32, 16), 5)
    assert "Ignoring train.epochs:" in capsys.readouterr().err
    assert Encoder.load(model, settings, input_size=(48, 48)).input_size == (48, 48)


def test_bf16_stays_close(model, encoder):
    images = [noise(seed) for seed in range(4)]
    halved = Encoder.load(model, device="cpu", precision="bf16")(images)
    assert 0 < np.abs(halved - encoder(images)).max() < 0.02


@pytest.mark.parametrize("bad", [np.ones((8, 8, 3)), None, [3], "absent.jpg", b"bytes"])
def test_what_is_no_image_is_refused(encoder, bad):
    with pytest.raises(UserError, match=r"must be a path|Cannot read absent\.jpg"):
        encoder(bad)


def test_damaged_weights_are_refused(tmp_path):
    network = tiny_network()
    network.neck.running_mean[0] = torch.nan
    save_model(network, tmp_path / "model")
    with pytest.raises(UserError, match="NaN"):
        Encoder.load(tmp_path / "model")(noise(0))
