import pytest
import torch
from support.runs import checkpoints, run, saved

from dist_reid.errors import UserError
from dist_reid.training.checkpoints import load_checkpoint, save_checkpoint

WEIGHT = "network.backbone.model.blocks.0.attn.qkv.weight"
# Labels that rounding cannot change.
SETTINGS = ["train.supervised=true", "train.epochs=1"]


@pytest.fixture(scope="module")
def in_fp32(tmp_path_factory):
    """A weight before and after the run."""
    folder, weights = tmp_path_factory.mktemp("fp32"), []
    for epochs in 0, 1:
        run(folder, *SETTINGS, f"train.epochs={epochs}", "memory.temperature=20")
        weights.append(saved(folder)[WEIGHT])
    return weights


@pytest.mark.parametrize("stage", [0, 2])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_takes_nearly_the_same_steps(tmp_path, in_fp32, precision, stage):
    settings = [f"train.precision={precision}", f"train.zero_stage={stage}"]
    run(tmp_path, *SETTINGS, *settings, "memory.temperature=20")  # too mild to overflow
    start, end = in_fp32
    weight = saved(tmp_path)[WEIGHT]
    assert weight.dtype == torch.float32
    assert 0 < (weight - end).norm() < 0.1 * (end - start).norm()


@pytest.mark.parametrize("stage", [0, 1, 2])
def test_an_overflowing_loss_scale_falls_until_steps_succeed(tmp_path, stage):
    settings = [*SETTINGS, "train.precision=fp16", f"train.zero_stage={stage}"]
    settings += ["train.steps_per_epoch=10", "train.optimizer=adamw"]
    run(tmp_path, *settings, "train.epochs=0")
    start = load_checkpoint(checkpoints(tmp_path)[-1])
    start.metadata["engine"]["loss_scale"]["scale"] = 2.0**24
    save_checkpoint(tmp_path / "checkpoints", 0, start, kept=2)

    run(tmp_path, *settings)
    skipped = load_checkpoint(checkpoints(tmp_path)[-1])
    assert skipped.metadata["engine"]["loss_scale"]["scale"] == 2.0**14
    assert skipped.tensors[WEIGHT].equal(start.tensors[WEIGHT])

    run(tmp_path, *settings, "train.epochs=2")
    tensors = saved(tmp_path)
    assert not tensors[WEIGHT].equal(start.tensors[WEIGHT])
    assert all(tensor.isfinite().all() for tensor in tensors.values())


@pytest.mark.parametrize("minutes", [0, 10])
def test_a_non_finite_loss_is_never_saved(tmp_path, minutes):
    settings = ["train.learning_rate=1e12", f"train.checkpoint_minutes={minutes}"]
    with pytest.raises(UserError, match=r"non-finite.*train\.learning_rate"):
        run(tmp_path, *settings, "train.steps_per_epoch=8", "train.checkpoints_kept=99")
    assert bool(checkpoints(tmp_path)) == (minutes == 0)
    for path in checkpoints(tmp_path):
        assert all(tensor.isfinite().all() for tensor in load_checkpoint(path).tensors.values())
    assert not (tmp_path / "model.safetensors").exists()
