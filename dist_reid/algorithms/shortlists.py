"""Finds the rows of a large memory that are near an embedding, from their leading components."""

from typing import NamedTuple

import torch
from torch import Tensor

COMPONENTS = 128
LENGTH = 512
_FITTED_ROWS = 8192
_BLOCK = 2**17  # rows at a time, which bounds the scores in memory


class Shortlists(NamedTuple):
    basis: Tensor  # [width, COMPONENTS]
    sketch: Tensor  # [rows, COMPONENTS] in fp16: the memory's rows in that basis

    @classmethod
    def fit(cls, bank: Tensor) -> "Shortlists":
        sample = bank[:: max(1, len(bank) // _FITTED_ROWS)]
        basis = torch.linalg.eigh(sample.T @ sample)[1][:, -COMPONENTS:].contiguous()
        return cls(basis, (bank @ basis).half())

    def follow(self, indices: Tensor, rows: Tensor, writers: Tensor) -> None:
        """Sketch changed rows again. Each index gets the result of its writer in the batch."""
        self.sketch[indices] = (rows @ self.basis).half()[writers]

    @torch.no_grad()
    def find(self, rows: Tensor, own: Tensor, clusters: Tensor) -> Tensor:
        """[b, LENGTH]: about the nearest rows, with those of each one's `own` cluster last."""
        projected, scores, indices = rows @ self.basis, [], []
        for start in range(0, len(self.sketch), _BLOCK):
            part = slice(start, start + _BLOCK)
            estimates = projected @ self.sketch[part].float().T
            estimates.masked_fill_(own[:, None] == clusters[part], -torch.inf)
            best = estimates.topk(min(LENGTH, estimates.shape[1]), dim=1, sorted=False)
            scores.append(best.values)
            indices.append(best.indices + start)
        return torch.cat(indices, dim=1).gather(1, torch.cat(scores, dim=1).topk(LENGTH).indices)
