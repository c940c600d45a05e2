"""timm's plain ViTs, run block by block: for stochastic depth, the shortcut, and speed."""

from collections.abc import Callable
from typing import Any, ClassVar

import torch
from timm.layers import Attention, resample_abs_pos_embed
from timm.models.vision_transformer import Block
from torch import Tensor
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from dist_reid.errors import UserError
from dist_reid.models.backbones.base import (
    Backbone,
    Pretrained,
    Weights,
    create_model,
    stripe_means,
)
from dist_reid.models.backbones.ics import IcsStem
from dist_reid.models.spec import ModelSpec


class ViT(Backbone):
    timm_modules: ClassVar = ["vision_transformer", "deit"]

    @staticmethod
    def suits(model: Any) -> bool:
        plain = all(type(x) is Block and type(x.attn) is Attention for x in model.blocks)
        return plain and model.cls_token is not None

    def __init__(self, spec: ModelSpec, pretrained: Pretrained):
        super().__init__()
        self.model = create_model(spec, pretrained, img_size=spec.input_size, global_pool="token")
        blocks = self.model.blocks
        self.width, self.depth, self.stripes = self.model.embed_dim, len(blocks), spec.stripes
        # Early tokens still hold the colours, which pretraining teaches later ones to ignore.
        self.shortcut_after = max(self.depth // 3, 1) if spec.shortcut else None
        if spec.stem == "ics":
            self.model.patch_embed = IcsStem(spec.input_size, self.width)
        self.grid = self.model.patch_embed.grid_size
        if min(self.grid) < 1:
            raise UserError(f"model.input_size is smaller than a patch of {spec.backbone}.")
        self.training_block: Callable[..., Tensor] = _run_block

    def compile_blocks(self) -> None:
        # One block's code serves them all, which compiles in a fraction of the whole model's time.
        self.training_block = torch.compile(_run_block, dynamic=False)

    def freeze(self, share: float) -> None:
        """Keep the weights of this share of the blocks and all before them: no backward pass."""
        model = self.model
        if count := int(share * self.depth):
            model.requires_grad_(False)
            for module in *model.blocks[count:], model.norm:
                module.requires_grad_(True)

    def forward(self, images: Tensor, drop_path_scales: Tensor | None) -> Tensor:
        model = self.model
        tokens = model.norm_pre(model._pos_embed(model.patch_embed(images)))
        run = self.training_block if self.training else _run_block
        for index, block in enumerate(model.blocks):
            class_only = index == self.depth - 1 and not self.stripes
            arguments = (
                block,
                tokens,
                None if drop_path_scales is None else drop_path_scales[index],
                class_only,
            )
            if model.grad_checkpointing and self.training:
                tokens = checkpoint(run, *arguments, use_reentrant=False)
            else:
                tokens = run(*arguments)
            if index + 1 == self.shortcut_after:
                early = tokens
        tokens = model.norm(tokens).float()
        if self.shortcut_after:
            tokens = tokens + model.norm(early[:, : tokens.shape[1]])
        if not self.stripes:
            return tokens
        patches = tokens[:, model.num_prefix_tokens :].unflatten(1, self.grid)
        return torch.cat([tokens[:, :1], stripe_means(patches, self.stripes)], dim=1)

    def resized(self, weights: Weights, trained: ModelSpec) -> Weights:
        """Interpolate the position grid."""
        stored, model = weights.get("pos_embed", torch.empty(0)), self.model
        grid = [
            side // patch
            for side, patch in zip(trained.input_size, model.patch_embed.patch_size, strict=True)
        ]
        extra = 0 if model.no_embed_class else model.num_prefix_tokens
        if stored.shape[1:-1] != (grid[0] * grid[1] + extra,):
            return weights  # It is reported with the other keys that do not fit.
        return weights | {"pos_embed": resample_abs_pos_embed(stored, list(self.grid), grid, extra)}


def _run_block(
    block: Any, tokens: Tensor, drop_path_scales: Tensor | None, class_only: bool
) -> Tensor:
    """timm's block, with the caller's stochastic depth, and if asked for the class token alone."""
    wanted = 1 if class_only else tokens.shape[1]
    attended = _attend(block.attn, block.norm1(tokens), wanted)
    tokens = tokens[:, :wanted] + _scaled(block.ls1(attended), drop_path_scales, 0)
    return tokens + _scaled(block.ls2(block.mlp(block.norm2(tokens))), drop_path_scales, 1)


def _scaled(branch: Tensor, drop_path_scales: Tensor | None, which: int) -> Tensor:
    return branch if drop_path_scales is None else branch * drop_path_scales[which, :, None, None]


def _attend(attention: Any, tokens: Tensor, wanted: int) -> Tensor:
    """timm's attention, for the first `wanted` tokens."""
    qkv = attention.qkv(tokens).unflatten(2, (3, attention.num_heads, -1))
    query, key, value = qkv.permute(2, 0, 3, 1, 4)  # each [b, heads, tokens, head width]
    query, key = attention.q_norm(query[:, :, :wanted]), attention.k_norm(key)
    if tokens.is_cpu and query.dtype == torch.bfloat16:
        # The fused kernel misses oneDNN's bf16 products, and takes several times as long.
        mixed = ((query * attention.scale) @ key.mT).softmax(dim=3) @ value
    else:
        mixed = F.scaled_dot_product_attention(query, key, value)
    return attention.proj(attention.norm(mixed.transpose(1, 2).flatten(2)))
