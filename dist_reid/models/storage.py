"""Model files: safetensors that carry their own description."""

import hashlib
import json
import os
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from timm.layers import resample_abs_pos_embed

from dist_reid.errors import UserError
from dist_reid.files import atomic_write
from dist_reid.models.backbones import ViT
from dist_reid.models.foreign import Weights, convert, read_checkpoint
from dist_reid.models.network import Network
from dist_reid.models.spec import ModelSpec

MODEL_FILE = "model.safetensors"
FORMAT = 2
_FIELDS_OF_FORMAT_2 = {"same_object"}
# One entry holds everything, because safetensors writes several in a random order.
_ENTRY = "dist_reid"
_POSITIONS = "backbone.model.pos_embed"
_KEYS_SHOWN = 8


def save_model(network: Network, path: Path) -> None:
    """Write the network atomically. Equal networks give equal bytes."""
    with atomic_write(Path(path)) as partial:
        partial.write_bytes(_serialise(network))


def fingerprint(network: Network) -> str:
    """The SHA-256 of the network's model file: the same wherever the weights came from."""
    return hashlib.sha256(_serialise(network)).hexdigest()


def model_file(path: str | os.PathLike[str]) -> Path:
    """The file that a MODEL argument means."""
    path = Path(path).expanduser()
    file = path / MODEL_FILE if path.is_dir() else path
    if file.is_file():
        return file
    if path.is_dir():
        raise UserError(f"{path} holds no {MODEL_FILE}. Give a finished run or a model file.")
    raise UserError(f"There is no model at {path}. Give a run folder or a model file.")


def load_model(
    path: str | os.PathLike[str], *, input_size: tuple[int, int] | None = None
) -> Network:
    """A run folder's model, a model file or another program's checkpoint, on the CPU."""
    try:
        file = model_file(path)
        trained, weights = _read(file, input_size)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or error}.") from error
    spec = trained.model_copy(update={"input_size": tuple(input_size or trained.input_size)})
    with torch.random.fork_rng(devices=[]):  # Loading leaves the caller's random numbers alone.
        network = Network(spec)
    if spec.input_size != trained.input_size:
        _resize_positions(weights, trained.input_size, network)
    _check_fit(weights, network, file)
    network.load_state_dict(weights, strict=False)
    return network.eval()


def _serialise(network: Network) -> bytes:
    # In the oldest format that holds it, so that a stored model keeps its fingerprint.
    unused = {name for name in _FIELDS_OF_FORMAT_2 if getattr(network.spec, name) is None}
    description = {
        "format": 1 if unused == _FIELDS_OF_FORMAT_2 else FORMAT,
        "spec": network.spec.model_dump(mode="json", exclude=unused),
    }
    weights = {key: value.cpu().contiguous() for key, value in network.state_dict().items()}
    return safetensors.torch.save(weights, {_ENTRY: json.dumps(description, sort_keys=True)})


def _read(file: Path, input_size: tuple[int, int] | None) -> tuple[ModelSpec, Weights]:
    with file.open("rb") as stream:
        is_safetensors = stream.read(9)[8:] == b"{"  # Eight bytes of length, then JSON.
    if not is_safetensors:
        return convert(read_checkpoint(file), file, input_size)
    try:
        with safe_open(file, "pt") as stored:
            description = (stored.metadata() or {}).get(_ENTRY)
            weights = {key: stored.get_tensor(key) for key in stored.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise UserError(f"{file} is damaged ({error}). Copy it again.") from error
    if description is None:
        return convert(weights, file, input_size)
    return _read_spec(description, file), weights


def _read_spec(description: str, file: Path) -> ModelSpec:
    try:
        fields = json.loads(description)
        if fields["format"] <= FORMAT:
            return ModelSpec.model_validate(fields["spec"])
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{file} has a damaged description. Copy it again.") from error
    raise UserError(
        f"{file} has format {fields['format']}, and this dist-reid reads up to {FORMAT}."
        " Upgrade dist-reid."
    )


def _resize_positions(weights: Weights, trained_size: tuple[int, int], network: Network) -> None:
    """Interpolate a ViT's position grid from the size it was trained at to the network's."""
    stored = weights.get(_POSITIONS)
    if not isinstance(network.backbone, ViT) or stored is None or stored.ndim != 3:
        return
    model = network.backbone.model
    stem = model.patch_embed
    grid = [side // patch for side, patch in zip(trained_size, stem.patch_size, strict=True)]
    extra = 0 if model.no_embed_class else model.num_prefix_tokens
    if stored.shape[1] == grid[0] * grid[1] + extra:  # If not, it is reported with the other keys.
        weights[_POSITIONS] = resample_abs_pos_embed(stored, list(stem.grid_size), grid, extra)


def _check_fit(weights: Weights, network: Network, file: Path) -> None:
    # BatchNorm's counter changes no result, and older checkpoints lack it.
    wanted, found = (
        {key: value for key, value in state.items() if not key.endswith("num_batches_tracked")}
        for state in (network.state_dict(), weights)
    )
    faults = {
        "missing": [key for key in wanted if key not in found],
        "unexpected": [key for key in found if key not in wanted],
        "of another shape": [
            key for key in found if key in wanted and found[key].shape != wanted[key].shape
        ],
    }
    listed = [f"{len(keys)} {fault}: {_some(keys)}" for fault, keys in faults.items() if keys]
    if listed:
        raise UserError(
            f"{file} would load only in part. Keys {'; '.join(listed)}.\n"
            "docs/models.md lists the checkpoints and input sizes that can be read."
        )


def _some(keys: list[str]) -> str:
    names = [key.removeprefix("backbone.model.") for key in keys[:_KEYS_SHOWN]]
    return ", ".join(names + ["..."] * (len(keys) > _KEYS_SHOWN))
