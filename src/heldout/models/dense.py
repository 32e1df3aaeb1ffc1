"""The linear model and the multilayer perceptron."""

from math import prod

from torch import nn

from heldout.config.model import ModelParams
from heldout.models.network import Shape


def build_linear(params: ModelParams, shape: Shape) -> nn.Module:
    return nn.Flatten()


def build_mlp(params: ModelParams, shape: Shape) -> nn.Module:
    layers = nn.Sequential(nn.Flatten(), nn.Linear(prod(shape), params.width), nn.ReLU())
    for _ in range(params.depth - 1):
        layers.extend(
            [nn.Dropout(params.dropout), nn.Linear(params.width, params.width), nn.ReLU()]
        )
    return layers
