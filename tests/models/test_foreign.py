import argparse
import fractions
import pickle
import zipfile

import numpy as np
import pytest
import safetensors.torch
import torch
from support.tiny_models import tiny_network

from dist_reid.errors import UserError
from dist_reid.models.storage import load_model

HALF = {"mean": (0.5,) * 3, "std": (0.5,) * 3}


def prefixed(prefix, weights):
    return {prefix + key: value for key, value in weights.items()}


def flat_vit(**changes):
    return tiny_network(**changes).backbone.model.state_dict()


def saved(folder, contents):
    torch.save(contents, folder / "checkpoint.pth")
    return folder / "checkpoint.pth"


@pytest.mark.parametrize("stem", ["plain", "ics"])
def test_the_authors_checkpoints_give_their_embeddings(golden, stem):
    reference = np.load(golden / "vit.npz")
    network = load_model(golden / f"vit_{stem}.pth.tar")
    embeddings = network(torch.from_numpy(reference["images"]).float()).detach()
    assert network.spec.input_size == (64, 32)
    np.testing.assert_allclose(embeddings, reference[f"{stem}_embeddings"], atol=1e-5)


@pytest.mark.parametrize("stem", ["patch", "ics"])
@pytest.mark.parametrize("form", ["flat", "safetensors", "dino", "contrast", "supervised"])
def test_every_form_gives_the_network_that_was_saved(tmp_path, form, stem):
    network = tiny_network(stem=stem, **HALF)
    if form in ("flat", "safetensors", "dino"):
        network.neck.reset_running_stats()
    vit = network.backbone.model.state_dict()
    neck = prefixed("bottleneck.", network.neck.state_dict())
    head = {"weight": torch.ones(5, 64)}
    contents = {
        "dino": {
            "student": prefixed("module.backbone.", flat_vit(seed=1, stem=stem)),
            "teacher": prefixed("module.backbone.", vit) | prefixed("module.head.mlp.0.", head),
            "args": argparse.Namespace(arch="vit_small"),
        },
        "contrast": {"state_dict": prefixed("module.", vit | neck), "best_mAP": np.float64(0.5)},
        "supervised": prefixed("base.", vit | prefixed("fc.", head))
        | prefixed("classifier.", head)
        | neck,
    }
    path = saved(tmp_path, contents.get(form, vit))
    if form == "safetensors":
        safetensors.torch.save_file(vit, path)
    pixels = 255 * torch.rand(2, 3, 64, 32)
    torch.testing.assert_close(load_model(path)(pixels), network(pixels))


def test_a_file_from_numpy_1(tmp_path):
    new, old = tmp_path / "new.pth.tar", tmp_path / "old.pth.tar"
    torch.save({"state_dict": flat_vit(), "best_mAP": np.float32(0.5), "epoch": np.int64(3)}, new)
    with zipfile.ZipFile(new) as source, zipfile.ZipFile(old, "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"numpy._core.", b"numpy.core."))
    assert b"numpy.core.multiarray" in old.read_bytes()
    assert load_model(old).width == 64


def test_a_file_from_old_torch_opens_if_torch_can_do_that_safely(tmp_path):
    path = tmp_path / "old.pth"
    torch.save(flat_vit(), path, _use_new_zipfile_serialization=False)
    try:
        torch.load(path, weights_only=True)
    except pickle.UnpicklingError:
        with pytest.raises(UserError, match=r"before PyTorch 1\.6.*save it again"):
            load_model(path)
    else:
        assert load_model(path).width == 64


@pytest.mark.parametrize("size", [(256, 128), (384, 128), (224, 224)])
def test_the_input_size_comes_from_the_grid(tmp_path, size):
    assert load_model(saved(tmp_path, flat_vit(input_size=size))).spec.input_size == size


def test_another_grid_needs_the_setting_and_is_then_kept(tmp_path):
    vit = flat_vit(input_size=(48, 80))
    with pytest.raises(UserError, match=r"15 patches.*model\.input_size"):
        load_model(saved(tmp_path, vit))
    loaded = load_model(saved(tmp_path, vit), input_size=(48, 80))
    assert torch.equal(loaded.backbone.model.pos_embed, vit["pos_embed"])


def test_a_partial_load_lists_the_keys(tmp_path):
    vit = flat_vit() | {"sie_embed": torch.ones(6), "norm.bias": torch.ones(3)}
    del vit["blocks.1.attn.qkv.bias"]
    keys = r"missing: blocks.1.attn.qkv.bias; 1 unexpected: sie_embed; 1 of another shape: norm.bi"
    with pytest.raises(UserError, match=keys):
        load_model(saved(tmp_path, vit))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"conv1.weight": torch.ones(1)}, "not a ViT checkpoint"),
        ([1, 2], "not a ViT checkpoint"),
        ({"score": fractions.Fraction(1, 2)}, r"Python object \(fractions.Fraction\)"),
    ],
)
def test_other_contents_are_refused(tmp_path, contents, message):
    with pytest.raises(UserError, match=message):
        load_model(saved(tmp_path, contents))


@pytest.mark.parametrize("grid", [(21, 21), (18, 9), (22, 11), (21, 10)])
def test_overlapping_patches_are_refused_unless_the_size_rules_them_out(tmp_path, grid):
    size = 16 * grid[0], 16 * grid[1]
    path = saved(tmp_path, flat_vit(input_size=size))
    for given in None, (256, 256):
        with pytest.raises(UserError, match=r"with a stride of 1[124]\. Overlapping"):
            load_model(path, input_size=given)
    assert load_model(path, input_size=size).spec.input_size == size


def test_what_is_assumed_is_printed(tmp_path, capsys):
    neck = prefixed("bottleneck.", tiny_network().neck.state_dict())
    load_model(saved(tmp_path, flat_vit() | neck))
    said = capsys.readouterr().err
    assert all(fact in said for fact in ("64 x 32", "deviation 0.5", "after the neck"))
