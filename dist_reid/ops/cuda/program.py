"""The kernels' source, the sizes that it shares with Python, and what it takes to launch it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from dist_reid.files import bundled

WARP = 32
PANEL = 128  # Rows that are packed, copied and multiplied together.
SLICE = 64  # Columns that are copied at a time.
CAPACITY = 1024  # Candidates that a query's shortlist can hold.
EXACT_QUERIES = 8  # Queries in a block of `scan_exact`.

# Joined here, each after those it uses: CuPy's cache would not notice a change in an #include.
FILES = (
    "ptx.cuh",
    "warp.cuh",
    "shortlist.cu",
    "exact.cu",
    "pack.cu",
    "scores.cuh",
    "scan.cu",
    "attend.cu",
)

# A tensor is passed as its address, None as a null pointer, and numbers in 32 bits.
Argument = Tensor | int | float | None


@dataclass(frozen=True)
class Tiling:
    """The shape of a block of `scan`."""

    query_panels: int
    stages: int

    @property
    def rows(self) -> int:
        return self.query_panels * PANEL

    @property
    def threads(self) -> int:
        return self.rows  # A warp has 64 x 64 scores, and a block `rows` x PANEL.

    @property
    def shared_bytes(self) -> int:
        return self.stages * (self.rows + PANEL) * SLICE * 2


# A device takes the first that fits its shared memory.
TILINGS = (Tiling(2, 3), Tiling(2, 2), Tiling(1, 2))


class Program(Protocol):
    """The kernels, compiled for one device."""

    tiling: Tiling
    processors: int

    def launch(
        self, name: str, grid: Sequence[int], threads: int, *arguments: Argument, shared: int = 0
    ) -> None: ...


def source(tiling: Tiling, files: Sequence[str] = FILES) -> str:
    """The text to compile."""
    sizes = {
        "PANEL": PANEL,
        "SLICE": SLICE,
        "CAPACITY": CAPACITY,
        "EXACT_QUERIES": EXACT_QUERIES,
        "QUERY_PANELS": tiling.query_panels,
        "STAGES": tiling.stages,
    }
    parts = [f"constexpr int {name} = {size};" for name, size in sizes.items()]
    for name in files:
        parts += [f'#line 1 "{name}"', (bundled("kernels") / name).read_text(encoding="utf-8")]
    return "\n".join(parts)


def launch_by_row(program: Program, name: str, rows: int, *arguments: Argument) -> None:
    """Launch a kernel that gives each row a warp."""
    warps = 4
    program.launch(name, (blocks_of(rows, warps),), warps * WARP, *arguments)


def blocks_of(count: int, size: int) -> int:
    """How many blocks of `size` it takes to hold `count`."""
    return -(-count // size)
