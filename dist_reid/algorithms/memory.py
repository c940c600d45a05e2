"""The cluster memory (Dai et al., ACCV 2022): one unit row per cluster, as a classifier."""

from typing import Any, Literal, TypeVar, get_args

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional as F

from dist_reid.algorithms.arrays import Array, check_number, like, unit_rows
from dist_reid.errors import UserError

Rule = Literal["hard", "mean", "sequential"]
Rows = TypeVar("Rows", np.ndarray, csr_array)
_HARDEST_PROXIES = 50


class ClusterMemory:
    """Call `loss`, then its backward pass, then `update`. Only `sequential` waits for a GPU."""

    def __init__(
        self,
        bank: Tensor | np.ndarray,
        *,
        temperature: float = 0.05,
        momentum: float = 0.2,
        rule: Rule = "hard",
    ):
        if rule not in get_args(Rule):
            raise UserError(f"rule must be one of {', '.join(get_args(Rule))}, not {rule!r}.")
        if not 0 <= momentum <= 1:
            raise UserError(f"momentum must be from 0 to 1, not {momentum!r}.")
        self.bank = unit_rows(bank, "bank")
        self.temperature = check_number(temperature, "temperature")
        self.momentum, self.rule = momentum, rule

    @classmethod
    def from_features(cls, features: Array, labels: Any, **settings: Any) -> "ClusterMemory":
        """Start each row at its cluster's mean. Labels count from 0; -1 is left out."""
        rows = unit_rows(features, "features")
        sums = group_sums(rows.numpy(force=True), torch.as_tensor(labels).numpy(force=True))
        return cls(like(sums, rows), **settings)

    def loss(self, embeddings: Array, labels: Any) -> Tensor:
        """The mean cross-entropy of the embeddings' cosines to all rows."""
        rows, labels = self._batch(embeddings, labels)
        return F.cross_entropy(rows @ self.bank.T / self.temperature, labels)

    @torch.no_grad()
    def update(self, embeddings: Array, labels: Any) -> None:
        """Move the rows of the batch's clusters. A batch that is not finite moves none."""
        rows, labels = self._batch(embeddings, labels)
        same = labels[:, None] == labels  # [b, b]
        old = self.bank[labels]
        if self.rule == "hard":
            hardest = torch.where(same, (rows * old).sum(dim=1), torch.inf).argmin(dim=1)
            new = self._moved(old, rows[hardest])
        elif self.rule == "mean":
            new = self._moved(old, same.float() @ rows / same.sum(dim=1, keepdim=True))
        else:
            new, turns = old, same.tril(-1).sum(dim=1)
            for turn in range(int(turns.max()) + 1):
                present, member = (same & (turns == turn)).max(dim=1)
                new = torch.where(present[:, None], self._moved(new, rows[member]), new)
        # A cluster's images all write its first one's result, so their order cannot matter.
        new = new[same.max(dim=1).indices]
        self.bank[labels] = torch.where(rows.isfinite().all(), new, old)

    def _moved(self, old: Tensor, towards: Tensor) -> Tensor:
        return F.normalize(towards.lerp(old, self.momentum), dim=1)

    def _batch(self, embeddings: Array, labels: Any) -> tuple[Tensor, Tensor]:
        device = self.bank.device
        rows = F.normalize(torch.as_tensor(embeddings, dtype=torch.float32, device=device), dim=1)
        labels = torch.as_tensor(labels, dtype=torch.int64, device=device)
        # On a GPU the check would stall it, and torch's own assertion catches the same labels.
        if device.type == "cpu" and not 0 <= labels.min() <= labels.max() < len(self.bank):
            raise UserError(f"Labels must be from 0 to {len(self.bank) - 1}: leave outliers out.")
        return rows, labels


class CameraProxies(ClusterMemory):
    """One row per cluster and camera (Wang et al., TIP 2022). Labels number these rows."""

    def __init__(self, bank: Tensor, clusters: Tensor, **settings: Any):
        super().__init__(bank, **settings)
        self.clusters = clusters

    def loss(self, embeddings: Array, labels: Any) -> Tensor:
        """All rows of an image's cluster are positives, against the hardest of the others."""
        rows, labels = self._batch(embeddings, labels)
        logits = rows @ self.bank.T / self.temperature
        own = self.clusters[labels, None] == self.clusters  # [b, proxies]
        count = min(_HARDEST_PROXIES, len(self.bank))
        hardest = logits.masked_fill(own, -torch.inf).topk(count, dim=1).values
        rivals = torch.cat([logits.masked_fill(~own, -torch.inf), hardest], dim=1)
        return (rivals.logsumexp(dim=1) - (logits * own).sum(dim=1) / own.sum(dim=1)).mean()


def group_sums(rows: Rows, groups: np.ndarray) -> Rows:
    """[groups, width]: the sum of each group's rows, without those of group -1."""
    members = np.flatnonzero(groups >= 0)
    ones = np.ones(len(members), rows.dtype)
    return csr_array((ones, (groups[members], members)), (groups.max() + 1, len(groups))) @ rows
