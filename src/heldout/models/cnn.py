"""A small convolutional network that is quick on a CPU."""

from torch import nn

from heldout.config.model import ModelParams
from heldout.models.network import GridPool, Shape, make_pooling_layers

_MAX_DOUBLINGS = 3


def build_cnn(params: ModelParams, shape: Shape) -> nn.Module:
    """A stride-2 stem, then blocks that double the channels and halve the side."""
    channels, height, width = shape
    layers = nn.Sequential(nn.Conv2d(channels, params.width, 4, stride=2, padding=1), nn.ReLU())
    channels = params.width
    for block, pool in enumerate(
        make_pooling_layers((channels, height // 2, width // 2), params.depth)
    ):
        out_channels = params.width * 2 ** min(block + 1, _MAX_DOUBLINGS)
        convolution = nn.Conv2d(channels, out_channels, 3, padding=1, bias=False)
        # Pooling first leaves the norm and the ReLU a quarter of the work.
        layers.extend([convolution, pool, nn.BatchNorm2d(out_channels), nn.ReLU()])
        channels = out_channels
    return layers.append(GridPool(4))
