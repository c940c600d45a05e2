"""What an epoch trains against: its labels, and the memories that follow the embeddings."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dist_reid.algorithms.memory import CameraProxies, ClusterMemory, group_sums
from dist_reid.config import MemoryConfig
from dist_reid.distributed.world import World
from dist_reid.labelling.cameras import proxy_labels
from dist_reid.training.losses import LossInput


@dataclass(frozen=True)
class Targets:
    labels: np.ndarray
    memories: list[ClusterMemory]
    rows: Tensor
    """[memories, images]: each image's row in each memory."""

    def loss_input(self, embeddings: Tensor, indices: Tensor) -> LossInput:
        rows, (memory, *proxies) = self.rows[:, indices], self.memories
        if proxies:
            return LossInput(embeddings, rows[0], memory, rows[1], proxies[0])
        return LossInput(embeddings, rows[0], memory, None, None)

    def update(self, embeddings: Tensor, indices: Tensor) -> None:
        for memory, rows in zip(self.memories, self.rows[:, indices], strict=True):
            memory.update(embeddings, rows)

    def state(self) -> dict[str, Tensor]:
        banks = {f"bank{index}": memory.bank for index, memory in enumerate(self.memories)}
        return {"rows": self.rows, **banks}


def starting_state(
    labels: np.ndarray, features: Tensor, cameras: np.ndarray | None
) -> dict[str, Tensor]:
    """For `restore_targets`: each row is the mean of its images. `cameras` add proxies."""
    rows = [labels] if cameras is None else [labels, proxy_labels(labels, cameras)]
    state = {"rows": torch.from_numpy(np.stack(rows))}
    for index, groups in enumerate(rows):
        sums = torch.from_numpy(group_sums(features.numpy(), groups))
        state[f"bank{index}"] = torch.nn.functional.normalize(sums, dim=1, out=sums)
    return state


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
    return Targets(state["rows"][0].numpy(force=True), memories, rows)
