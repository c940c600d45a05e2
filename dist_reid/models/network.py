"""Pixels in, unit embeddings out."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dist_reid.algorithms.whitening import Whitening
from dist_reid.models.backbones import build_backbone
from dist_reid.models.backbones.base import Pretrained
from dist_reid.models.spec import ModelSpec

GraphedBackbone = Callable[[Tensor, Tensor | None], Tensor]


class Network(nn.Module):
    gain: Tensor
    offset: Tensor
    centre: Tensor
    whitening: Tensor

    def __init__(self, spec: ModelSpec, pretrained: Pretrained = None):
        super().__init__()
        self.spec = spec
        self.backbone = build_backbone(spec, pretrained)
        self.graphed_backbone: GraphedBackbone | None = None
        parts = 1 + spec.stripes
        self.full_width = self.backbone.width * parts
        self.neck = nn.BatchNorm1d(self.full_width)
        self.neck.bias.requires_grad_(False)
        # [3, 1, width], laid out as a row of pixels is, so that a CPU can vectorise along it.
        by_column = torch.tensor([spec.mean, spec.std])[:, None].repeat(1, spec.input_size[1], 1)
        mean, std = by_column.mT[:, :, None]
        self.register_buffer("gain", 1 / (255 * std), persistent=False)
        self.register_buffer("offset", -mean / std, persistent=False)
        self._whitens, self._may_mirror = spec.whiten, True
        if spec.whiten:
            wide = self.full_width
            matrices = torch.eye(self.backbone.width).repeat(parts, 1, 1)
            self.register_buffer("centre", torch.zeros(wide))
            self.register_buffer(
                "whitening", torch.eye(wide, spec.width)[None] if spec.width else matrices
            )

    @property
    def width(self) -> int:
        """The length of an embedding."""
        return (self._whitens and self.spec.width) or self.full_width

    def set_whitening(self, whitening: Whitening) -> None:
        self.centre, self.whitening = (x.to(self.centre.device, copy=True) for x in whitening)
        narrow = whitening.width < self.full_width
        self.spec = self.spec.model_copy(update={"width": whitening.width if narrow else None})

    def forward(self, pixels: Tensor, drop_path_scales: Tensor | None = None) -> Tensor:
        """[b, 3, height, width] from 0 to 255 -> fp32 [b, width]. Training sees no whitening."""
        backbone = (
            self.graphed_backbone if self.training and self.graphed_backbone else self.backbone
        )
        images = self.normalize(pixels)
        features = backbone(images, drop_path_scales)
        if self.spec.mirror and self._may_mirror and not self.training:
            features = (features + backbone(self._mirrored(images), drop_path_scales)) / 2
        embeddings = F.normalize(self.neck(features.flatten(1)), dim=1)
        if self.training or not self._whitens:
            return embeddings
        with torch.autocast(embeddings.device.type, enabled=False):
            return Whitening(self.centre, self.whitening)(embeddings)

    def normalize(self, pixels: Tensor) -> Tensor:
        return torch.addcmul(self.offset, pixels, self.gain)

    def _mirrored(self, images: Tensor) -> Tensor:
        """The shift makes a ViT's patches cut the image elsewhere, so that two views err apart."""
        if not self.spec.mirror_shift:
            return images.flip(3)
        up, right = self.spec.mirror_shift
        height, width = self.spec.input_size
        rows = torch.arange(height, device=images.device) + up
        columns = torch.arange(width - 1, -1, -1, device=images.device) + right
        moved = images.index_select(2, rows.clamp(0, height - 1))
        return moved.index_select(3, columns.clamp(0, width - 1))

    @contextmanager
    def unwhitened(self, *, mirror: bool = True) -> Iterator["Network"]:
        self._whitens, self._may_mirror = False, mirror
        try:
            yield self
        finally:
            self._whitens, self._may_mirror = self.spec.whiten, True
