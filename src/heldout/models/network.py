"""The network of every model: preprocessing, a body and a head."""

from collections.abc import Iterator, Mapping
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from heldout.config.model import ModelParams
from heldout.metrics.tasks import Values
from heldout.models.kernel_head import KernelHead

Shape = tuple[int, int, int]
"""Channels, height, width."""


def scale_pixels(images: Tensor) -> Tensor:
    """Convert N x H x W x C images from 0 to 255 into N x C x H x W pixels from 0 to 1."""
    return images.permute(0, 3, 1, 2).float() / 255


class Adaptive(nn.Module):
    """A layer that is initialized from a sample of its training inputs, before the first step."""

    def adapt(self, sample: Tensor) -> None:
        raise NotImplementedError


class Standardize(Adaptive):
    """Crop, then scale by fixed statistics, the training rows' or each image's own."""

    mean: Tensor
    std: Tensor

    def __init__(self, params: ModelParams, channels: int) -> None:
        super().__init__()
        self.crop = params.crop
        self.per_image = params.standardize == "image"
        self.published = False
        self.register_buffer("mean", torch.zeros(channels, 1, 1))
        self.register_buffer("std", torch.ones(channels, 1, 1))

    def use_published(self, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        """Use the statistics of pretrained weights. Gray images broadcast to their channels."""
        self.mean, self.std = (torch.tensor(values).view(-1, 1, 1) for values in (mean, std))
        self.published, self.per_image = True, False

    def adapt(self, sample: Tensor) -> None:
        if not (self.published or self.per_image):
            std, mean = torch.std_mean(sample, dim=(0, 2, 3), correction=0)
            self.mean.copy_(mean.view(-1, 1, 1))
            self.std.copy_(std.clamp_min(1 / 255).view(-1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        if self.crop:
            top, left = ((side - self.crop) // 2 for side in images.shape[2:])
            images = images[..., top : top + self.crop, left : left + self.crop]
        if not self.per_image:
            return (images - self.mean) / self.std
        centered = images - images.mean(dim=(1, 2, 3), keepdim=True)
        std = centered.square().mean(dim=(1, 2, 3), keepdim=True).sqrt()
        return centered / std.clamp_min(images[0].numel() ** -0.5)


class Network(nn.Module):
    """Maps uint8 images, N x H x W x C, to logits and standardized values."""

    centre: Tensor
    spread: Tensor

    def __init__(
        self,
        params: ModelParams,
        standardize: Standardize,
        body: nn.Module,
        head: nn.Module,
        outputs: int,
    ) -> None:
        super().__init__()
        self.standardize = standardize
        self.body = body
        self.dropout = nn.Dropout(params.dropout)
        self.head = head
        self.mirror = params.mirror
        self.register_buffer("centre", torch.zeros(outputs))
        self.register_buffer("spread", torch.ones(outputs))
        self._frozen: list[nn.Module] = []

    def forward(self, images: Tensor) -> Tensor:
        return self.forward_pixels(scale_pixels(images))

    def forward_pixels(self, pixels: Tensor) -> Tensor:
        return self.apply_head(self.apply_body(pixels))

    def compute_features(self, images: Tensor) -> Tensor:
        return self.apply_body(scale_pixels(images))

    def apply_body(self, pixels: Tensor) -> Tensor:
        features: Tensor = self.body(self.standardize(pixels))
        if self.mirror and not self.body.training:
            features = (features + self.body(self.standardize(pixels.flip(3)))) / 2
        return features.float()

    def apply_head(self, features: Tensor) -> Tensor:
        # The head is cheap, and bf16 would round a regression's output to three digits.
        with torch.autocast(features.device.type, enabled=False):
            outputs: Tensor = self.head(self.dropout(features))
        return outputs

    def rescale_outputs(self, outputs: Tensor) -> Values:
        """Convert standardized outputs on the CPU to their targets' units."""
        return (outputs.double() * self.spread.cpu() + self.centre.cpu()).numpy()

    def adapt(self, sample: Tensor) -> None:
        self.standardize.adapt(sample)
        if isinstance(self.body, Adaptive):
            self.body.adapt(self.standardize(sample))

    def load_weights(self, weights: Mapping[str, Tensor], strict: bool = False) -> None:
        """Load a state dict, which may replace the linear head by a kernel head."""
        if (landmarks := weights.get("head.landmarks")) is not None:
            self.head = KernelHead(landmarks.shape[1], len(self.centre), len(landmarks))
        self.load_state_dict(weights, strict=strict)

    @property
    def input_side(self) -> int:
        """The side to which a library's backbone resizes images; 0 for other bodies."""
        return getattr(self.body, "side", 0)

    def list_batch_norms(self) -> list[nn.Module]:
        return [m for m in self.body.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)]

    def freeze_statistics(self) -> None:
        """Keep BatchNorm in evaluation mode, so that training sees the pretrained features."""
        self._frozen += self.list_batch_norms()

    def freeze(self, tune: str) -> None:
        """Leave only the last layer, or the last quarter of the layers, to train."""
        layers = [layer for layer in self.modules() if list(layer.parameters(recurse=False))]
        trained = {"all": len(layers), "last_few": max(3, len(layers) // 4), "last": 1}[tune]
        self._frozen = layers[:-trained]
        for layer in self._frozen:
            for parameter in layer.parameters(recurse=False):
                parameter.requires_grad_(False)

    @property
    def has_fixed_features(self) -> bool:
        """Whether the body has state, and none of it is trained."""
        is_trained = any(parameter.requires_grad for parameter in self.body.parameters())
        return not is_trained and bool(self.body.state_dict())

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.has_fixed_features:
            self.body.eval()
        for layer in self._frozen:
            layer.training = False  # a frozen BatchNorm keeps its statistics too
        return self

    def get_mutable_state(self) -> dict[str, Tensor]:
        """Return the live tensors that training may change: all but frozen weights."""
        state = self.state_dict(keep_vars=True)
        return {
            name: tensor.detach()
            for name, tensor in state.items()
            if tensor.requires_grad or not isinstance(tensor, nn.Parameter)
        }


def make_shift_only_norm(channels: int, momentum: float = 0.1) -> nn.BatchNorm2d:
    """BatchNorm that is_trained a shift and no scale."""
    norm = nn.BatchNorm2d(channels, momentum=momentum)
    del norm.weight
    norm.register_buffer("weight", torch.ones(channels))
    return norm


def make_pooling_layers(shape: Shape, times: int) -> Iterator[nn.Module]:
    """Yield `times` max pools; identities once a side of `shape` would fall below 1."""
    for done in range(times):
        yield nn.MaxPool2d(2) if min(shape[1:]) >> done >= 2 else nn.Identity()


class GridPool(nn.Module):
    """Average down to a grid of at most `side` squared, and flatten it.

    Adaptive pooling would do, but its backward pass on CUDA is not deterministic.
    """

    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side

    def forward(self, maps: Tensor) -> Tensor:
        window = [-(-side // self.side) for side in maps.shape[2:]]
        if window != [1, 1]:
            maps = functional.avg_pool2d(maps, window, ceil_mode=True)
        return maps.permute(0, 2, 3, 1).flatten(1)  # a view, in channels-last
