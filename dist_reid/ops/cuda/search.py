"""Top-k search and attention as sequences of kernel launches. docs/kernel.md has the design."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from dist_reid.errors import UserError
from dist_reid.ops.cuda.program import (
    CAPACITY,
    EXACT_QUERIES,
    PANEL,
    SLICE,
    WARP,
    Argument,
    Program,
    blocks_of,
    launch_by_row,
)

MAX_K = 128
BATCH = 32_768  # Queries searched at a time: their shortlists take 256 MiB.
GROWTH = 4  # Each round multiplies the keys seen by this, and offers about 3 k of them.
FIRST_ROUND = CAPACITY // 2  # The most keys in the first round, which offers them all.
RUN_SLICES = 96  # A block of `scan` multiplies up to this many slices of keys.
RUNS_ABREAST = 8


def top_k(
    program: Program,
    queries: Tensor,
    keys: Tensor,
    k: int,
    groups: tuple[Tensor, Tensor] | None = None,
    same_group: bool = False,
) -> tuple[Tensor, Tensor]:
    """The cosines and indices [n, k] of each query's best keys."""
    _check_search(queries, keys, k, groups)
    cosines = queries.new_empty(len(queries), k)
    indices = queries.new_empty(len(queries), k, dtype=torch.int64)
    if cosines.numel() == 0:
        return cosines, indices

    search = _Search(program, _aligned(queries), _aligned(keys), k, groups, same_group)
    rows = torch.arange(len(queries), device=queries.device)
    # A row moves on to the next way only if its shortlist overflowed, which the last cannot.
    for shortlist in (
        search.by_tensor_cores,
        partial(search.by_cosines, ends=growing_rounds(len(keys))),
        partial(search.by_cosines, ends=safe_rounds(len(keys))),
    ):
        overflowed = []
        for batch in rows.split(BATCH):
            cosines[batch], indices[batch], lost = shortlist(batch).best()
            overflowed.append(lost)
        rows = rows[torch.cat(overflowed)]
        if len(rows) == 0:
            break
    return cosines, indices


