"""A backbone's training passes as two CUDA graphs: launching its kernels would outlast them."""

from typing import Any

import torch
from torch import Tensor, nn

from dist_reid.models.network import GraphedBackbone


def graph_backbone(
    backbone: nn.Module, images: Tensor, drop_path_scales: Tensor | None, dtype: torch.dtype
) -> GraphedBackbone:
    """A stand-in for `backbone` on inputs like these, for as long as its weights do not move."""
    weights = dict(backbone.named_parameters())
    # The same memory under other names, which DeepSpeed's hooks and streams know nothing of.
    twins = [nn.Parameter(weight.detach(), weight.requires_grad) for weight in weights.values()]

    def run(inputs: list[Tensor], *values: Tensor) -> Tensor:
        arguments = (inputs[0], None if drop_path_scales is None else inputs[1])
        with torch.autocast("cuda", dtype, dtype != torch.float32, cache_enabled=False):
            named = dict(zip(weights, values, strict=True))
            return torch.func.functional_call(backbone, named, arguments)

    def listed(*inputs: Tensor | None) -> list[Tensor]:
        return [tensor for tensor in inputs if tensor is not None]

    samples: Any = (listed(images, drop_path_scales), *twins)
    replay: Any = torch.cuda.make_graphed_callables(run, samples, allow_unused_input=True)
    return lambda *inputs: replay(listed(*inputs), *weights.values())
