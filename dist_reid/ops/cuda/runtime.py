"""Compiles the kernels with CuPy, and launches them on torch's memory and current stream."""

from collections.abc import Sequence
from types import ModuleType

import numpy as np
import torch

from dist_reid.errors import UserError
from dist_reid.ops.cuda.program import TILINGS, Argument, Tiling, source

OPTIONS = ("--std=c++17",)
OLDEST_CAPABILITY = (7, 5)


class CudaProgram:
    """The kernels on one GPU."""

    def __init__(self, device: torch.device, tiling: Tiling | None = None) -> None:
        self._cupy = _import_cupy()
        self._device = device
        card = torch.cuda.get_device_properties(device)
        shared_bytes = self._cupy.cuda.Device(device.index).attributes[
            "MaxSharedMemoryPerBlockOptin"
        ]
        self.tiling = tiling or choose_tiling(card.name, (card.major, card.minor), shared_bytes)
        self.processors: int = card.multi_processor_count
        with self._cupy.cuda.Device(device.index):
            self._module = self._cupy.RawModule(code=source(self.tiling), options=OPTIONS)
            scan = self._module.get_function("scan")
            scan.max_dynamic_shared_size_bytes = self.tiling.shared_bytes

    def launch(
        self, name: str, grid: Sequence[int], threads: int, *arguments: Argument, shared: int = 0
    ) -> None:
        cuda = self._cupy.cuda
        stream = torch.cuda.current_stream(self._device)
        with cuda.Device(self._device.index), cuda.Stream.from_external(stream):
            kernel = self._module.get_function(name)
            kernel(tuple(grid), (threads,), tuple(map(as_scalar, arguments)), shared_mem=shared)


def choose_tiling(name: str, capability: tuple[int, int], shared_bytes: int) -> Tiling:
    """The best tiling for a card that allows a block `shared_bytes` of shared memory."""
    fitting = [tiling for tiling in TILINGS if tiling.shared_bytes <= shared_bytes]
    if capability < OLDEST_CAPABILITY or not fitting:
        raise UserError(
            f"The search kernel needs compute capability 7.5 or later, and {name} has "
            f"{capability[0]}.{capability[1]}. Set clustering.backend=faiss."
        )
    return fitting[0]


def as_scalar(argument: Argument) -> np.generic:
    """An argument as the kernel receives it."""
    if argument is None:
        return np.uint64(0)
    if isinstance(argument, torch.Tensor):
        return np.uint64(argument.data_ptr())
    return np.float32(argument) if isinstance(argument, float) else np.int32(argument)


def _import_cupy() -> ModuleType:
    try:
        import cupy
    except ImportError as error:
        extra = "cuda12" if (torch.version.cuda or "").startswith("12.") else "cuda13"
        raise UserError(
            f"Searching on a GPU needs CuPy. Install it with: pip install 'dist-reid[{extra}]'"
        ) from error
    return cupy
