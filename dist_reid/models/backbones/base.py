"""What the network asks of a backbone."""

from abc import ABC, abstractmethod
from typing import Any

import timm
import torch
from torch import Tensor, nn

from dist_reid.errors import UserError
from dist_reid.models.spec import ModelSpec

Weights = dict[str, Tensor]
Pretrained = dict[str, Any] | None
"""timm's description of the weights to download, or None for random ones."""


class Backbone(nn.Module, ABC):
    """A timm model that gives one feature for the whole image, and one for each stripe."""

    model: Any
    width: int
    """Of each of those features."""
    depth = 0
    """How many blocks take stochastic depth."""

    @abstractmethod
    def forward(self, images: Tensor, drop_path_scales: Tensor | None) -> Tensor:
        """[b, 1 + stripes, width]. The scales [depth, 2, b] apply to each block's two branches."""

    def resized(self, weights: Weights, trained: ModelSpec) -> Weights:
        """`model`'s weights, trained at another input size, for this one."""
        return weights


def create_model(spec: ModelSpec, pretrained: Pretrained, **arguments: Any) -> Any:
    # Named here, so that the options in a stranger's model file cannot make timm open files.
    fixed: Any = dict.fromkeys(("checkpoint_path", "pretrained_cfg_overlay", "cache_dir"))
    fixed |= {"pretrained": pretrained is not None, "pretrained_cfg": pretrained}
    options: Any = arguments | spec.options | {"num_classes": 0}
    try:
        return timm.create_model(spec.backbone, **fixed, **options)
    except Exception as error:  # timm and the model hub have no common error type
        raise cannot_load(spec.backbone, error, downloading=pretrained is not None) from error


def cannot_load(name: str, error: Exception, *, downloading: bool = False) -> UserError:
    remedy = "Check model.backbone, model.options and model.input_size"
    if downloading:
        remedy += ", and the network; or set model.weights to a file"
    cause = str(error).strip().partition("\n")[0] or type(error).__name__
    return UserError(f"Cannot load {name}: {cause}\n{remedy}.")


def stripe_means(grid: Tensor, stripes: int) -> Tensor:
    """[b, rows, columns, d] -> [b, stripes, d]. Stripes overlap where they do not divide."""
    height, columns = grid.shape[1:3]
    # A crop's sides are mostly background, so its middle counts most.
    places = (torch.arange(columns, device=grid.device) + 0.5) / columns
    window = torch.sin(torch.pi * places) ** 2
    rows = (grid * (window / window.sum())[:, None]).sum(dim=2)
    spans = [(i * height // stripes, -(-(i + 1) * height // stripes)) for i in range(stripes)]
    return torch.stack([rows[:, top:bottom].mean(dim=1) for top, bottom in spans], dim=1)
