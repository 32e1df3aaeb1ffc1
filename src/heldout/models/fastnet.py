"""A network that trains in few epochs, after Jordan's "94% on CIFAR-10 in 3.29 Seconds" (2024).

Its first layer whitens 2x2 patches and stays fixed, and its convolutions start as the identity.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from heldout.config.model import ModelParams
from heldout.models.network import Adaptive, Shape, make_pooling_layers, make_shift_only_norm

_PATCH = 2
_WHITENING_FLOOR = 5e-4
_NORM_MOMENTUM = 0.4


class FastNet(Adaptive):
    whitening: Tensor

    def __init__(self, params: ModelParams, shape: Shape) -> None:
        super().__init__()
        channels = 2 * shape[0] * _PATCH**2
        self.register_buffer("whitening", torch.zeros(channels, shape[0], _PATCH, _PATCH))
        self.blocks = nn.Sequential(nn.GELU())
        whitened = (channels, shape[1] - 1, shape[2] - 1)
        for block, pool in enumerate(make_pooling_layers(whitened, params.depth)):
            out_channels = params.width * (4 if block else 1)
            self.blocks.extend(
                [
                    _make_identity_convolution(channels, out_channels),
                    pool,
                    *_make_activation(out_channels),
                ]
            )
            self.blocks.extend(
                [
                    _make_identity_convolution(out_channels, out_channels),
                    *_make_activation(out_channels),
                ]
            )
            channels = out_channels

    def adapt(self, sample: Tensor) -> None:
        patches = functional.unfold(sample, _PATCH, stride=_PATCH).transpose(1, 2).flatten(0, 1)
        variances, directions = torch.linalg.eigh(patches.T @ patches / len(patches))
        filters = (directions / (variances + _WHITENING_FLOOR).sqrt()).T
        # Each filter comes with its negative, so the activation loses nothing.
        self.whitening.copy_(torch.cat([filters, -filters]).view(self.whitening.shape))

    def forward(self, images: Tensor) -> Tensor:
        maps: Tensor = self.blocks(functional.conv2d(images, self.whitening))
        return maps.amax(dim=(2, 3))


def _make_identity_convolution(channels: int, out_channels: int) -> nn.Conv2d:
    convolution = nn.Conv2d(channels, out_channels, 3, padding=1, bias=False)
    nn.init.dirac_(convolution.weight[:channels])
    return convolution


def _make_activation(channels: int) -> list[nn.Module]:
    return [make_shift_only_norm(channels, _NORM_MOMENTUM), nn.GELU()]
