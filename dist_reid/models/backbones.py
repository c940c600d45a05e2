"""timm's ViTs and ResNets, each giving one feature for the whole image and one per stripe."""

from collections.abc import Callable
from typing import Any

import timm
import torch
from timm.layers import Attention
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from dist_reid.errors import UserError
from dist_reid.models.ics import IcsStem
from dist_reid.models.spec import ModelSpec


def build_backbone(spec: ModelSpec, pretrained: bool) -> "ViT | ResNet":
    name = spec.backbone.split(".")[0]
    if not timm.is_model(name):
        raise UserError(f"timm has no model {spec.backbone}. Check model.backbone.")
    if name in timm.list_models(module=["vision_transformer", "deit"]):
        return ViT(spec, pretrained)
    if name in timm.list_models(module="resnet"):
        return ResNet(spec, pretrained)
    raise _unsupported(spec)


class ViT(nn.Module):
    def __init__(self, spec: ModelSpec, pretrained: bool):
        super().__init__()
        self.model = _create(spec, pretrained, img_size=spec.input_size, global_pool="token")
        blocks = self.model.blocks
        if any(type(block) is not Block or type(block.attn) is not Attention for block in blocks):
            raise _unsupported(spec)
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

    def forward(self, images: Tensor, drop_path_scales: Tensor | None) -> Tensor:
        """[b, 1 + stripes, width]. The scales [depth, 2, b] apply to each block's two branches."""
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
        return torch.cat([tokens[:, :1], _stripe_means(patches, self.stripes)], dim=1)


class ResNet(nn.Module):
    """With the last stride at 1 and generalised-mean pooling, as is usual in re-identification."""

    depth = 0  # of blocks with stochastic depth

    def __init__(self, spec: ModelSpec, pretrained: bool):
        super().__init__()
        self.model = _create(spec, pretrained)
        if any(
            hasattr(layer, "filt") or isinstance(layer, nn.AvgPool2d)
            for layer in self.model.layer4.modules()
        ):
            raise _unsupported(spec)  # its stride is not in its convolutions
        for layer in self.model.layer4[0].modules():
            if isinstance(layer, nn.Conv2d):
                layer.stride = (1, 1)
        self.width, self.stripes = self.model.num_features, spec.stripes

    def forward(self, images: Tensor, drop_path_scales: None) -> Tensor:
        cubes = self.model.forward_features(images).float().clamp(min=1e-6) ** 3
        means = cubes.mean(dim=(2, 3))[:, None]
        if self.stripes:
            means = torch.cat([means, _stripe_means(cubes.movedim(1, 3), self.stripes)], dim=1)
        return means ** (1 / 3)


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


def _stripe_means(grid: Tensor, stripes: int) -> Tensor:
    """[b, rows, columns, d] -> [b, stripes, d]. Stripes overlap where they do not divide."""
    height, columns = grid.shape[1:3]
    # A crop's sides are mostly background, so its middle counts most.
    places = (torch.arange(columns, device=grid.device) + 0.5) / columns
    window = torch.sin(torch.pi * places) ** 2
    rows = (grid * (window / window.sum())[:, None]).sum(dim=2)
    spans = [(i * height // stripes, -(-(i + 1) * height // stripes)) for i in range(stripes)]
    return torch.stack([rows[:, top:bottom].mean(dim=1) for top, bottom in spans], dim=1)


def _create(spec: ModelSpec, pretrained: bool, **arguments: Any) -> Any:
    try:
        arguments |= spec.options
        return timm.create_model(spec.backbone, pretrained=pretrained, num_classes=0, **arguments)
    except Exception as error:  # timm and the model hub have no common error type
        remedy = "Check model.backbone and model.options"
        if pretrained:
            remedy += ", and the network; or set model.weights to a file"
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise UserError(f"Cannot load {spec.backbone}: {cause}\n{remedy}.") from error


def _unsupported(spec: ModelSpec) -> UserError:
    return UserError(
        f"{spec.backbone} is not supported. Set model.backbone to one of timm's plain ViTs or "
        "ResNets, such as vit_small_patch16_224.dino or resnet50.a1_in1k."
    )
