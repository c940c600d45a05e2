"""The ranks of a job, and what passes between them."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import joblib
import torch
import torch.distributed as dist
from torch import Tensor

from dist_reid.errors import UserError

Result = TypeVar("Result")


@dataclass(frozen=True)
class World:
    """Every rank must call the same methods in the same order."""

    rank: int
    size: int
    device: torch.device
    control: Callable[[], Any] = lambda: None
    """Gives a gloo group. Waiting on it never stalls a GPU, and fails as soon as a peer dies."""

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

    def shard(self, count: int) -> range:
        """This rank's share of `count` rows. It may be empty."""
        return range(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def gather_objects(self, value: Result) -> list[Result]:
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, group=self.control())
        return values

    def gather_rows(self, rows: Tensor) -> Tensor:
        """All ranks' rows in rank order, on the device of `rows`. Their counts may differ."""
        if self.size == 1:
            return rows
        counts = self.gather_objects(len(rows))
        padded = rows.new_zeros((max(*counts, 1), *rows.shape[1:]), device=self.device)
        padded[: len(rows)] = rows
        parts = self.gather_batch(padded).split(len(padded))
        whole = torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)])
        return whole.to(rows.device)

    def gather_batch(self, rows: Tensor) -> Tensor:
        """All ranks' equally many rows, with gradients, and without waiting for the device."""
        return rows if self.size == 1 else _Gather.apply(rows, self)

    def any(self, *flags: bool) -> list[bool]:
        """For each flag, whether any rank raised it."""
        raised = torch.tensor(flags, dtype=torch.uint8)
        if self.size > 1:
            dist.all_reduce(raised, dist.ReduceOp.MAX, group=self.control())
        return raised.bool().tolist()

    def on_each(self, work: Callable[[], Result]) -> Result:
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

    def on_first(self, work: Callable[[], Result]) -> Result:
        """Run `work` on rank 0, and give every rank its result or its error."""
        box: list[Any] = [self.on_each(lambda: None if self.rank else self._unshared(work))]
        if self.size > 1:
            dist.broadcast_object_list(box, src=0, group=self.control())
        return box[0]

    def _unshared(self, work: Callable[[], Result]) -> Result:
        """Run `work` with the cores of the ranks that wait for it, too."""
        threads = torch.get_num_threads()
        if self.size > 1:
            torch.set_num_threads(min(threads * self.size, joblib.cpu_count()))
        try:
            return work()
        finally:
            torch.set_num_threads(threads)


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, world: World) -> Tensor:
        context.world = world
        whole = rows.new_empty((world.size * len(rows), *rows.shape[1:]))
        dist.all_gather(list(whole.chunk(world.size)), rows.contiguous(), world.tensor_group)
        return whole

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        # Every rank's loss may depend on this rank's rows.
        total = gradient.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total, group=context.world.tensor_group)
        return total.chunk(context.world.size)[context.world.rank], None
