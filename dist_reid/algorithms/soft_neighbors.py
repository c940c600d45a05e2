"""Soft labels: an image should be like the images that the labelling found most like it.

Hard labels alone teach a small set's clusters by heart, wrong ones included.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

MAX_IMAGES = 16_384  # Each step meets all of them.
_TARGET_TEMPERATURE, _TEMPERATURE = 0.05, 0.07


class SoftNeighbors(NamedTuple):
    """Fixed for an epoch, with a row for each image."""

    embeddings: Tensor
    """Unit rows, as the loss sees them."""
    clustered: Tensor
    """Unit rows, as the clustering saw them."""
    cameras: Tensor
    camera_penalty: Tensor

    def loss(self, embeddings: Tensor, indices: Tensor) -> Tensor:
        """The cross-entropy between two softmaxes over all other images, outliers included."""
        cosines = self.clustered[indices] @ self.clustered.T
        cosines -= self.camera_penalty * (self.cameras[indices, None] == self.cameras)
        targets = cosines.scatter_(1, indices[:, None], -torch.inf) / _TARGET_TEMPERATURE
        logits = embeddings @ self.embeddings.T / _TEMPERATURE
        # Finite, since its target is 0.
        return F.cross_entropy(logits.scatter(1, indices[:, None], -1e4), targets.softmax(dim=1))
