"""What tests call on the simulated machine. Results are plain values, which can come back."""

import io
import sys
from contextlib import chdir, redirect_stdout, suppress
from dataclasses import dataclass
from itertools import pairwise

import torch
from pytest import MonkeyPatch
from support.simulated_gpu.tensors import machine
from torch.optim.optimizer import register_optimizer_step_post_hook

import dist_reid
from dist_reid import cli
from dist_reid.api import Run
from dist_reid.ops import cuda


@dataclass
class Watched:
    """A run on one rank, and what the device saw of it."""

    run: Run
    waits_by_step: list[list[str]]
    """From each step of the optimiser to the next."""
    graph_replays: int
    kernels: set[str]


def watched_fit(config, out):
    from support.simulated_gpu.runtime import launches

    cuda.self_check("cuda:0")  # Its launches are not the run's.
    launches.clear()
    marks, machine.replays = [], 0
    with register_optimizer_step_post_hook(lambda *_: marks.append(len(machine.waits))):
        run = dist_reid.fit(config, out, ranks=1)
    waits = [machine.waits[start:stop] for start, stop in pairwise(marks)]
    return Watched(run, waits, machine.replays, set(launches))


def fit_until(step, action, config, out):
    """Call `action` after that step of the optimiser."""
    steps = []

    def count(*_):
        steps.append(None)
        if len(steps) == step:
            action()

    with register_optimizer_step_post_hook(count):
        return dist_reid.fit(config, out, ranks=1)


def groups_after_a_failure(config, out):
    """The NCCL groups of a run that fails in its first step, and those that it aborted."""
    from support.simulated_gpu.runtime import aborted

    aborted.clear()
    with suppress(ZeroDivisionError):
        fit_until(1, lambda: 1 / 0, config, out)
    return machine.nccl_groups, set(aborted)


def command(folder, *arguments):
    """The exit status and standard output of `dist-reid ARGUMENTS`, on any machine."""
    with chdir(folder), redirect_stdout(io.StringIO()) as output:
        try:
            cli.main([*map(str, arguments)])
        except SystemExit as end:
            return end.code or 0, output.getvalue()


def command_on_gpu(folder, *arguments):
    machine.waits.clear()
    outcome = command(folder, *arguments)
    assert machine.waits, "it did not use the GPU"
    return outcome


def on_unsupported_card(function):
    with MonkeyPatch.context() as patch:
        patch.setattr(machine, "capability", (7, 0))
        return function()


def without_cupy(function, *arguments):
    from dist_reid.ops.cuda.runtime import CudaProgram

    cuda._checked_program.cache_clear()
    with MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "cupy", None)
        patch.setattr(cuda, "CudaProgram", CudaProgram)
        return function(*arguments)


def encode(model, files, device):
    encoder = dist_reid.Encoder.load(model, device=device)
    return encoder.device, encoder(files)


def waits_of(expression):
    """How often an expression of `torch` and the GPU's vector `x` waits for the device."""
    machine.waits.clear()
    eval(expression, {"torch": torch, "x": torch.ones(3, device="cuda:0")})
    return len(machine.waits)
