"""Pixels in, unit embeddings out."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dist_reid.models.backbones import build_backbone
from dist_reid.models.spec import ModelSpec


class Network(nn.Module):
    gain: Tensor
    offset: Tensor

    def __init__(self, spec: ModelSpec, *, pretrained: bool = False):
        super().__init__()
        self.spec = spec
        self.backbone = build_backbone(spec, pretrained)
        self.width = self.backbone.width * (1 + spec.stripes)
        self.neck = nn.BatchNorm1d(self.width)
        self.neck.bias.requires_grad_(False)
        mean, std = torch.tensor([spec.mean, spec.std]).view(2, 3, 1, 1)
        self.register_buffer("gain", 1 / (255 * std), persistent=False)
        self.register_buffer("offset", -mean / std, persistent=False)

    def forward(self, pixels: Tensor, keep: Tensor | None = None) -> Tensor:
        """[b, 3, height, width] from 0 to 255 -> fp32 [b, width]."""
        features = self.backbone(torch.addcmul(self.offset, pixels, self.gain), keep)
        return F.normalize(self.neck(features.flatten(1)), dim=1)
