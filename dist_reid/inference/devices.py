"""Choosing where and how precisely a network runs, and running it."""

import ctypes
import platform

import torch

from dist_reid.config import Device, Precision
from dist_reid.errors import UserError
from dist_reid.models.network import Network

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def choose_device(setting: Device, local_rank: int = 0) -> torch.device:
    if setting == "cpu" or (setting == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise UserError("torch sees no GPU. Set device=cpu, or run `dist-reid doctor`.")
    if local_rank >= torch.cuda.device_count():
        raise UserError(
            f"Rank {local_rank} of this machine needs a GPU of its own, and there are "
            f"{torch.cuda.device_count()}. Start fewer ranks, or set device=cpu."
        )
    return torch.device("cuda", local_rank)


def choose_dtype(setting: Precision, device: torch.device) -> torch.dtype:
    if setting != "auto":
        return _DTYPES[setting]
    if device.type == "cuda":
        has_bf16 = torch.cuda.get_device_capability(device) >= (8, 0)
        return torch.bfloat16 if has_bf16 else torch.float16
    # Emulated bf16, which oneDNN offers on any AVX-512, is slower than fp32.
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def choose_batch_size(setting: int | str, network: Network, device: torch.device) -> int:
    """Enough images to fill a GPU, or few enough that a CPU's activations stay in its cache."""
    if isinstance(setting, int):
        return setting
    height, width = network.spec.input_size
    return max(1, min(1024, (2**23 if device.type == "cuda" else 2**19) // (height * width)))


def keep_freed_memory() -> None:
    """Stop glibc handing back a step's activations, whose pages would fault again in the next."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**27)
