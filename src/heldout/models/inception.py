"""The small Inception of Zhang et al. 2017, with and without BatchNorm."""

import torch
from torch import Tensor, nn

from heldout.config.model import ModelParams
from heldout.models.network import GridPool, Shape, make_shift_only_norm

# A pair is a mix of so many 1x1 and 3x3 filters; a number is a downsampling of so many filters.
_LAYOUT = (
    *((32, 32), (32, 48), 80),
    *((112, 48), (96, 64), (80, 80), (48, 96), 96),
    *((176, 160), (176, 160)),
)
_STEM = 96


class _Branches(nn.ModuleList):
    def forward(self, maps: Tensor) -> Tensor:
        return torch.cat([branch(maps) for branch in self], dim=1)


def build_inception(params: ModelParams, shape: Shape, norm: bool = True) -> nn.Module:
    def unit(channels: int, filters: int, side: int, stride: int = 1) -> nn.Module:
        # The paper's count allows one offset a channel: the norm's shift, or else a bias.
        convolution = nn.Conv2d(channels, filters, side, stride, side // 2, bias=not norm)
        nn.init.kaiming_normal_(convolution.weight)
        offset = make_shift_only_norm(filters) if norm else nn.Identity()
        return nn.Sequential(convolution, offset, nn.ReLU())

    layers = nn.Sequential(unit(shape[0], _STEM, 3))
    channels = _STEM
    for entry in _LAYOUT:
        if isinstance(entry, int):
            branches = [unit(channels, entry, 3, stride=2), nn.MaxPool2d(3, 2, padding=1)]
            channels += entry
        else:
            branches = [unit(channels, entry[0], 1), unit(channels, entry[1], 3)]
            channels = sum(entry)
        layers.append(_Branches(branches))
    return layers.append(GridPool(1))