def attend(
    program: Program,
    queries: Tensor,
    keys: Tensor,
    cosines: Tensor,
    indices: Tensor,
    temperature: float,
    residual: float,
) -> Tensor:
    """Each query's softmax-weighted neighbours plus `residual` times itself, at unit length."""
    _check_rows(queries, keys)
    rows, width = queries.shape
    if cosines.shape != indices.shape or indices.ndim != 2 or len(indices) != rows:
        raise UserError("Cosines and indices must have the same shape, with a row for each query.")
    if not temperature > 0:
        raise UserError(f"The temperature must be above 0, not {temperature}.")
    if (indices >= len(keys)).any():
        raise UserError(f"An index is beyond the {len(keys)} keys.")
    queries, keys = _aligned(queries), _aligned(keys)
    cosines = cosines.to(queries).contiguous()
    indices = indices.to(queries.device, torch.int64).contiguous()
    out = torch.empty_like(queries)
    if rows > 0:
        inputs = (queries, keys, rows, queries.shape[1] // 4, cosines, indices, indices.shape[1])
        launch_by_row(program, "attend", rows, *inputs, float(temperature), float(residual), out)
    return out[:, :width].contiguous()


def shuffled_order(count: int, device: torch.device) -> Tensor:
    """The order in which keys are visited. It makes each round a fair sample of the next."""
    generator = torch.Generator(device).manual_seed(0)
    return torch.randperm(count, generator=generator, device=device, dtype=torch.int32)


def growing_rounds(count: int) -> list[int]:
    """Where each round of keys ends. All but the last end on a whole panel."""
    ends = [count]
    while ends[-1] > FIRST_ROUND:
        ends.append(blocks_of(ends[-1], GROWTH * PANEL) * PANEL)
    return ends[::-1]


def safe_rounds(count: int) -> list[int]:
    """Rounds so short that a shortlist has room for every key in them."""
    return [*range(CAPACITY - MAX_K, count, CAPACITY - MAX_K), count]


class _Shortlists:
    """The candidates of a batch of queries: see kernels/shortlist.cu."""

    def __init__(self, program: Program, queries: Tensor, k: int) -> None:
        self.program, self.rows, self.k = program, len(queries), k
        # A candidate is a float32 score and an int32 key.
        self.candidates = queries.new_empty(self.rows, CAPACITY, 2)
        self.counts = queries.new_zeros(self.rows, dtype=torch.int32)
        self.floors = queries.new_full((self.rows, 2), torch.finfo(torch.float32).min)
        self.arguments = (self.candidates, self.counts, self.floors, self.rows)

    def fill(
        self, scan: Callable[[int, int], None], ends: Sequence[int], margins: Tensor | None = None
    ) -> None:
        for begin, end in pairwise([0, *ends]):
            scan(begin, end)
            launch_by_row(self.program, "prune", self.rows, *self.arguments, self.k, margins)

    def launch(self, name: str, *arguments: Argument) -> None:
        lists = (self.candidates, self.counts, self.rows)
        launch_by_row(self.program, name, self.rows, *lists, *arguments)

    def best(self) -> tuple[Tensor, Tensor, Tensor]:
        """The cosines and indices [rows, k], and the rows that overflowed and so have none."""
        cosines = self.floors.new_empty(self.rows, self.k)
        indices = torch.empty_like(cosines, dtype=torch.int64)
        self.launch("write_best", self.k, cosines, indices)
        return cosines, indices, self.floors[:, 0] == torch.inf


@dataclass(frozen=True)
class _Packed:
    """Rows in fp16: see kernels/pack.cu."""

    halves: Tensor
    lengths: Tensor
    errors: Tensor


class _Search:
    """One call's keys, and the two ways to shortlist them for some of its queries."""

    def __init__(
        self,
        program: Program,
        queries: Tensor,
        keys: Tensor,
        k: int,
        groups: tuple[Tensor, Tensor] | None,
        same_group: bool,
    ) -> None:
        self.program, self.queries, self.keys, self.k = program, queries, keys, k
        self.quads, self.slices = keys.shape[1] // 4, blocks_of(keys.shape[1], SLICE)
        self.order = shuffled_order(len(keys), keys.device)
        # Centring shifts all of a query's scores alike, and leaves less of each key to round.
        self.packed_keys = self._pack(keys, self.order, keys.mean(dim=0))
        self.same_group = same_group
        self.groups = None
        if groups is not None:
            query_groups, key_groups = (group.to(keys.device, torch.int64) for group in groups)
            self.groups = query_groups, self._whole_tiles(key_groups[self.order])

    def by_tensor_cores(self, rows: Tensor) -> _Shortlists:
        """Shortlist in fp16, with a margin for its error, and then compute the cosines."""
        queries, groups = self.queries[rows], self._groups_of(rows)
        packed = self._pack(queries)
        lists = _Shortlists(self.program, queries, self.k)
        tiling = self.program.tiling
        tiles = blocks_of(len(rows), tiling.rows)

        def scan(begin: int, end: int) -> None:
            panels = blocks_of(end - begin, PANEL)
            # Long runs keep the copies flowing; short ones keep every processor busy to the end.
            run = min(RUN_SLICES // self.slices, tiles * panels // (8 * self.program.processors))
            runs = blocks_of(panels, max(run, 1))
            abreast = min(runs, RUNS_ABREAST)
            grid = (abreast, tiles, blocks_of(runs, abreast))
            inputs = (begin, end, packed.halves, self.packed_keys.halves, self.slices, max(run, 1))
            arguments = (*lists.arguments, *groups, *inputs)
            self.program.launch(
                "scan", grid, tiling.threads, *arguments, shared=tiling.shared_bytes
            )

        lists.fill(scan, growing_rounds(len(self.keys)), self._margins(packed))
        lists.launch("rescore", queries, self.keys, self.quads, self.order)
        return lists

    def by_cosines(self, rows: Tensor, ends: Sequence[int]) -> _Shortlists:
        """Shortlist by the cosines themselves, which have no ties once the index is counted."""
        queries, groups = self.queries[rows], self._groups_of(rows)
        lists = _Shortlists(self.program, queries, self.k)

        def scan(begin: int, end: int) -> None:
            grid = (blocks_of(len(rows), EXACT_QUERIES), min(blocks_of(end - begin, 512), 65_535))
            inputs = (begin, end, queries, self.keys, self.quads, self.order)
            self.program.launch("scan_exact", grid, 4 * WARP, *lists.arguments, *groups, *inputs)

        lists.fill(scan, ends)
        return lists

    def _margins(self, queries: _Packed) -> Tensor:
        """For each query, how far an fp16 score can be from the shifted cosine: see the docs."""
        keys = self.packed_keys
        accumulation = self.slices * SLICE * 2.0**-22
        rounding = (queries.errors + accumulation) * keys.lengths.max() + keys.errors.max()
        return 1.01 * rounding + 1e-6

    def _pack(
        self, rows: Tensor, order: Tensor | None = None, centre: Tensor | None = None
    ) -> _Packed:
        count, width = len(rows), self.slices * SLICE
        padded = count + -count % self.program.tiling.rows
        halves = rows.new_empty(padded, width, dtype=torch.float16)
        lengths, errors = rows.new_empty(2, count)
        inputs = (rows, count, self.quads, order, centre, width // 16)
        launch_by_row(self.program, "pack", padded, *inputs, halves, lengths, errors)
        return _Packed(halves, lengths, errors)

    def _groups_of(self, rows: Tensor) -> tuple[Argument, Argument, Argument]:
        if self.groups is None:
            return None, None, 0
        return self._whole_tiles(self.groups[0][rows]), self.groups[1], int(self.same_group)

    def _whole_tiles(self, groups: Tensor) -> Tensor:
        return F.pad(groups, (0, -len(groups) % self.program.tiling.rows))


def _aligned(rows: Tensor) -> Tensor:
    """Contiguous rows that can be read 16 bytes at a time. Added columns are zero."""
    rows = rows.detach()
    if rows.shape[1] % 4:
        rows = F.pad(rows, (0, -rows.shape[1] % 4))
    rows = rows.contiguous()
    return rows.clone() if rows.data_ptr() % 16 else rows


def _check_rows(queries: Tensor, keys: Tensor) -> None:
    if queries.ndim != 2 or keys.ndim != 2 or not 0 < queries.shape[1] == keys.shape[1]:
        raise UserError(
            "Queries and keys must be matrices of the same width, not "
            f"{tuple(queries.shape)} and {tuple(keys.shape)}."
        )
    if not queries.dtype == keys.dtype == torch.float32 or queries.device != keys.device:
        raise UserError("Queries and keys must be float32, and on the same device.")


def _check_search(
    queries: Tensor, keys: Tensor, k: int, groups: tuple[Tensor, Tensor] | None
) -> None:
    _check_rows(queries, keys)
    if k > MAX_K:
        raise UserError(
            f"The GPU search finds at most {MAX_K} neighbours, not {k}. "
            "Ask for fewer, or call nearest_neighbors, which has no limit."
        )
    if not 0 <= k <= len(keys):
        raise UserError(f"Cannot find {k} neighbours among {len(keys)} keys.")
    if groups is not None and [group.shape for group in groups] != [(len(queries),), (len(keys),)]:
        raise UserError("Groups must give one integer for each query and one for each key.")
    # The margin is proven for unit rows. NaN fails this comparison too.
    if not (torch.cat([queries.norm(dim=1), keys.norm(dim=1)]) <= 1.001).all():
        raise UserError("Queries and keys must be finite, and scaled to unit length.")
