"""The cluster memory (Dai et al., ACCV 2022): one unit row per cluster, as a classifier.

A large memory is kept in fp16, and an image meets only a shortlist of its rows and a sample.
"""

from typing import Any, Literal, get_args

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional as F

from dist_reid.algorithms.arrays import Array, check_number, like, unit_rows
from dist_reid.algorithms.shortlists import Shortlists
from dist_reid.errors import UserError

Rule = Literal["hard", "mean", "sequential"]
State = dict[str, Tensor]
MAX_EXACT_ROWS = 50_000
_HARDEST_PROXIES = 50
_SAMPLED_ROWS = 8192
_MAX_OWN_PROXIES = 512
_SAMPLED_FOR_PARTS, _PART_TEMPERATURE, _SMOOTHING = 2048, 0.07, 0.1


def memory_state(bank: Tensor) -> State:
    """What a memory of these unit rows starts from."""
    if len(bank) <= MAX_EXACT_ROWS:
        return {"bank": bank}
    return {"bank": bank.half(), **Shortlists.fit(bank)._asdict()}


class ClusterMemory:
    """Call `loss`, then its backward pass, then `update`. Only `sequential` waits for a GPU."""

    def __init__(
        self,
        bank: Tensor | np.ndarray | State,
        *,
        temperature: float = 0.05,
        momentum: float = 0.2,
        rule: Rule = "hard",
    ):
        if rule not in get_args(Rule):
            raise UserError(f"rule must be one of {', '.join(get_args(Rule))}, not {rule!r}.")
        if not 0 <= momentum <= 1:
            raise UserError(f"momentum must be from 0 to 1, not {momentum!r}.")
        # A state is taken as it is: scaling its rows again would round them.
        state = bank if isinstance(bank, dict) else memory_state(unit_rows(bank, "bank"))
        self.bank, self.shortlists = state["bank"], None
        if "sketch" in state:
            self.shortlists = Shortlists(state["basis"], state["sketch"])
        self.temperature = check_number(temperature, "temperature")
        self.momentum, self.rule = momentum, rule

    @classmethod
    def from_features(cls, features: Array, labels: Any, **settings: Any) -> "ClusterMemory":
        """Start each row at its cluster's mean. Labels count from 0; -1 is left out."""
        rows = unit_rows(features, "features")
        sums = group_sums(rows.numpy(force=True), torch.as_tensor(labels).numpy(force=True))
        return cls(like(sums, rows), **settings)

    def state(self) -> State:
        """Given in place of a bank, it makes a memory that goes on as this one would."""
        return {"bank": self.bank} | (self.shortlists._asdict() if self.shortlists else {})

    def loss(self, embeddings: Array, labels: Any) -> Tensor:
        """The mean cross-entropy of the embeddings' cosines to all rows."""
        rows, labels = self._batch(embeddings, labels)
        if not self.shortlists:
            return F.cross_entropy(rows @ self.bank.T / self.temperature, labels)
        everyone = torch.arange(len(self.bank), device=labels.device)
        listed = torch.cat([labels[:, None], self.shortlists.find(rows, labels, everyone)], dim=1)
        logits = torch.cat([self._logits(rows, listed), self._of_the_rest(rows, listed)], dim=1)
        return F.cross_entropy(logits, torch.zeros_like(labels))

    def part_loss(self, embeddings: Array, labels: Any, parts: int) -> Tensor:
        """The same for each part of the embeddings alone, against its own row and a sample.

        One part often cannot tell a cluster from the next, so the labels are smoothed.
        """
        rows, labels = self._batch(embeddings, labels)
        step = -(-len(self.bank) // _SAMPLED_FOR_PARTS)
        rows, own, others = (
            F.normalize(x.float().unflatten(1, (parts, -1)), dim=2).transpose(0, 1)
            for x in (rows, self.bank[labels], self.bank[::step])
        )  # each [parts, rows, width / parts]
        is_own = labels[:, None] == torch.arange(0, len(self.bank), step, device=labels.device)
        cosines = torch.cat([(rows * own).sum(dim=2, keepdim=True), rows @ others.mT], dim=2)
        logits = cosines / _PART_TEMPERATURE
        total = logits.masked_fill(F.pad(is_own, (1, 0)), -torch.inf).logsumexp(dim=2)
        return (total - logits[:, :, 0].lerp(logits[:, :, 1:].mean(dim=2), _SMOOTHING)).mean()

    @torch.no_grad()
    def update(self, embeddings: Array, labels: Any) -> None:
        """Move the rows of the batch's clusters. A batch that is not finite moves none."""
        rows, labels = self._batch(embeddings, labels)
        same = labels[:, None] == labels  # [b, b]
        old = self.bank[labels].float()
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
        firsts = same.max(dim=1).indices
        new = torch.where(rows.isfinite().all(), new[firsts], old)
        self.bank[labels] = new.to(self.bank.dtype)
        if self.shortlists:
            self.shortlists.follow(labels, new, firsts)

    def _logits(self, rows: Tensor, indices: Tensor) -> Tensor:
        """[b, m]: each embedding against its own m rows of the bank."""
        chosen = F.embedding(indices, self.bank).float()
        return (rows[:, None] @ chosen.mT)[:, 0] / self.temperature

    def _of_the_rest(self, rows: Tensor, listed: Tensor) -> Tensor:
        """The logits of an even sample of the rows not listed, raised to stand for all of those."""
        step = max(1, len(self.bank) // _SAMPLED_ROWS)
        logits = rows @ self.bank[::step].float().T / self.temperature
        spare = logits.shape[1]  # a column for the listed rows that are not in the sample
        places = torch.where(listed % step == 0, listed // step, spare)
        taken = places.new_zeros((len(rows), spare + 1), dtype=torch.bool)
        taken = taken.scatter_(1, places, True)[:, :spare]
        weights = (len(self.bank) - listed.shape[1]) / (~taken).sum(dim=1, keepdim=True)
        return (logits + weights.log()).masked_fill(taken, -torch.inf)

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

    def __init__(self, bank: Tensor | State, clusters: Tensor, **settings: Any):
        super().__init__(bank, **settings)
        self.clusters = clusters
        if self.shortlists:
            self._sorted, self._order = clusters.sort(stable=True)
            self._most_own = min(int(clusters.bincount().max()), _MAX_OWN_PROXIES)

    def loss(self, embeddings: Array, labels: Any) -> Tensor:
        """All rows of an image's cluster are positives, against the hardest of the others."""
        rows, labels = self._batch(embeddings, labels)
        clusters = self.clusters[labels]
        if self.shortlists:
            members, present = self._members(clusters)
            listed = self.shortlists.find(rows, clusters, self.clusters)
            logits = self._logits(rows, torch.cat([members, listed], dim=1))
            own = F.pad(present, (0, listed.shape[1]))
            others = F.pad(self.clusters[listed] != clusters[:, None], (members.shape[1], 0))
        else:
            logits = rows @ self.bank.T / self.temperature
            own = clusters[:, None] == self.clusters  # [b, proxies]
            others = ~own
        count = min(_HARDEST_PROXIES, len(self.bank))
        hardest = logits.masked_fill(~others, -torch.inf).topk(count, dim=1).values
        rivals = torch.cat([logits.masked_fill(~own, -torch.inf), hardest], dim=1)
        return (rivals.logsumexp(dim=1) - (logits * own).sum(dim=1) / own.sum(dim=1)).mean()

    def _members(self, clusters: Tensor) -> tuple[Tensor, Tensor]:
        """Each cluster's rows, or an even sample of too many; and which places are not padding."""
        starts = torch.searchsorted(self._sorted, clusters)[:, None]
        sizes = torch.searchsorted(self._sorted, clusters, right=True)[:, None] - starts
        places = torch.arange(self._most_own, device=clusters.device)
        spread = places * sizes.clamp(min=self._most_own) // self._most_own
        return self._order[starts + spread % sizes], places < sizes


def group_sums[Rows: (np.ndarray, csr_array)](rows: Rows, groups: np.ndarray) -> Rows:
    """[groups, width]: the sum of each group's rows, without those of group -1."""
    members = np.flatnonzero(groups >= 0)
    ones = np.ones(len(members), rows.dtype)
    return csr_array((ones, (groups[members], members)), (groups.max() + 1, len(groups))) @ rows
