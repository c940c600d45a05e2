import sys

import pytest
import torch

from dist_reid.errors import UserError
from dist_reid.ops.cuda.program import source
from dist_reid.ops.cuda.runtime import OPTIONS, CudaProgram, choose_tiling

# Compute capability, and the KiB of shared memory that a block may have.
CARDS = {"T4": (7, 5, 64), "A100": (8, 0, 163), "RTX 4090": (8, 9, 99), "H100": (9, 0, 227)}


@pytest.mark.parametrize("name", CARDS)
def test_nvrtc_compiles_the_kernels_without_spills(name):
    nvrtc = pytest.importorskip("cupy").cuda.nvrtc
    major, minor, shared = CARDS[name]
    tiling = choose_tiling(name, (major, minor), shared * 1024)
    program = nvrtc.createProgram(source(tiling), "search.cu", [], [])
    try:
        nvrtc.compileProgram(program, [*OPTIONS, f"-arch=sm_{major}{minor}", "-Xptxas=-v"])
    finally:
        log = nvrtc.getProgramLog(program)
        print(log)
    assert nvrtc.getCUBIN(program).startswith(b"\x7fELF")
    assert log.count(" 0 bytes spill stores") == log.count("spill stores") > 0


def test_an_old_card_is_pointed_to_faiss():
    with pytest.raises(UserError, match=r"V100 has 7\.0.*clustering\.backend=faiss"):
        choose_tiling("V100", (7, 0), 96 * 1024)


@pytest.mark.parametrize(("version", "extra"), [("12.8", "cuda12"), ("13.0", "cuda13")])
def test_without_cupy_the_extra_is_named(monkeypatch, version, extra):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(torch.version, "cuda", version)
    with pytest.raises(UserError, match=extra):
        CudaProgram(torch.device("cuda:0"))
