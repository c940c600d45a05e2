import numpy as np
import onnxruntime
import pytest
from support.tiny_models import RESNET, tiny_model_file

from dist_reid import Encoder, UserError
from dist_reid.commands.export import run_export


@pytest.mark.parametrize("changes", [{}, {"stem": "ics", "stripes": 2}, RESNET])
def test_onnx_runtime_agrees_with_the_encoder_at_any_batch_size(tmp_path, changes):
    model, out = tiny_model_file(tmp_path / "model", **changes), tmp_path / "out" / "model.onnx"
    settings = ["model.input_size=48x32"]
    run_export(model, out, settings)
    assert list(out.parent.iterdir()) == [out] and b"backbones.py" not in out.read_bytes()
    session = onnxruntime.InferenceSession(out, providers=["CPUExecutionProvider"])
    encoder = Encoder.load(model, settings, device="cpu")
    for count in 1, 5:
        images = np.random.default_rng(0).integers(0, 256, (count, 3, 48, 32), np.uint8)
        (embeddings,) = session.run(["embeddings"], {"images": images.astype(np.float32)})
        np.testing.assert_allclose(embeddings, encoder(images), atol=1e-4)


def test_the_model_is_never_replaced(tmp_path):
    model = tiny_model_file(tmp_path / "model.safetensors")
    with pytest.raises(UserError, match=r"must end in \.onnx"):
        run_export(tmp_path, model, [])
