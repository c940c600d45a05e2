"""Checkpoints: one safetensors file each, so complete or invisible, and never a pickle."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from dist_reid.console import say
from dist_reid.errors import UserError
from dist_reid.files import atomic_write

FORMAT = 2
_NAMES = "step-*.safetensors"


@dataclass(frozen=True)
class Checkpoint:
    tensors: dict[str, Tensor]
    metadata: dict[str, Any]

    def part(self, prefix: str) -> dict[str, Tensor]:
        return {
            name.removeprefix(f"{prefix}."): tensor
            for name, tensor in self.tensors.items()
            if name.startswith(f"{prefix}.")
        }


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def save_checkpoint(folder: Path, step: int, checkpoint: Checkpoint, kept: int) -> None:
    # Copied, since under ZeRO they are views of one buffer, which safetensors refuses.
    tensors = {name: t.to("cpu", copy=True).contiguous() for name, t in checkpoint.tensors.items()}
    header = {"format": str(FORMAT), "facts": json.dumps(checkpoint.metadata)}
    header["checksum"] = _checksum(tensors, header)
    with atomic_write(folder / _NAMES.replace("*", f"{step:09}")) as partial:
        try:
            save_file(tensors, partial, header)
        except SafetensorError as error:  # such as a full disk
            raise OSError(str(error)) from error
    for old in sorted(folder.glob(_NAMES))[:-kept]:
        old.unlink()


def latest_valid_checkpoint(folder: Path) -> Path | None:
    """The newest undamaged checkpoint. Damaged ones after it are renamed, to make way."""
    damaged: list[Path] = []
    for path in sorted(folder.glob(_NAMES), reverse=True):
        try:
            load_checkpoint(path)
        except SafetensorError:
            damaged.append(path)
            continue
        except OSError as error:
            raise UserError(f"Cannot read {path}: {error}. Check its permissions.") from None
        for other in damaged:
            say(f"The checkpoint {other} is damaged. Falling back to {path.name}.", "yellow")
            other.rename(other.with_suffix(".damaged"))
        return path
    if damaged:
        raise UserError(f"Every checkpoint in {folder} is damaged. Start again with another --out.")
    return None


def load_checkpoint(path: Path) -> Checkpoint:
    with safe_open(path, "pt") as file:
        header = file.metadata() or {}
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    if header.pop("checksum", None) != _checksum(tensors, header):
        raise SafetensorError("The checksum does not match.")
    if int(header["format"]) > FORMAT:
        raise UserError(
            f"{path} has format {header['format']}, and this release reads up to {FORMAT}. "
            "Upgrade dist-reid."
        )
    return Checkpoint(tensors, json.loads(header["facts"]))


def _checksum(tensors: dict[str, Tensor], header: dict[str, str]) -> str:
    """The same in every format, so that a newer file can be told from a damaged one."""
    checksum = zlib.crc32(json.dumps(header, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), checksum)
        checksum = zlib.crc32(tensor.flatten().view(torch.uint8).numpy().data, checksum)
    return f"{checksum:08x}"
