"""Choosing where and how precisely a network runs, and running it."""

import warnings

import torch

from dist_reid.config import Device, Precision
from dist_reid.errors import UserError
from dist_reid.models.network import Network

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def choose_device(setting: Device | torch.device, local_rank: int = 0) -> torch.device:
    """A device that has been seen to work. A GPU always has its index.

    Args:
        setting: "auto", "cpu" or "cuda"; or a torch.device, where "cuda" is torch's current GPU.
        local_rank: The GPU that "auto" and "cuda" stand for.

    Returns:
        The device. "auto" gives the CPU only on a machine that shows no GPU.
    """
    if isinstance(setting, torch.device) and setting.type != "cuda":
        return setting
    # The count comes from NVML, and so includes the GPUs of a driver that torch cannot use.
    if setting == "cpu" or (setting == "auto" and torch.cuda.device_count() == 0):
        return torch.device("cpu")
    check_driver()
    count = torch.cuda.device_count()
    if isinstance(setting, torch.device):
        index = torch.cuda.current_device() if setting.index is None else setting.index
        if index >= count:
            raise UserError(f"There is no {setting}: this machine's last GPU is cuda:{count - 1}.")
    elif (index := local_rank) >= count:
        raise UserError(
            f"Rank {local_rank} of this machine needs a GPU of its own, and there are "
            f"{count}. Start fewer ranks, or set device=cpu."
        )
    device = torch.device("cuda", index)
    _check_card(device)
    return device


def check_driver() -> None:
    """Raise UserError unless torch can start CUDA here."""
    if torch.cuda.device_count() == 0:
        raise UserError("torch sees no GPU. Set device=cpu, or run `dist-reid doctor`.")
    try:
        with warnings.catch_warnings(action="ignore"):  # they repeat the errors here
            torch.cuda.init()
    except RuntimeError as error:
        raise UserError(
            f"This machine has a GPU, but torch {torch.__version__} (CUDA {torch.version.cuda})"
            f" cannot use it: {str(error).partition('. ')[0]}.\nUpdate the NVIDIA driver, install"
            " a torch built for the CUDA version that nvidia-smi shows, or set device=cpu."
        ) from error


def _check_card(device: torch.device) -> None:
    try:
        torch.ones(1, device=device).item()
    except RuntimeError as error:
        card, cause = torch.cuda.get_device_properties(device), str(error).splitlines()[0]
        if "no kernel image" in cause:
            cause = (
                f"it has compute capability {card.major}.{card.minor}, and torch"
                f" {torch.__version__} has code only for {', '.join(torch.cuda.get_arch_list())}."
                " Install a build of torch for this card"
            )
        raise UserError(
            f"Cannot use {device}, {card.name}: {cause}. To do without it, set device=cpu."
        ) from error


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
