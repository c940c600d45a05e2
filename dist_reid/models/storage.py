"""Model files: safetensors that carry their own description."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import nn
from torch.overrides import TorchFunctionMode

from dist_reid.config import HUB
from dist_reid.errors import UserError
from dist_reid.files import atomic_write
from dist_reid.models.foreign import Weights, convert, read_checkpoint
from dist_reid.models.network import Network
from dist_reid.models.spec import ModelSpec

MODEL_FILE = "model.safetensors"
FORMAT = 2
_FIELDS_OF_FORMAT_2 = {"same_object", "width", "mirror_shift"}
# One entry holds everything, because safetensors writes several in a random order.
_ENTRY = "dist_reid"
_BACKBONE = "backbone.model."
_KEYS_SHOWN = 8
_DRAWS = ("uniform_", "normal_", "erfinv_", "mul_", "add_", "clamp_")


def save_model(network: Network, path: Path) -> None:
    """Write the network atomically. Equal networks give equal bytes."""
    with atomic_write(Path(path)) as partial:
        partial.write_bytes(_serialise(network))


def fingerprint(network: Network) -> str:
    """The SHA-256 of the network's model file: the same wherever the weights came from."""
    return hashlib.sha256(_serialise(network)).hexdigest()


def model_file(path: str | os.PathLike[str]) -> Path:
    """The file that a MODEL argument means."""
    if str(path).startswith(HUB):
        return _downloaded(str(path))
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
    # Loading leaves the caller's random numbers alone.
    with torch.random.fork_rng(devices=[]), _Uninitialised():
        network = Network(spec)
    if spec.input_size != trained.input_size:
        inner = {
            k.removeprefix(_BACKBONE): v for k, v in weights.items() if k.startswith(_BACKBONE)
        }
        weights |= {_BACKBONE + k: v for k, v in network.backbone.resized(inner, trained).items()}
    _check_fit(weights, network, file)
    network.load_state_dict(weights, strict=False)
    return network.eval()


class _Uninitialised(TorchFunctionMode):
    """Skips the drawing of weights that a file will replace, which takes longer than reading it."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, function.__name__
        target = args[0] if args else kwargs.get("tensor")
        if isinstance(target, nn.Parameter) and name.endswith(_DRAWS):
            return target
        return function(*args, **kwargs)


def _downloaded(name: str) -> Path:
    from huggingface_hub import hf_hub_download

    *repository, file = name.removeprefix(HUB).split("/", 2)
    if len(repository) < 2:
        raise UserError(
            f"{name} names no file. Write {HUB}OWNER/REPOSITORY/FILE, or for a timm model set"
            f" model.backbone={name}."
        )
    try:
        return Path(hf_hub_download("/".join(repository), file))
    except Exception as error:  # The hub's errors have no common type.
        cause = str(error).strip().partition("\n")[0]
        raise UserError(
            f"Cannot download {name}: {cause}\nCheck the name and the network."
        ) from error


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
    names = [key.removeprefix(_BACKBONE) for key in keys[:_KEYS_SHOWN]]
    return ", ".join(names + ["..."] * (len(keys) > _KEYS_SHOWN))
