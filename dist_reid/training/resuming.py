"""Whether a command continues the run in its folder, or asks for another."""

import hashlib
from pathlib import Path
from typing import Any

from dist_reid.config import HUB, Config
from dist_reid.errors import UserError
from dist_reid.recipes import override, settings_of

# These change where, how fast or how long a run goes, and not its method.
FREE_SETTINGS = (
    "name",
    "device",
    "evaluation.",
    "data.path",
    "plugins",
    "data.answers",
    "data.cache_gb",
    "data.test_identities",
    "model.weights",
    "clustering.backend",
    "train.epochs",
    "train.precision",
    "train.compile",
    "train.activation_checkpointing",
    "train.checkpoint",
)
# What the bundled recipes set in release 0.1.0, and then what they set now.
_CHANGED_SINCE_FIRST_RELEASE = {
    "augmentation.exposure": (0, 0.4),
    "augmentation.light": (False, "auto"),
    "augmentation.zoom": (0, 0.15),
    "clustering.adopt_outliers": (False, True),
    "clustering.k1": (30, "auto"),
    "clustering.k2": (6, "auto"),
    "clustering.min_samples": (4, "auto"),
    "clustering.use_cameras": (True, "auto"),
    "clustering.mirror": (True, False),
    "model.backbone": ("vit_small_patch16_224.dino", "vit_base_patch16_clip_quickgelu_224.openai"),
    "model.fit_shape": (False, True),
    "model.mirror_shift": (None, [6, 4]),
    "model.width": (None, 512),
    "train.frozen": (0, 0.35),
    "train.learning_rate": (6e-5, 4e-5, 8e-5),
}


def with_stored_settings(config: Config, stored: dict[str, Any], *, first_release: bool) -> Config:
    """What the command leaves to a recipe or to the data stays as the run began."""
    before, now = settings_of(Config()) | stored, settings_of(config)
    kept = [key for key in ("model.mean", "model.std", "train.batch_size") if now[key] == "auto"]
    kept += ["model.input_size"] * config.model.fit_shape
    kept += ["data.answers"] * (config.data.answers is None)
    if first_release:
        kept += ["train.reference_batch_size"]
        now = {key: value for key, value in now.items() if not key.startswith("losses.")}
        for key, (then, *today) in _CHANGED_SINCE_FIRST_RELEASE.items():
            kept += [key] * (before[key] == then and now[key] in today)
    return override(Config(), now | {key: before[key] for key in kept})


def weights_fingerprint(weights: str | None) -> str | None:
    """What the starting weights are, wherever they lie. None if they are gone."""
    if weights is None or weights in ("pretrained", "random") or weights.startswith(HUB):
        return weights
    path = Path(weights, "model.safetensors") if Path(weights).is_dir() else Path(weights)
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_same_run(
    folder: Path, saved: dict[str, Any], origin: dict[str, str | None], config: Config
) -> None:
    """Refuse a change of method, of the images, or of the starting weights."""
    defaults = settings_of(Config())  # for settings newer than the checkpoint
    before, now = defaults | saved["settings"], settings_of(config)
    changes = [
        f"{key} was {before.get(key)} and is now {now.get(key)}"
        for key in sorted(before.keys() | now.keys())
        if before.get(key) != now.get(key) and not key.startswith(FREE_SETTINGS)
    ]
    if origin["weights"] not in (None, saved["weights"]):
        changes.append("model.weights are other weights")
    if origin["images"] != saved["images"]:
        changes.append("the training images or their labels have changed")
    if changes:
        remedy = "Choose another --out."
        if (folder / "model.safetensors").exists():
            remedy += f" To start from this run's model, add model.weights={folder}."
        raise UserError(f"{folder} holds a different run: {'; '.join(changes)}.\n{remedy}")
