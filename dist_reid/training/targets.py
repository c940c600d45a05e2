"""What an epoch trains against: its labels, and the memories that follow the embeddings."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dist_reid.algorithms.memory import CameraProxies, ClusterMemory, group_sums
from dist_reid.config import MemoryConfig
from dist_reid.distributed.world import World
from dist_reid.labelling.cameras import proxy_labels


@dataclass(frozen=True)
class Targets:
    labels: np.ndarray
    memories: list[ClusterMemory]
    weights: list[float]
    rows: Tensor
    """[memories, images]: each image's row in each memory."""

    def loss(self, embeddings: Tensor, images: Tensor) -> Tensor:
        terms = zip(self.memories, self.weights, self.rows[:, images], strict=True)
        return torch.stack([w * memory.loss(embeddings, rows) for memory, w, rows in terms]).sum()

    def update(self, embeddings: Tensor, images: Tensor) -> None:
        for memory, rows in zip(self.memories, self.rows[:, images], strict=True):
            memory.update(embeddings, rows)

    def state(self) -> dict[str, Tensor]:
        banks = {f"bank{index}": memory.bank for index, memory in enumerate(self.memories)}
        return {"rows": self.rows, **banks}


def start_targets(
    labels: np.ndarray,
    features: Tensor,
    cameras: np.ndarray | None,
    settings: MemoryConfig,
    world: World,
) -> Targets:
    """Each row starts at the mean of its images, as rank 0 computes it."""
    rows = [labels]
    if settings.proxy_weight and cameras is not None:
        rows.append(proxy_labels(labels, cameras))
    sums = world.on_first(lambda: list(map(partial(group_sums, features.numpy(force=True)), rows)))
    state = {
        f"bank{index}": torch.nn.functional.normalize(torch.from_numpy(bank), dim=1)
        for index, bank in enumerate(sums)
    }
    return restore_targets({"rows": torch.from_numpy(np.stack(rows)), **state}, settings, world)


def restore_targets(state: dict[str, Tensor], settings: MemoryConfig, world: World) -> Targets:
    rows = state["rows"].to(world.device)
    banks = [state[f"bank{index}"].to(world.device) for index in range(len(rows))]
    rule: dict[str, Any] = {"momentum": settings.momentum, "rule": settings.update}
    memories = [ClusterMemory(banks[0], temperature=settings.temperature, **rule)]
    if len(rows) > 1:
        clustered = rows[:, rows[0] >= 0]
        clusters = rows.new_empty(len(banks[1])).index_put_((clustered[1],), clustered[0])
        temperature = settings.proxy_temperature
        memories.append(CameraProxies(banks[1], clusters, temperature=temperature, **rule))
    for memory, bank in zip(memories, banks, strict=True):
        memory.bank = bank  # scaling it again would round it, and a resumed run would differ
    weights = [1, settings.proxy_weight][: len(rows)]
    return Targets(state["rows"][0].numpy(force=True), memories, weights, rows)
