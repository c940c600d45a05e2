"""`dist-reid doctor`: whether these machines can train, and what to do if not."""

import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Literal, NamedTuple

import torch
from rich.console import Console

from dist_reid.config import Device
from dist_reid.distributed.world import World
from dist_reid.errors import UserError
from dist_reid.files import cache_folder
from dist_reid.inference.devices import choose_device
from dist_reid.launch.local import run_locally
from dist_reid.launch.outside import run_as_rank
from dist_reid.launch.start import given_rank_info
from dist_reid.ops import cuda
from dist_reid.training.compiler import why_cannot_compile

_LIBRARIES = ("dist-reid", "torch", "timm", "numba", "deepspeed", "ray")
_STYLES = {"ok": "green", "note": "yellow", "fault": "bold red"}
_LEAST_GB = 1
_AMPLE_GB = 10


class Finding(NamedTuple):
    verdict: Literal["ok", "note", "fault"]
    subject: str
    detail: str


def run_doctor(ranks: int | None = None) -> None:
    """Check this machine, or under a launcher all of its machines. Faults raise UserError."""
    if info := given_rank_info(ranks, None):
        run_as_rank(examine, (), info, "auto")
        return
    device: Device = "cpu" if _why_no_gpu() else "auto"  # The other checks still help.
    gpus = torch.cuda.device_count() if device == "auto" else 0
    default = gpus or 2  # A collective needs two to prove anything.
    run_locally(examine, (), default if ranks is None else ranks, device)


def examine(world: World) -> None:
    """Run the checks on every rank, and print the findings on the first. Faults raise UserError."""
    hosts = world.gather_objects(platform.node())
    findings = [check_device(world.device), check_kernel(world.device), check_collective(world)]
    if hosts.index(platform.node()) == world.rank:  # once for each machine
        findings = [*check_versions(), check_deepspeed(), *findings]
        findings += [check_compiler(world.device), check_faiss(world.device)]
        findings.append(check_disk("runs", Path.cwd(), "Give --out a folder elsewhere."))
        findings.append(check_disk("cache", cache_folder(), "Set DIST_REID_CACHE elsewhere."))

    places: dict[Finding, dict[str, None]] = {}
    for host, theirs in zip(hosts, world.gather_objects(findings), strict=True):
        for finding in theirs:
            places.setdefault(finding, {})[host] = None
    if world.rank == 0:
        out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
        for (verdict, subject, detail), where in places.items():
            suffix = "" if len(where) == len(set(hosts)) else f" (on {', '.join(where)})"
            out.print(f"{verdict:<6}", style=_STYLES[verdict], end="")
            out.print(f"{subject:<11}{detail}{suffix}")
    if faults := dict.fromkeys(found.subject for found in places if found.verdict == "fault"):
        raise UserError(f"Not ready to train. See above for: {', '.join(faults)}.")


def check_versions() -> Iterator[Finding]:
    found = [f"Python {platform.python_version()}"]
    for name in _LIBRARIES:
        try:
            found.append(f"{name} {metadata.version(name)}")
        except metadata.PackageNotFoundError:
            yield Finding("note", "versions", f"{name} is missing. Run: pip install dist-reid")
    yield Finding("ok", "versions", ", ".join(found))


def check_deepspeed() -> Finding:
    # In a process of its own, since a bad install can crash the interpreter.
    command = [sys.executable, "-c", "import deepspeed"]
    loaded = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if loaded.returncode == 0:
        return Finding("ok", "DeepSpeed", "loads")
    cause = loaded.stderr.strip().rpartition("\n")[2] or f"exit status {loaded.returncode}"
    remedy = "Run: DS_BUILD_OPS=0 pip install --force-reinstall --no-deps deepspeed"
    if "CUDA_HOME" in cause:
        remedy = "Set CUDA_HOME to a CUDA toolkit."
    return Finding("fault", "DeepSpeed", f"does not load ({cause}). {remedy}")


def check_device(device: torch.device) -> Finding:
    if device.type == "cuda":
        card = torch.cuda.get_device_properties(device)
        size = f"{card.total_memory / 1e9:.0f} GB"
        return Finding("ok", "device", f"{device}: {card.name}, {size}, CUDA {torch.version.cuda}")
    if cause := _why_no_gpu():
        return Finding("fault", "device", cause)
    if shutil.which("nvidia-smi"):
        return Finding(
            "note",
            "device",
            "CPU. An NVIDIA driver is here, but torch sees no GPU. Check CUDA_VISIBLE_DEVICES, and"
            f" that the driver supports this build of torch (CUDA {torch.version.cuda}).",
        )
    return Finding("ok", "device", f"CPU ({torch.backends.cpu.get_cpu_capability()}), no GPU")


def _why_no_gpu() -> str | None:
    """Why torch cannot use the GPUs that this machine shows, if it cannot."""
    try:
        choose_device("auto")
    except UserError as error:
        return str(error).replace("\n", " ")
    return None


def check_compiler(device: torch.device) -> Finding:
    if device.type != "cuda":
        return Finding("note", "compiler", "not checked: only a GPU uses it")
    if obstacle := why_cannot_compile():
        return Finding("note", "compiler", f"training will be uncompiled, and slower: {obstacle}")
    return Finding("ok", "compiler", "Triton, a C compiler and Python.h are here")


def check_kernel(device: torch.device) -> Finding:
    if device.type != "cuda":
        return Finding("note", "kernel", "not checked: only a GPU uses it")
    try:
        cuda.self_check(device)
    except UserError as error:
        return Finding("fault", "kernel", str(error))
    except Exception as error:
        remedy = f"Install the CuPy for CUDA {torch.version.cuda}, or set clustering.backend=faiss."
        return Finding("fault", "kernel", f"{error!r}. {remedy}")
    return Finding("ok", "kernel", "compiles, and agrees with torch")


def check_faiss(device: torch.device) -> Finding:
    try:
        from dist_reid.ops.faiss import faiss
    except UserError as error:
        return Finding("note", "faiss", f"optional, and not usable. {error}")
    gpus = faiss.get_num_gpus()
    if device.type == "cuda" and not gpus:
        remedy = "For a GPU, uninstall faiss-cpu and install dist-reid[faiss-gpu]."
        return Finding("note", "faiss", f"{faiss.__version__}, searches on the CPU. {remedy}")
    unit = "GPU" if gpus else "CPU"
    return Finding("ok", "faiss", f"{faiss.__version__}, searches on the {unit}")


def check_collective(world: World) -> Finding:
    if world.size == 1:
        return Finding("note", "collective", "not checked: there is one rank")
    rows = 2**18  # enough to use the transport that gradients would
    whole = torch.arange(world.size * rows, device=world.device)
    if torch.equal(world.gather_batch(world.slice_of(whole), len(whole)), whole):
        return Finding("ok", "collective", f"{world.size} ranks exchange tensors")
    remedy = "Try NCCL_P2P_DISABLE=1, and see NCCL_DEBUG=INFO."
    return Finding("fault", "collective", f"tensors arrive damaged. {remedy}")


def check_disk(subject: str, folder: Path, remedy: str) -> Finding:
    folder = folder.absolute()
    existing = next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK))
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        return Finding("fault", subject, f"cannot write to {folder}. {remedy}")
    free = shutil.disk_usage(existing).free / 1e9
    detail = f"{free:,.1f} GB free for {folder}"
    if free >= _AMPLE_GB:
        return Finding("ok", subject, detail)
    verdict: Literal["note", "fault"] = "note" if free >= _LEAST_GB else "fault"
    return Finding(verdict, subject, f"only {detail}. Free some space. {remedy}")
