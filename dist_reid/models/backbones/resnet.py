"""timm's ResNets, with the last stride at 1 and generalised-mean (GeM) pooling."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from dist_reid.models.backbones.base import Backbone, Pretrained, create_model, stripe_means
from dist_reid.models.spec import ModelSpec


class ResNet(Backbone):
    timm_modules: ClassVar = ["resnet"]

    @staticmethod
    def suits(model: Any) -> bool:
        """Whether its last stride is in its convolutions, and not in a pooling layer."""
        layers = model.layer4.modules()
        return not any(hasattr(x, "filt") or isinstance(x, nn.AvgPool2d) for x in layers)

    def __init__(self, spec: ModelSpec, pretrained: Pretrained):
        super().__init__()
        self.model = create_model(spec, pretrained)
        for layer in self.model.layer4[0].modules():
            if isinstance(layer, nn.Conv2d):
                layer.stride = (1, 1)
        self.width, self.stripes = self.model.num_features, spec.stripes

    def forward(self, images: Tensor, drop_path_scales: Tensor | None) -> Tensor:
        cubes = self.model.forward_features(images).float().clamp(min=1e-6) ** 3
        means = cubes.mean(dim=(2, 3))[:, None]
        if self.stripes:
            means = torch.cat([means, stripe_means(cubes.movedim(1, 3), self.stripes)], dim=1)
        return means ** (1 / 3)
