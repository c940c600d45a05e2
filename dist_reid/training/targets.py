"""What an epoch trains against: its labels, and the memories that follow the embeddings."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dist_reid.algorithms.memory import (
    CameraProxies,
    ClusterMemory,
    State,
    memory_state,
)
from dist_reid.config import MemoryConfig
from dist_reid.distributed.world import World
from dist_reid.labelling.cameras import proxy_labels
from dist_reid.training.losses import LossInput

_BLOCK = 1024
_MOST_PROXY_VALUES = 2**31  # 4.3 GB on each GPU


@dataclass(frozen=True)
class Targets:
    labels: np.ndarray
    memories: list[ClusterMemory]
    rows: Tensor
    """[memories, images]: each image's row in each memory."""

    def loss_input(self, embeddings: Tensor, indices: Tensor, parts: int) -> LossInput:
        rows, (memory, *proxies) = self.rows[:, indices], self.memories
        own, proxy = (rows[1], proxies[0]) if proxies else (None, None)
        return LossInput(embeddings, rows[0], memory, own, proxy, parts)

    def update(self, embeddings: Tensor, indices: Tensor) -> None:
        for memory, rows in zip(self.memories, self.rows[:, indices], strict=True):
            memory.update(embeddings, rows)

    def state(self) -> dict[str, Tensor]:
        return _joined(self.rows, [memory.state() for memory in self.memories])


def starting_state(
    labels: np.ndarray, features: Tensor, cameras: np.ndarray | None
) -> dict[str, Tensor]:
    """For `restore_targets`: each row is the mean of its images. `cameras` add proxies."""
    most = _MOST_PROXY_VALUES // features.shape[1]
    rows = [labels] if cameras is None else [labels, proxy_labels(labels, cameras, most)]
    memories = [memory_state(_unit_means(features, groups)) for groups in rows]
    return _joined(torch.from_numpy(np.stack(rows)), memories)


def restore_targets(state: dict[str, Tensor], settings: MemoryConfig, world: World) -> Targets:
    rows = state["rows"].to(world.device)
    parts = [
        {name[:-1]: part.to(world.device) for name, part in state.items() if name[-1] == str(index)}
        for index in range(len(rows))
    ]
    rule: dict[str, Any] = {"momentum": settings.momentum, "rule": settings.update}
    memories = [ClusterMemory(parts[0], temperature=settings.temperature, **rule)]
    if len(rows) > 1:
        clustered = rows[:, rows[0] >= 0]
        clusters = rows.new_empty(len(parts[1]["bank"])).index_put_((clustered[1],), clustered[0])
        temperature = settings.proxy_temperature
        memories.append(CameraProxies(parts[1], clusters, temperature=temperature, **rule))
    return Targets(state["rows"][0].numpy(force=True), memories, rows)


def _unit_means(features: Tensor, groups: np.ndarray) -> Tensor:
    """In fp32, which a large set's features are not."""
    sums = torch.zeros(groups.max() + 2, features.shape[1])  # the outliers' first
    places = torch.from_numpy(groups + 1).long()
    for block, own in zip(features.split(_BLOCK), places.split(_BLOCK), strict=True):
        sums.index_add_(0, own, block.float())
    return torch.nn.functional.normalize(sums[1:], dim=1, out=sums[1:])


def _joined(rows: Tensor, memories: list[State]) -> dict[str, Tensor]:
    """The memories' tensors, with each one's number after their names."""
    numbered = enumerate(memories)
    return {"rows": rows} | {f"{name}{n}": one[name] for n, one in numbered for name in one}
