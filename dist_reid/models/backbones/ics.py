"""The convolution stem of TransReID-SSL (Luo et al., 2021), named as its checkpoints name it."""

import torch
from torch import Tensor, nn

PATCH = 16
_CHANNELS = 64


class SplitNorm(nn.Module):
    """InstanceNorm on the first half of the channels, and BatchNorm on the second."""

    def __init__(self) -> None:
        super().__init__()
        self.IN = nn.InstanceNorm2d(_CHANNELS // 2, affine=True)
        self.BN = nn.BatchNorm2d(_CHANNELS // 2)

    def forward(self, maps: Tensor) -> Tensor:
        first, second = maps.chunk(2, dim=1)
        return torch.cat([self.IN(first), self.BN(second)], dim=1)


class IcsStem(nn.Module):
    """Stands in for a timm ViT's `patch_embed`, with patches of 16 x 16 pixels."""

    def __init__(self, input_size: tuple[int, int], width: int) -> None:
        super().__init__()
        self.img_size = input_size
        self.patch_size = (PATCH, PATCH)
        self.grid_size = (input_size[0] // PATCH, input_size[1] // PATCH)
        self.num_patches = self.grid_size[0] * self.grid_size[1]
        self.conv = nn.Sequential(
            nn.Conv2d(3, _CHANNELS, 7, stride=2, padding=3, bias=False),
            SplitNorm(),
            nn.ReLU(inplace=True),
            nn.Conv2d(_CHANNELS, _CHANNELS, 3, padding=1, bias=False),
            SplitNorm(),
            nn.ReLU(inplace=True),
            nn.Conv2d(_CHANNELS, _CHANNELS, 3, padding=1, bias=False),
            nn.BatchNorm2d(_CHANNELS),
            nn.ReLU(inplace=True),
        )
        self.proj = nn.Conv2d(_CHANNELS, width, PATCH // 2, stride=PATCH // 2)

    def forward(self, images: Tensor) -> Tensor:
        """[batch, 3, height, width] to tokens [batch, patches, channels]."""
        rows, columns = self.grid_size
        # The first stride rounds up, so a side one pixel short of a patch would gain one.
        return self.proj(self.conv(images))[:, :, :rows, :columns].flatten(2).transpose(1, 2)
