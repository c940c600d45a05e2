import hashlib
import json

import pytest
import safetensors.torch
import torch
from support.tiny_models import RESNET, tiny_model_file, tiny_network

from dist_reid.errors import UserError
from dist_reid.models.storage import fingerprint, load_model, save_model


@pytest.mark.parametrize("changes", [{}, {"stem": "ics"}, {"stripes": 2}, RESNET])
def test_a_loaded_model_gives_the_same_embeddings(tmp_path, changes):
    network = tiny_network(**changes)
    save_model(network, tmp_path / "model.safetensors")
    loaded = load_model(tmp_path)
    pixels = 255 * torch.rand(2, 3, 64, 32)
    assert loaded.spec == network.spec and not loaded.training
    assert torch.equal(loaded(pixels), network(pixels))
    assert load_model(tmp_path, input_size=(111, 47))(torch.rand(1, 3, 111, 47)).isfinite().all()


def test_equal_weights_give_equal_bytes(tmp_path):
    first, second, other = (
        tiny_model_file(tmp_path / name, seed).read_bytes()
        for name, seed in [("a", 0), ("b", 0), ("c", 1)]
    )
    assert first == second != other
    assert fingerprint(load_model(tmp_path / "a")) == hashlib.sha256(first).hexdigest()


def test_loading_draws_no_random_numbers(tmp_path):
    path = tiny_model_file(tmp_path / "model")
    before = torch.get_rng_state()
    load_model(path)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("size", [(128, 64), (32, 64)])
@pytest.mark.parametrize("extra", [0, 1])
def test_resizing_keeps_rows_as_rows(tmp_path, size, extra):
    network = tiny_network(**({} if extra else {"backbone": "deit3_small_patch16_224"}))
    positions = network.backbone.model.pos_embed.data[0]
    positions[extra:] = torch.arange(4.0).repeat_interleave(2)[:, None]  # each patch's row
    save_model(network, tmp_path / "model")
    resized = load_model(tmp_path / "model", input_size=size).backbone.model.pos_embed[0]
    grid = resized[extra:, 0].view(size[0] // 16, size[1] // 16)
    assert torch.equal(resized[:extra], positions[:extra])
    assert grid.diff(dim=1).abs().max() < 1e-5 and (grid.diff(dim=0) > 0).all()


@pytest.mark.parametrize(
    ("description", "message"),
    [
        (json.dumps({"format": 3, "spec": "new"}), "has format 3.*Upgrade"),
        (json.dumps({"format": 1, "spec": {}}), "damaged description"),
        ("[]", "damaged description"),
    ],
)
def test_descriptions_that_cannot_be_used(tmp_path, description, message):
    safetensors.torch.save_file({"x": torch.ones(1)}, tmp_path / "m", {"dist_reid": description})
    with pytest.raises(UserError, match=message):
        load_model(tmp_path / "m")


def test_files_that_are_no_model(tmp_path):
    (tmp_path / "cut").write_bytes(tiny_model_file(tmp_path / "whole").read_bytes()[:-9])
    (tmp_path / "empty").touch()
    (tmp_path / "text").write_text("path,identity\n")
    for name, message in [
        ("cut", "is damaged"),
        ("empty", "not a model file"),
        ("text", "not a model file"),
        ("absent", "no model at"),
        (".", "holds no model.safetensors"),
    ]:
        with pytest.raises(UserError, match=message):
            load_model(tmp_path / name)
