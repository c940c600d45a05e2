"""Each family from timm's real weights, which are downloaded, on a few of Market-1501's people."""

import numpy as np
import onnxruntime
import pytest
import timm
import torch
from support.image_trees import real_set

from dist_reid import Encoder, fit, load_config
from dist_reid.commands.export import run_export
from dist_reid.models.start import starting_network

CLIP = "vit_base_patch16_clip_quickgelu_224.openai"
TIMM_ARGUMENTS = {
    "convnext_tiny.fb_in22k": {},
    "swin_tiny_patch4_window7_224.ms_in1k": {"img_size": (128, 64)},
    "mobilenetv3_small_100.lamb_in1k": {},
    CLIP: {
        "img_size": (128, 64),
        "pretrained_cfg_overlay": {"hf_hub_filename": "open_clip_model.safetensors"},
    },
}
BRIEFLY = ["train.epochs=2", "train.steps_per_epoch=5", "train.batch_size=16", "device=cpu"]
BRIEFLY += ["data.train_identities=0:8", "data.test_identities=0:2"]


@pytest.mark.slow
@pytest.mark.parametrize("name", TIMM_ARGUMENTS)
def test_it_starts_as_timms_own_trains_and_exports(reid_data, tmp_path, name):
    chosen = [f"model.backbone={name}", f"data.path={real_set(reid_data, 'market1501')}"]
    theirs = timm.create_model(name, pretrained=True, num_classes=0, **TIMM_ARGUMENTS[name]).eval()
    ours = starting_network(load_config("laptop", [*chosen, "model.shortcut=no"]), (128, 64)).eval()
    pixels = torch.randint(256, (2, 3, 128, 64), generator=torch.manual_seed(0)).float()
    mean, std = (torch.tensor(theirs.pretrained_cfg[x])[:, None, None] for x in ("mean", "std"))
    features = ours.backbone(ours.normalize(pixels), None)[:, 0]
    torch.testing.assert_close(features, theirs((pixels / 255 - mean) / std), atol=1e-4, rtol=1e-4)

    run = fit(load_config("laptop", [*chosen, *BRIEFLY]), tmp_path / "run")
    assert run.metrics[1]["loss"] < run.metrics[0]["loss"]
    run_export(run.folder, tmp_path / "model.onnx", [])
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (embeddings,) = session.run(None, {"images": pixels.numpy()})
    np.testing.assert_allclose(embeddings, Encoder.load(run.folder)(pixels.byte()), atol=1e-4)
