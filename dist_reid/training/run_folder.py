"""The run folder: who may write to it, and which run it holds."""

import fcntl
import hashlib
import json
import re
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from dist_reid.config import DEMO_DATA, Config
from dist_reid.distributed.world import World
from dist_reid.errors import UserError
from dist_reid.files import atomic_write
from dist_reid.recipes import settings_of, to_yaml

_HEADER = "# dist-reid run folder, format 1\n"
# What a killed run was writing. The last is safetensors' own temporary file.
_LITTER = (
    ".partial-*",
    "checkpoints/.partial-*",
    "tensorboard/.partial-*",
    "checkpoints/.tmp??????",
)
# These change where, how fast or how long a run goes, and not its method.
_FREE_SETTINGS = (
    "name",
    "device",
    "evaluation.",
    "data.path",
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


def default_folder(config: Config) -> Path:
    data = "demo" if config.data.path == DEMO_DATA else Path(config.data.path or "").resolve().stem
    name = "-".join(dict.fromkeys(filter(None, [config.name, data])))
    return Path("runs", re.sub(r"[^\w.-]+", "_", name))


@contextmanager
def claimed(folder: Path, world: World) -> Iterator[None]:
    """Hold the folder for this run. The lock ends with rank 0's process, however that ends."""
    with ExitStack() as held:
        token = world.on_first(lambda: held.enter_context(_locked(folder)))
        world.on_each(lambda: _check_shared(folder, token))
        yield


def check_unused(folder: Path) -> None:
    """For a folder without checkpoints: a run that saved nothing may be replaced, and no more."""
    config = folder / "config.yaml"
    ours = config.is_file() and config.read_bytes().startswith(_HEADER.encode())
    protected = ["model.safetensors"] + (
        [] if ours else [config.name, "metrics.jsonl", "report.html"]
    )
    if found := [name for name in protected if (folder / name).exists()]:
        raise UserError(
            f"{folder} holds {found[0]}, but no checkpoint to resume. Choose another --out."
        )


def weights_fingerprint(weights: str | None) -> str | None:
    """What the starting weights are, wherever they lie. None if they are gone."""
    if weights is None or weights in ("pretrained", "random"):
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
        if before.get(key) != now.get(key) and not key.startswith(_FREE_SETTINGS)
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


def write_config(folder: Path, config: Config) -> None:
    with atomic_write(folder / "config.yaml") as partial:
        partial.write_text(_HEADER + to_yaml(config), encoding="utf-8")


def write_metrics(folder: Path, records: list[dict[str, Any]]) -> None:
    with atomic_write(folder / "metrics.jsonl") as partial:
        partial.write_text("".join(f"{json.dumps(record)}\n" for record in records))


@contextmanager
def _locked(folder: Path) -> Iterator[str]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / ".lock").open("a")
    except OSError as error:
        raise UserError(
            f"Cannot write to {folder}: {error.strerror}. Choose another --out."
        ) from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(f"Another run is using {folder}. Choose another --out.") from None
        except OSError as error:
            raise UserError(
                f"Cannot lock {folder}: {error.strerror}. Put --out on a file system with flock."
            ) from None
        for pattern in _LITTER:
            for litter in folder.glob(pattern):
                litter.unlink()
        token, claim = secrets.token_hex(8), folder / ".claim"
        with atomic_write(claim) as partial:
            partial.write_text(token)
        try:
            yield token
        finally:
            claim.unlink(missing_ok=True)


def _check_shared(folder: Path, token: str) -> None:
    claim = folder / ".claim"
    if not claim.is_file() or claim.read_text() != token:
        raise UserError(
            f"This node does not see rank 0's {folder}. Put --out on a file system that all "
            "nodes share."
        )
