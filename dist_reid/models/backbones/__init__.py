"""Any timm model as a backbone. Plain ViTs and ResNets have classes of their own."""

import timm
import torch

from dist_reid.errors import UserError
from dist_reid.models.backbones.base import Backbone, Pretrained, create_model
from dist_reid.models.backbones.generic import Generic
from dist_reid.models.backbones.resnet import ResNet
from dist_reid.models.backbones.vit import ViT
from dist_reid.models.spec import ModelSpec


def build_backbone(spec: ModelSpec, pretrained: Pretrained = None) -> Backbone:
    name = spec.backbone.split(".")[0]
    if ":" in spec.backbone or not timm.is_model(name):  # A model file never leads to a hub.
        raise UserError(
            f"timm has no model {spec.backbone}. Check model.backbone, or if your own module"
            " registers it, add plugins=FILE.py."
        )
    for family in ViT, ResNet:
        if name in timm.list_models(module=family.timm_modules):
            with torch.device("meta"):
                if family.suits(create_model(spec, None)):
                    break
    else:
        return Generic(spec, pretrained)
    return family(spec, pretrained)
