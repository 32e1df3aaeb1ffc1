"""A library's network as a feature extractor, with the resizing that it needs."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from heldout.core.errors import UserError
from heldout.models.network import Shape


class Backbone(nn.Module):
    """Resizes standardized images to `side` x `side`, and maps them to rows of features.

    Args:
        net: A network without its classifier.
        shape: The shape of the input images.
        side: The input side of `net`.
        interpolation: `bilinear` or `bicubic`, antialiased. None selects what heldout's first
            release computed: bilinear without antialiasing, and no mean patch token.
    """

    row_weights: Tensor
    column_weights: Tensor
    feature_count: int

    def __init__(self, net: nn.Module, shape: Shape, side: int, interpolation: str | None) -> None:
        super().__init__()
        self.net, self.side, self.interpolation = net, side, interpolation
        self.prefix_token_count = getattr(net, "num_prefix_tokens", 0) if interpolation else 0
        for name, size in ("row_weights", shape[1]), ("column_weights", shape[2]):
            weights = _compute_resize_matrix(size, side, interpolation or "bilinear")
            self.register_buffer(name, weights, persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        if pixels.shape[2:] == (self.side, self.side):
            pass
        elif self.interpolation:
            # Unlike interpolate, matrix products give the same result in ONNX and on each device.
            pixels = self.row_weights @ pixels.contiguous() @ self.column_weights.T
        else:
            pixels = functional.interpolate(pixels, self.side, mode="bilinear")
        pixels = pixels.expand(-1, 3, -1, -1)
        if not self.prefix_token_count:
            features: Tensor = self.net(pixels)
            return features
        tokens = self.net.forward_features(pixels)  # type: ignore[operator]
        pooled = self.net.forward_head(tokens)  # type: ignore[operator]
        return torch.cat([pooled, tokens[:, self.prefix_token_count :].mean(dim=1)], dim=1)


def _compute_resize_matrix(size: int, side: int, mode: str) -> Tensor:
    """Return the `side` x `size` matrix that resamples one axis with antialiasing."""
    identity = torch.eye(size)[None, None]
    return functional.interpolate(identity, (side, size), mode=mode, antialias=True)[0, 0]


def wrap_network(
    name: str, net: nn.Module, shape: Shape, sides: list[int], interpolation: str | None
) -> Backbone:
    """Return `net` as a backbone at the first of `sides` that it accepts."""
    for side in sides:
        backbone = Backbone(net, shape, side, interpolation).eval()
        try:
            with torch.no_grad():
                features = backbone(torch.zeros(1, *shape))
            if features.ndim == 2:
                backbone.feature_count = features.shape[1]
                return backbone
            reason = f"its features have shape {tuple(features.shape)}"
        except (RuntimeError, AssertionError, ValueError, AttributeError, TypeError) as error:
            reason = str(error).partition("\n")[0]
    raise UserError(
        f"model.name: {name} does not map images of shape {shape} to a feature vector "
        f"({reason}). Choose another model, or another model.resolution."
    )
