"""The ranks of a job, and what passes between them."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import joblib
import torch
import torch.distributed as dist
from torch import Tensor

from dist_reid.errors import UserError

Listener = Callable[[Any], object]


@dataclass(frozen=True)
class World:
    """Every rank must call the same methods in the same order."""

    rank: int
    size: int
    device: torch.device
    control: Callable[[], Any] = lambda: None
    """Gives a gloo group. Waiting on it never stalls a GPU, and fails as soon as a peer dies."""
    notify: Listener = lambda news: None
    """On rank 0, hands a value to the process that started the ranks."""

    @classmethod
    def alone(cls, device: torch.device) -> "World":
        return cls(0, 1, device)

    @classmethod
    def from_group(cls, device: torch.device) -> "World":
        # Ranks wait here for rank 0's clustering, which may take hours.
        control = dist.new_group(backend="gloo", timeout=timedelta(days=7))
        # Weakly: a group's threads run for as long as anything holds it.
        return cls(dist.get_rank(), dist.get_world_size(), device, weakref.ref(control))

    @property
    def tensor_group(self) -> Any:
        # On a CPU the default group stays idle: DeepSpeed keeps it, and so its threads, for good.
        return self.control() if self.device.type == "cpu" else None

    def heard_by(self, listener: Listener | None) -> "World":
        return replace(self, notify=listener) if listener and self.rank == 0 else self

    def shard(self, count: int, rank: int | None = None) -> range:
        """A rank's share of `count` rows, by default this one's. It may be empty."""
        rank = self.rank if rank is None else rank
        return range(count * rank // self.size, count * (rank + 1) // self.size)

    def slice_of(self, rows: Tensor) -> Tensor:
        """This rank's shard of the rows, as a view."""
        shard = self.shard(len(rows))
        return rows[shard.start : shard.stop]

    def gather_objects[Result](self, value: Result) -> list[Result]:
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, group=self.control())
        return values

    def gather_rows(self, rows: Tensor) -> Tensor:
        """All ranks' rows in rank order, on the device of `rows`. Their counts may differ."""
        if self.size == 1:
            return rows
        counts = self.gather_objects(len(rows))
        return _gather(rows.to(self.device), counts, self).to(rows.device)

    def gather_batch(self, rows: Tensor, total: int) -> Tensor:
        """All `total` rows from each rank's shard: with gradients, and no wait for the device."""
        return rows if self.size == 1 else _Gather.apply(rows, total, self)

    def any(self, *flags: bool) -> list[bool]:
        """For each flag, whether any rank raised it."""
        raised = torch.tensor(flags, dtype=torch.uint8)
        if self.size > 1:
            dist.all_reduce(raised, dist.ReduceOp.MAX, group=self.control())
        return raised.bool().tolist()

    def on_each[Result](self, work: Callable[[], Result]) -> Result:
        """Run `work` on every rank. If it fails on one, it fails on all, with that cause."""
        try:
            result = work()
        except Exception as error:
            kind = UserError if isinstance(error, UserError) else RuntimeError
            self.gather_objects(kind(str(error) if kind is UserError else repr(error)))
            raise
        failures: list[Exception | None] = self.gather_objects(None)
        for rank, failure in enumerate(failures):
            if failure is not None:
                raise type(failure)(f"Rank {rank}: {failure}" if rank else str(failure))
        return result

    def on_first[Result](self, work: Callable[[], Result]) -> Result:
        """Run `work` on rank 0, and give every rank its result or its error."""
        return self.from_first(self.on_each(lambda: None if self.rank else self._unshared(work)))

    def from_first(self, value: Any) -> Any:
        """Rank 0's value."""
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box, src=0, group=self.control())
        return box[0]

    def rows_from_first(self, rows: Tensor, shape: tuple[int, int]) -> Tensor:
        """Rank 0's fp32 rows, on every rank's device."""
        block = torch.empty(shape, device=self.device) if self.rank else rows.to(self.device)
        if self.size > 1:
            dist.broadcast(block, src=0, group=self.tensor_group)
        return block

    def rows_on_first(self, rows: Tensor) -> Tensor:
        """All ranks' rows in rank order on rank 0's host, and no rows on the others."""
        rows, counts = rows.cpu().contiguous(), self.gather_objects(len(rows))
        whole = rows.new_empty((0 if self.rank else sum(counts), *rows.shape[1:]))
        if self.rank:
            if len(rows):
                dist.send(rows, 0, self.control())
            return whole
        first, *others = whole.split(counts)
        first.copy_(rows)
        for rank, part in enumerate(others, 1):
            if len(part):
                dist.recv(part, rank, self.control())
        return whole

    def _unshared[Result](self, work: Callable[[], Result]) -> Result:
        """Run `work` with the cores of the ranks that wait for it, too."""
        threads = torch.get_num_threads()
        if self.size > 1:
            torch.set_num_threads(min(threads * self.size, joblib.cpu_count()))
        try:
            return work()
        finally:
            torch.set_num_threads(threads)


def _gather(rows: Tensor, counts: list[int], world: World) -> Tensor:
    """gloo exchanges only equally many rows, so shorter shards are padded."""
    longest = max(*counts, 1)
    whole = rows.new_empty((world.size * longest, *rows.shape[1:]))
    if len(rows) < longest:
        rows = torch.cat([rows, rows.new_zeros((longest - len(rows), *rows.shape[1:]))])
    parts = list(whole.split(longest))
    dist.all_gather(parts, rows.contiguous(), world.tensor_group)
    if min(counts) == longest:
        return whole
    return torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)])


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, total: int, world: World) -> Tensor:
        context.world = world
        return _gather(rows, [len(world.shard(total, rank)) for rank in range(world.size)], world)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        # Every rank's loss may depend on this rank's rows.
        total = gradient.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total, group=context.world.tensor_group)
        return context.world.slice_of(total), None, None
