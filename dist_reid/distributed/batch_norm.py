"""BatchNorm over fixed groups of the global batch, so that the rank count cannot change it."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dist_reid.distributed.world import World
from dist_reid.errors import UserError


def group_batch_norms(model: nn.Module, world: World, group_size: int, batch_size: int) -> None:
    """Replace the model's BatchNorms in place. Its state dict keeps its keys."""
    for name, child in model.named_children():
        if isinstance(child, nn.BatchNorm1d | nn.BatchNorm2d):
            setattr(model, name, GroupedBatchNorm(child, world, group_size, batch_size))
        else:
            group_batch_norms(child, world, group_size, batch_size)


class GroupedBatchNorm(nn.Module):
    running_mean: Tensor
    running_var: Tensor

    def __init__(
        self, norm: nn.BatchNorm1d | nn.BatchNorm2d, world: World, group_size: int, batch_size: int
    ):
        super().__init__()
        self.weight, self.bias = norm.weight, norm.bias
        self.eps, self.momentum = norm.eps, norm.momentum or 0.1
        self.world, self.group_size, self.batch_size = world, group_size, batch_size
        # timm's BatchNormAct2d has its activation inside.
        self.act = getattr(norm, "act", nn.Identity())
        for name, buffer in norm.named_buffers(recurse=False):
            self.register_buffer(name, buffer)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.act(self._normalized(inputs))

    def _normalized(self, inputs: Tensor) -> Tensor:
        if not self.training:
            statistics = self.running_mean, self.running_var
            return F.batch_norm(inputs, *statistics, self.weight, self.bias, eps=self.eps)
        if len(inputs) != len(self.world.shard(self.batch_size)):
            raise UserError(
                "This backbone has a BatchNorm over tokens or windows, not over images, so it"
                " cannot be trained here. Choose another model.backbone."
            )
        if self.batch_size % (self.group_size * self.world.size):
            return self._across_ranks(inputs)
        return self._within_rank(inputs)

    def _within_rank(self, inputs: Tensor) -> Tensor:
        """This rank has whole groups, so torch's fused kernel serves."""
        outputs, found = [], []
        for group in inputs.split(self.group_size) if len(inputs) > self.group_size else [inputs]:
            # With a momentum of 1, these become the group's own statistics.
            mean, variance = torch.zeros_like(self.running_mean), torch.ones_like(self.running_var)
            affine = self.weight, self.bias
            outputs.append(F.batch_norm(group, mean, variance, *affine, True, 1.0, self.eps))
            found.append(torch.stack([mean, variance]))
        self._track(
            *self.world.gather_batch(torch.stack(found), self.batch_size // self.group_size).unbind(
                dim=1
            )
        )
        return torch.cat(outputs) if len(outputs) > 1 else outputs[0]

    def _across_ranks(self, inputs: Tensor) -> Tensor:
        count, channels = inputs.shape[:2]
        values = inputs.float().reshape(count, channels, -1)
        per_image = torch.stack(torch.var_mean(values, dim=2, correction=0), dim=1)
        grouped = self.world.gather_batch(per_image, self.batch_size).view(
            -1, self.group_size, 2, channels
        )
        within, means = grouped.unbind(dim=2)  # [groups, group_size, channels]
        between, mean = torch.var_mean(means, dim=1, correction=0)
        variance = within.mean(dim=1) + between
        samples = self.group_size * values.shape[2]
        self._track(mean, variance * samples / (samples - 1))

        scale = self.weight * (variance + self.eps).rsqrt()
        affine = torch.stack([scale, self.bias - mean * scale], dim=1)  # [groups, 2, channels]
        every_image = affine[:, None].expand(-1, self.group_size, -1, -1).flatten(0, 1)
        scale, shift = self.world.slice_of(every_image).unsqueeze(3).unbind(1)
        return torch.addcmul(shift, values, scale).view(inputs.shape).to(inputs.dtype)

    @torch.no_grad()
    def _track(self, mean: Tensor, variance: Tensor) -> None:
        """Each is [groups, channels], for the whole batch. The variance is the unbiased one."""
        # The autograd engine runs a forward pass only to recompute checkpointed activations.
        if torch._C._current_graph_task_id() == -1:
            self.running_mean.lerp_(mean.mean(dim=0), self.momentum)
            self.running_var.lerp_(variance.mean(dim=0), self.momentum)
