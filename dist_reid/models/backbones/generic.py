"""Every other timm model, through its `forward_features` and its own pooling head."""

import inspect
from typing import Any

import timm
import torch
from torch import Tensor, nn

from dist_reid.errors import UserError
from dist_reid.models.backbones.base import (
    Backbone,
    Pretrained,
    Weights,
    cannot_load,
    create_model,
    stripe_means,
)
from dist_reid.models.spec import ModelSpec

_BRANCHES = {"drop_path": 0, "drop_path1": 0, "drop_path2": 1}  # as timm's blocks name them


class Generic(Backbone):
    def __init__(self, spec: ModelSpec, pretrained: Pretrained):
        super().__init__()
        self.spec = spec
        self.model = create_model(spec, pretrained, **_size_argument(spec))
        # Their random numbers would differ with the number of ranks.
        for layer in self.model.modules():
            if isinstance(layer, nn.Dropout):
                layer.p = 0
        blocks = [x for x in self.model.modules() if _BRANCHES.keys() & dict(x.named_children())]
        self.depth, self._drop_paths = len(blocks), []
        for index, block in enumerate(blocks):
            for name in _BRANCHES.keys() & dict(block.named_children()):
                self._drop_paths.append(_GivenDropPath(index, _BRANCHES[name]))
                setattr(block, name, self._drop_paths[-1])
        try:
            with torch.no_grad():
                self.width = self.eval()(torch.zeros(1, 3, *spec.input_size), None).shape[2]
        except UserError:
            raise
        except Exception as error:  # whatever this model raises at a size that it cannot take
            raise cannot_load(spec.backbone, error) from error
        self.train()

    def forward(self, images: Tensor, drop_path_scales: Tensor | None) -> Tensor:
        for drop_path in self._drop_paths:  # They stay, for activation checkpointing's second pass.
            drop_path.scales = drop_path_scales
        features = self.model.forward_features(images)
        # A stripe goes through the head as a map that is the stripe's mean everywhere.
        parts = [features, *self._stripes(features)] if self.spec.stripes else [features]
        pooled = [self.model.forward_head(part, pre_logits=True) for part in parts]
        return torch.stack(pooled, dim=1).float()

    def _stripes(self, features: Tensor) -> list[Tensor]:
        model, patches = self.model, getattr(self.model, "patch_embed", None)
        channels = 1 if features.ndim == 4 and getattr(model, "output_fmt", "") != "NHWC" else -1
        grid = features.movedim(channels, -1)
        if grid.ndim == 3:  # [b, tokens, d]
            rows, columns = getattr(patches, "grid_size", None) or (0, 0)
            grid = grid[:, getattr(model, "num_prefix_tokens", 0) :]
            if rows * columns != grid.shape[1]:
                raise UserError(
                    f"{self.spec.backbone} does not say where its tokens lie, so it cannot have"
                    " stripes. Set model.stripes=0."
                )
            grid = grid.unflatten(1, (rows, columns))
        means = stripe_means(grid, self.spec.stripes).to(features.dtype).unbind(1)
        spread = (mean.unflatten(1, (*[1] * (features.ndim - 2), -1)) for mean in means)
        return [mean.movedim(-1, channels).expand_as(features) for mean in spread]

    def resized(self, weights: Weights, trained: ModelSpec) -> Weights:
        if not (_size_argument(trained) and hasattr(self.model, "set_input_size")):
            return weights
        model = create_model(trained, None, **_size_argument(trained))
        shapes = [{key: x.shape for key, x in one.items()} for one in (weights, model.state_dict())]
        if shapes[0] != shapes[1]:
            return weights  # They are reported as not fitting.
        model.load_state_dict(weights)
        arguments = {"img_size": self.spec.input_size, "window_size": _window_of(self.model)}
        accepted = inspect.signature(model.set_input_size).parameters
        model.set_input_size(
            **{name: value for name, value in arguments.items() if name in accepted}
        )
        return model.state_dict()


class _GivenDropPath(nn.Module):
    """Stochastic depth by the batch's own scales, which every rank draws alike."""

    def __init__(self, block: int, branch: int):
        super().__init__()
        self.index = block, branch
        self.scales: Tensor | None = None

    def forward(self, branch: Tensor) -> Tensor:
        if self.scales is None:
            return branch
        scales = self.scales[self.index]  # Windowed blocks have several rows for each image.
        scales = scales.repeat_interleave(len(branch) // len(scales)).to(branch.dtype)
        return branch * scales.view(-1, *[1] * (branch.ndim - 1))


def _size_argument(spec: ModelSpec) -> dict[str, Any]:
    """Transformers are built for one input size. Convolutional networks refuse the argument."""
    described = timm.get_pretrained_cfg(spec.backbone.split(".")[0])
    return {"img_size": spec.input_size} if described and described.fixed_input_size else {}


def _window_of(model: Any) -> tuple[int, int] | None:
    """A Swin's first window, which `set_input_size` would otherwise derive from the size."""
    return next((x.window_size for x in model.modules() if hasattr(x, "window_size")), None)
