import argparse

import huggingface_hub
import numpy as np
import onnxruntime
import pytest
import timm
import torch
from support.families import FAMILIES, family_settings
from support.runs import TinyRun, assert_same, on_ranks, run
from support.tiny_models import tiny_network

from dist_reid import Encoder, UserError, load_config
from dist_reid.commands.export import run_export
from dist_reid.models.start import starting_network

each_family = pytest.mark.parametrize("family", FAMILIES)
# Fixed labels, since a random network's clusters hang on rounding.
STEPS = ["train.epochs=1", "train.steps_per_epoch=2", "train.supervised=true"]
STEPS += ["data.train_identities=0:4", "data.test_identities=0:2", "train.learning_rate=1e-5"]


def start(*settings):
    config = load_config("demo", settings)
    return starting_network(config, config.model.input_size).eval()


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("families")
    for family in FAMILIES:
        run(folder / family, *family_settings(family), *STEPS)
    return folder


@each_family
def test_the_whole_images_feature_is_timms_and_stripes_differ(family):
    network = start(*family_settings(family))
    images = torch.randn(2, 3, *network.spec.input_size, generator=torch.manual_seed(0))
    model, features = network.backbone.model, network.backbone(images, None)
    torch.testing.assert_close(features[:, 0], model(images))
    assert features.shape[1] == 3 and not torch.equal(features[:, 1], features[:, 2])


@pytest.mark.slow
def test_three_ranks_train_each_family_as_one_does(runs, tmp_path):
    jobs = {x: TinyRun(tmp_path / x, [*family_settings(x), *STEPS]) for x in FAMILIES}
    on_ranks(3, jobs)
    for family in FAMILIES:
        assert_same(tmp_path / family, runs / family, 1e-4, but=("optimizer",))


@pytest.mark.slow
@each_family
def test_a_trained_model_exports(runs, family, tmp_path):
    encoder = Encoder.load(runs / family, device="cpu")
    images = np.random.default_rng(0).integers(0, 256, (3, 3, *encoder.input_size), np.uint8)
    run_export(runs / family, tmp_path / "model.onnx", [])
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (embeddings,) = session.run(None, {"images": np.float32(images)})
    np.testing.assert_allclose(embeddings, encoder(images), atol=1e-4)


@pytest.mark.parametrize(
    "name", ["vit_base_patch16_clip_quickgelu_224.openai", "vit_tiny_patch16_224.augreg_in21k"]
)
def test_the_normalisation_is_that_of_the_weights_unless_it_is_set(name):
    tiny, theirs = [f"model.backbone={name}"], timm.get_pretrained_cfg(name)
    assert (start(*tiny).spec.mean, start(*tiny).spec.std) == (theirs.mean, theirs.std)
    assert theirs.mean != timm.data.IMAGENET_DEFAULT_MEAN
    assert start(*tiny, "model.mean=0,0,0").spec.mean == (0, 0, 0)


def test_a_dino_checkpoint_on_the_hub_is_a_start(tmp_path, monkeypatch):
    """The file has PersonViT's form, and lies where the hub's client keeps its downloads."""
    weights = tiny_network().backbone.model.state_dict()
    teacher = {f"backbone.{key}": value for key, value in weights.items()}
    teacher |= {"backbone.masked_embed": torch.zeros(1, 64), "head.mlp.0.weight": torch.ones(2, 64)}
    repository, commit = tmp_path / "models--owner--PersonViT", "0" * 40
    file = repository / "snapshots" / commit / "vits" / "checkpoint0220.pth"
    for path in file, repository / "refs" / "main":
        path.parent.mkdir(parents=True)
    (repository / "refs" / "main").write_text(commit)
    torch.save({"teacher": teacher, "epoch": 220, "args": argparse.Namespace(arch="vit")}, file)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)

    network = start("model.weights=hf-hub:owner/PersonViT/vits/checkpoint0220.pth")
    torch.testing.assert_close(network.backbone.model.state_dict(), weights)
    assert network.spec.mean == (0.5, 0.5, 0.5)
    assert start(f"model.weights={file}", "model.mean=0,0,0").spec.mean == (0, 0, 0)
    for name, message in ("owner/PersonViT", "names no file"), ("owner/other/x", "Cannot download"):
        with pytest.raises(UserError, match=message):
            start(f"model.weights=hf-hub:{name}")
