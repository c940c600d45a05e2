import numpy as np
import onnx
import onnxruntime
import pytest
import yaml
from support.tiny_models import RESNET, tiny_model_file

from dist_reid import Encoder, UserError
from dist_reid.commands import export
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


IMAGES = np.random.default_rng(0).integers(0, 256, (5, 3, 64, 32), np.uint8)
IMAGENET = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[:, :, None, None]


def run_onnx(file, images):
    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    return session.run(None, {"images": images.astype(np.float32)})[0]


@pytest.mark.parametrize(
    ("tracker", "fed", "threshold"),
    [
        ("BoxMOT", (IMAGES / 255 - IMAGENET[0]) / IMAGENET[1], 0.38),
        ("ultralytics", np.pad(IMAGES / 255, [(0, 0), (0, 0), (3, 3), (3, 3)]), 0.6),
        ("deepstream", IMAGES, 0.8),
    ],
)
def test_even_odds_fall_on_the_trackers_threshold(tmp_path, tracker, fed, threshold):
    plain = Encoder.load(tiny_model_file(tmp_path / "plain", mirror=False), device="cpu")(IMAGES)
    model = tiny_model_file(tmp_path / "model", same_object=(0.2, 20), mirror=True)
    out = tmp_path / "reid.onnx"
    run_export(model, out, [], tracker=tracker, single_pass=True)
    embeddings = run_onnx(out, fed)
    lift = embeddings[0, -1] ** 2
    assert lift + (1 - lift) * 0.2 == pytest.approx(threshold)
    np.testing.assert_allclose(embeddings[:, :-1] / np.sqrt(1 - lift), plain, atol=1e-4)
    np.testing.assert_allclose(np.linalg.norm(embeddings, axis=1), 1, atol=1e-5)
    if tracker == "deepstream":
        config = yaml.safe_load(out.with_suffix(".yaml").read_text())["ReID"]
        assert config["inferDims"] == [3, 64, 32] and config["onnxFile"] == str(out)
        assert config["reidFeatureSize"] == embeddings.shape[1]
    if tracker == "ultralytics":
        assert "model" not in {entry.key for entry in onnx.load(out).metadata_props}


def test_a_trackers_settings_are_renewed_unless_edited(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(export, "to_onnx", lambda _, metadata: metadata["images"].encode())
    out, config = tmp_path / "reid.onnx", tmp_path / "reid.yaml"
    for midpoint, setting in (0.3, 0.8), (0.9, 0.95):
        model = tiny_model_file(tmp_path / "model", same_object=(midpoint, 20))
        run_export(model, out, [], tracker="ultralytics")
        assert yaml.safe_load(config.read_text())["appearance_thresh"] == setting
    edited = config.read_text().replace("track_buffer: 30", "track_buffer: 90")
    config.write_text(edited)
    run_export(model, out, [], tracker="ultralytics")
    assert config.read_text() == edited and f"Keeping {config}" in capsys.readouterr().err
    run_export(model, out, [], tracker="boxmot")
    assert "appearance_thresh=0.10)" in capsys.readouterr().err
    run_export(model, out, [])
    said = capsys.readouterr().err
    assert "RGB from 0 to 255" in said and "--for boxmot|ultralytics|deepstream" in said


@pytest.mark.parametrize(
    ("tracker", "scale", "message"),
    [
        ("boxmot", None, "Train it"),
        ("boxmot", (1.2, 5), "Train it"),
        ("sort", None, "takes boxmot"),
    ],
)
def test_a_model_without_a_scale_and_an_unknown_tracker_are_refused(
    tmp_path, tracker, scale, message
):
    model = tiny_model_file(tmp_path / "model", same_object=scale)
    with pytest.raises(UserError, match=message):
        run_export(model, tmp_path / "a.onnx", [], tracker=tracker)
    assert not (tmp_path / "a.onnx").exists()
