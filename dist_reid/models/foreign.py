"""Checkpoints of other programs: TransReID, TransReID-SSL, Cluster-Contrast and FCM-ReID."""

import argparse
import math
import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dist_reid.console import say
from dist_reid.errors import UserError
from dist_reid.models.backbones import ics
from dist_reid.models.spec import ModelSpec

Weights = dict[str, Tensor]

_HEAD_WIDTH = 64
_WRAPPERS = re.compile(r"^((module|backbone|base)\.)+")
_TRAINING_HEADS = ("head.", "fc.", "classifier.", "masked_embed", "mask_token")
_ASPECTS = (2, 3, 1)  # Height to width. No number of patches fits two of these.
_USUAL_SIZES = ((256, 128), (384, 128), (384, 192), (224, 224), (256, 256), (384, 384))
_OVERLAPPING_STRIDES = (12, 11, 14, 13)  # Of TransReID's patches of 16 pixels.


def read_checkpoint(path: Path) -> Weights:
    """The tensors of a `torch.save` file, which runs no code from it."""
    scalar: Any = np.float64().__reduce__()[0]
    harmless = [
        scalar,
        (scalar, "numpy.core.multiarray.scalar"),  # As NumPy 1 names it.
        np.dtype,
        *{type(np.dtype(code)) for code in "?efd" + np.typecodes["AllInteger"]},
        argparse.Namespace,
    ]
    try:
        with torch.serialization.safe_globals(harmless), path.open("rb") as file:
            contents = torch.load(file, map_location="cpu", weights_only=True)
    except MemoryError:
        raise
    except Exception as error:  # The unpickler raises many types on damaged files.
        refused = re.search(r"GLOBAL ([\w.]+)", str(error))
        if refused and isinstance(error, pickle.UnpicklingError):
            raise UserError(
                f"{path} holds a Python object ({refused[1]}) that is not safe to load."
                " Save its state_dict alone, and give that file."
            ) from error
        if isinstance(error, pickle.UnpicklingError) and _is_from_old_torch(path):
            raise UserError(
                f"{path} is in the format from before PyTorch 1.6, which torch {torch.__version__}"
                " cannot open safely. If you trust it, load it and torch.save it again."
            ) from error
        raise UserError(
            f"{path} is not a model file, or is damaged."
            " Give a run folder, its model.safetensors, or a PyTorch checkpoint."
        ) from error
    for key in ("teacher", "state_dict", "model"):
        if isinstance(contents, dict) and isinstance(contents.get(key), dict):
            contents = contents[key]
    items = contents.items() if isinstance(contents, dict) else ()
    return {str(key): value for key, value in items if isinstance(value, Tensor)}


def convert(
    weights: Weights, path: Path, input_size: tuple[int, int] | None
) -> tuple[ModelSpec, Weights]:
    """The network that a ViT's weights were trained in, and those weights under our names."""
    weights = {_WRAPPERS.sub("", key): value for key, value in weights.items()}
    spec = _describe(weights, path, input_size)
    renamed = {
        _our_name(key): value
        for key, value in weights.items()
        if not key.startswith(_TRAINING_HEADS)
    }
    has_neck = any(key.startswith("neck.") for key in renamed)
    height, width = spec.input_size
    say(
        f"{path.name} does not describe itself. Assuming that it was trained at {height} x {width},"
        f" on patches that do not overlap, with RGB mean and deviation 0.5, and that its feature is"
        f" the class token{' after the neck' if has_neck else ''}."
    )
    if not has_neck:
        neck = torch.nn.BatchNorm1d(weights["pos_embed"].shape[2])  # Changes no direction.
        renamed |= neck.state_dict(prefix="neck.")
    return spec, renamed


def _our_name(key: str) -> str:
    module, _, rest = key.partition(".")
    return f"neck.{rest}" if module == "bottleneck" else f"backbone.model.{key}"


def _describe(weights: Weights, path: Path, input_size: tuple[int, int] | None) -> ModelSpec:
    telling = {"pos_embed": 3, "patch_embed.proj.weight": 4, "blocks.0.mlp.fc1.weight": 2}
    lacking = [key for key, ndim in telling.items() if weights.get(key, torch.ones(0)).ndim != ndim]
    if lacking:
        raise UserError(
            f"{path} is not a ViT checkpoint in a known form: it lacks {', '.join(lacking)}."
            " docs/models.md lists the forms."
        )
    positions, projection, hidden = (weights[key] for key in telling)
    _, tokens, width = positions.shape
    if not width or width % _HEAD_WIDTH:
        raise UserError(
            f"{path} holds a ViT of width {width}. Only those whose heads are {_HEAD_WIDTH} wide"
            " can be read."
        )
    has_ics = any(key.startswith("patch_embed.conv.") for key in weights)
    patch = ics.PATCH if has_ics else projection.shape[-1]
    blocks = {key.split(".")[1] for key in weights if key.startswith("blocks.")}
    return ModelSpec(
        backbone="vit_small_patch16_224",
        options={
            "embed_dim": width,
            "depth": len(blocks),
            "num_heads": width // _HEAD_WIDTH,
            "mlp_ratio": len(hidden) // width,
            "patch_size": patch,
        },
        input_size=_trained_size(tokens - 1, patch, path, input_size),
        mean=(0.5, 0.5, 0.5),
        std=(0.5, 0.5, 0.5),
        stem="ics" if has_ics else "patch",
    )


def _trained_size(
    patches: int, patch: int, path: Path, given: tuple[int, int] | None
) -> tuple[int, int]:
    if given and (given[0] // patch) * (given[1] // patch) == patches:
        return given
    if patch == 16 and (overlapping := _overlapping(patches, given)):
        (height, width), stride = overlapping
        raise UserError(
            f"{path} has positions for {patches} patches, as at {height} x {width} with a stride of"
            f" {stride}. Overlapping patches are not supported. If its stride is 16, set"
            " model.input_size=HEIGHTxWIDTH to the size that it was trained at."
        )
    for aspect in _ASPECTS:
        columns = math.isqrt(max(patches // aspect, 1))
        if aspect * columns**2 == patches:
            return aspect * columns * patch, columns * patch
    raise UserError(
        f"{path} has positions for {patches} patches, which is no 2:1, 3:1 or square grid."
        " Set model.input_size=HEIGHTxWIDTH to the size that it was trained at."
        " Overlapping patches are not supported."
    )


def _overlapping(patches: int, given: tuple[int, int] | None) -> tuple[tuple[int, int], int] | None:
    """A size and a stride below 16 that give this many patches, if no usual size does at 16."""

    def count(size: tuple[int, int], stride: int) -> int:
        return math.prod((side - 16) // stride + 1 for side in size)

    if any(count(size, 16) == patches for size in _USUAL_SIZES):
        return None
    sizes = [*_USUAL_SIZES, given] if given and min(given) >= 128 else _USUAL_SIZES
    fitting = ((size, stride) for stride in _OVERLAPPING_STRIDES for size in sizes)
    return next((pair for pair in fitting if count(*pair) == patches), None)


def _is_from_old_torch(path: Path) -> bool:
    start = pickle.dumps(torch.serialization.MAGIC_NUMBER, protocol=2)
    with path.open("rb") as file:
        return file.read(len(start)) == start
