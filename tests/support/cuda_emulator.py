"""Builds the CUDA kernels for the CPU, and launches them as a GPU would."""

import ctypes
import re
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import torch

from dist_reid.ops.cuda.program import FILES, source
from dist_reid.ops.cuda.runtime import as_scalar

HEADER = Path(__file__).with_suffix(".h")
FAILURES = {1: "was given the wrong arguments", 2: "left threads waiting at a barrier"}
FLAGS = [
    *("-std=c++17", "-O1", "-march=native", "-shared", "-fPIC"),
    "-ffp-contract=off",
    "-fno-strict-aliasing",
    "-fno-gnu-unique",  # Each build keeps its own state.
    "-U_FORTIFY_SOURCE",  # Its longjmp refuses to change stacks.
]


class EmulatedProgram:
    """A `Program` on CPU tensors. `edit` changes the source, to show that a test can fail."""

    processors = 1

    def __init__(self, folder, tiling, edit=lambda text: text):
        self.tiling = tiling
        self.launches = Counter()
        text = edit(source(tiling, [name for name in FILES if name != "ptx.cuh"]))
        kernels = re.findall(r"__global__ void (?:__launch_bounds__\(.*?\)\s+)?(\w+)", text)
        text += "".join(f"\nEXPORT_LAUNCHER({name})" for name in kernels)
        library = folder / "kernels.so"
        command = ["g++", *FLAGS, "-include", HEADER, "-x", "c++", "-", "-o", library]
        subprocess.run(command, input=text, text=True, check=True)
        self._library = ctypes.CDLL(str(library))

    def launch(self, name, grid, threads, *arguments, shared=0):
        assert min(grid) > 0 and max(grid[1:], default=1) <= 65_535, "CUDA refuses this grid"
        assert all(x.is_contiguous() for x in arguments if isinstance(x, torch.Tensor))
        self.launches[name] += 1
        values = [np.array(as_scalar(argument)) for argument in arguments]
        count = len(values)
        failure = getattr(self._library, f"launch_{name}")(
            (ctypes.c_uint * 5)(*(*grid, 1, 1)[:3], threads, shared),
            (ctypes.c_int * count)(*(value.nbytes for value in values)),
            count,
            (ctypes.c_void_p * count)(*(value.ctypes.data for value in values)),
        )
        assert not failure, f"{name} {FAILURES[failure]}"
