"""The small AlexNet of Zhang et al. 2017."""

from torch import Tensor, nn
from torch.nn import functional

from heldout.config.model import ModelParams
from heldout.models.network import Shape

_FILTERS = 64


class ResponseNorm(nn.Module):
    """`nn.LocalResponseNorm(5, k=2)`, without the 3-D pooling that CUDA cannot repeat exactly."""

    def forward(self, maps: Tensor) -> Tensor:
        squares = functional.pad(maps.square(), (0, 0, 0, 0, 2, 2))
        nearby = sum(squares[:, start : start + maps.shape[1]] for start in range(5))
        normalized: Tensor = maps / (2 + 1e-4 / 5 * nearby) ** 0.75
        return normalized


def build_alexnet(params: ModelParams, shape: Shape) -> nn.Module:
    channels, height, width = shape
    layers = nn.Sequential()
    for inputs in (channels, _FILTERS):
        convolution = nn.Conv2d(inputs, _FILTERS, 5, padding=2)
        layers.extend([convolution, nn.ReLU(), nn.MaxPool2d(3, 2, padding=1), ResponseNorm()])
    flat = _FILTERS * -(-height // 4) * -(-width // 4)
    return layers.extend(
        [nn.Flatten(), nn.Linear(flat, 384), nn.ReLU(), nn.Linear(384, 192), nn.ReLU()]
    )
