"""CBAM (Woo et al., 2018, arxiv.org/abs/1807.06521): eq. 1 of the paper."""

import torch
import torch.nn.functional as F
from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn

from amsa_lib.errors import AmsaError


class ChannelAttention(nn.Module):
    """Computes a weight in (0, 1) for each channel."""

    def __init__(self, channels: int, reduction: int = 16) -> None:
        super().__init__()
        hidden = nn.Linear(channels, channels // reduction)
        output = nn.Linear(channels // reduction, channels)
        nn.init.zeros_(output.weight)
        nn.init.zeros_(output.bias)
        self.mlp = nn.Sequential(hidden, nn.ReLU(), output)

    def forward(self, x: Tensor) -> Tensor:  # (N, C, H, W)
        average = F.adaptive_avg_pool2d(x, 1).flatten(1)  # (N, C)
        maximum = F.adaptive_max_pool2d(x, 1).flatten(1)  # (N, C)
        return (self.mlp(average) + self.mlp(maximum)).sigmoid()[:, :, None, None]  # (N, C, 1, 1)


class SpatialAttention(nn.Module):
    """Computes a weight in (0, 1) for each position."""

    def __init__(self, kernel_size: int = 7) -> None:
        super().__init__()
        self.conv = nn.Conv2d(2, 1, kernel_size, padding=kernel_size // 2, bias=False)
        nn.init.zeros_(self.conv.weight)

    def forward(self, x: Tensor) -> Tensor:  # (N, C, H, W)
        pooled = torch.stack([x.mean(dim=1), x.max(dim=1).values], dim=1)  # (N, 2, H, W)
        return self.conv(pooled).sigmoid()  # (N, 1, H, W)


class CBAM(nn.Module):
    """Channel attention, then spatial attention.

    Both are initialized to 0.5 and doubled, so a new CBAM is the identity and preserves pretrained features.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channel_attention = ChannelAttention(channels)
        self.spatial_attention = SpatialAttention()

    def forward(self, x: Tensor) -> Tensor:
        x = x * (2 * self.channel_attention(x))
        return x * (2 * self.spatial_attention(x))


def find_residual_blocks(backbone: nn.Module) -> list[BasicBlock | Bottleneck]:
    return [module for module in backbone.modules() if isinstance(module, BasicBlock | Bottleneck)]


def insert_cbam(backbone: nn.Module, replace_se: bool = False) -> None:
    """Add CBAM at the end of each block's residual path, in the attribute that timm calls `se`."""
    blocks = find_residual_blocks(backbone)
    if not blocks:
        raise AmsaError("cbam=True requires a ResNet as context_backbone. Use a ResNet, or set cbam=False.")
    for block in blocks:
        cbam = CBAM((block.conv3 if isinstance(block, Bottleneck) else block.conv2).out_channels)
        block.se = cbam if block.se is None or replace_se else nn.Sequential(block.se, cbam)
