"""Stand-ins for torch.cuda, NCCL and CuPy. SIMULATED_GPUS says how many GPUs there are."""

import faulthandler
import os
import sys
from collections import Counter
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import torch
import torch._dynamo  # It would refuse the stand-ins, so it loads before them.
import torch.distributed as dist
from support.cuda_emulator import EmulatedProgram
from support.simulated_gpu import STARTUP, tensors
from support.simulated_gpu.tensors import DeviceTensor, machine, wait_for_device

from dist_reid.ops import cuda
from dist_reid.ops.cuda.program import TILINGS

launches = Counter()
"""Of each search kernel."""
aborted = []
"""The names of the NCCL groups that were aborted."""


@cache
def install():
    """For the rest of this process, and for the local ranks that it starts."""
    faulthandler.enable()
    sys.path.insert(0, str(STARTUP))
    _replace_cuda(int(os.environ.get("SIMULATED_GPUS", 1)))
    _replace_nccl()
    cuda.CudaProgram = lambda device: _kernels()
    torch.utils.backend_registration._setup_privateuseone_for_python_backend(tensors.BACKEND)
    torch._C._ensureCUDADeviceGuardSet()
    torch._C._set_only_lift_cpu_tensors(True)
    torch.autograd.set_multithreading_enabled(False)  # A dispatch mode belongs to its thread.
    tensors.Creation().__enter__()


def _nothing(*arguments, **options):
    pass


class _Stream:
    """Or an event. All work is done at once, so there is nothing to order."""

    __init__ = wait_stream = wait_event = record = record_event = wait = _nothing

    def synchronize(self):
        wait_for_device("synchronize")

    def is_capturing(self):
        return machine.recording is not None


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        if torch.device(device).type == "cuda":
            machine.generators[generator._cdata] = generator
        return generator


def _index(device):
    index = device if isinstance(device, int | None) else torch.device(device).index
    return machine.current if index is None else index


def _card(device=None):
    (major, minor), uuid = machine.capability, f"{_index(device):08}"
    return SimpleNamespace(
        name="Simulated", major=major, minor=minor, total_memory=2**36, uuid=uuid
    )


def _replace_cuda(count):
    def set_device(device):
        assert _index(device) < count, "invalid device ordinal"
        machine.current = _index(device)

    vars(torch.cuda).update(
        dict.fromkeys(("init", "_lazy_init", "empty_cache", "reset_peak_memory_stats"), _nothing),
        **dict.fromkeys(("Stream", "Event", "current_stream", "default_stream"), _Stream),
        is_available=lambda: True,
        is_bf16_supported=lambda *arguments, **options: True,
        is_current_stream_capturing=lambda: machine.recording is not None,
        device_count=lambda: count,
        current_device=lambda: machine.current,
        set_device=set_device,
        get_device_properties=_card,
        get_device_capability=lambda device=None: machine.capability,
        mem_get_info=lambda device=None: (2**35, 2**36),
        synchronize=lambda device=None: wait_for_device("synchronize"),
        set_sync_debug_mode=lambda mode: setattr(machine, "forbid_waits", mode == "error"),
        get_sync_debug_mode=lambda: 2 * machine.forbid_waits,
        get_rng_state=lambda device=None: torch.zeros(16, dtype=torch.uint8),
        set_rng_state=_nothing,
        stream=nullcontext,
        CUDAGraph=tensors.Graph,
        graph=tensors.capture,
    )
    torch.cuda.graphs.graph_pool_handle = _nothing
    torch.cuda.nvtx.range_push = torch.cuda.nvtx.range_pop = _nothing
    torch.accelerator.current_stream = _Stream
    torch.Generator = _Generator
    torch.backends.cudnn.enabled = False
    torch.nn.functional.scaled_dot_product_attention = _attention

    empty_like, move = torch.empty_like, torch.nn.Module.to

    def move_once(module, *arguments, **options):
        there = all(isinstance(one, DeviceTensor) for one in module.state_dict().values())
        stays = there and arguments == (torch.device("cuda", machine.current),)
        return module if stays else move(module, *arguments, **options)

    # The loaders' threads are outside the dispatch mode, and there is no driver to pin memory.
    torch.empty_like = lambda tensor, pin_memory=False, **options: empty_like(tensor, **options)
    # A parameter cannot change its class in place, so a move replaces it.
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    torch.nn.Module.to = move_once


def _attention(query, key, value):
    """torch has no fused attention for a backend that it does not know."""
    return ((query * query.shape[-1] ** -0.5) @ key.mT).softmax(dim=-1).to(value.dtype) @ value


def _replace_nccl():
    init_process_group, new_group = dist.init_process_group, dist.new_group

    def init(backend, device_id=None, **options):
        init_process_group("gloo", **options)
        machine.nccl_groups = {dist.group.WORLD.group_name} if backend == "nccl" else set()

    def new(*arguments, backend=None, **options):
        group = new_group(*arguments, backend=backend, **options)
        if backend is None and machine.nccl_groups:
            machine.nccl_groups.add(group.group_name)
        return group

    dist.init_process_group, dist.new_group = init, new
    dist.get_backend = lambda group=None: "nccl"
    dist.ProcessGroup.abort = lambda group: aborted.append(group.group_name)


@cache
def _kernels():
    with TemporaryDirectory() as folder:
        program = EmulatedProgram(Path(folder), TILINGS[-1])
    launch = program.launch

    def launch_on_device(name, grid, threads, *arguments, **options):
        given = [one for one in arguments if isinstance(one, torch.Tensor)]
        assert len({one.device for one in given}) == 1 and given[0].is_cuda, f"{name} mixes devices"
        launches[name] += 1
        launch(name, grid, threads, *arguments, **options)

    program.launch = launch_on_device
    return program
