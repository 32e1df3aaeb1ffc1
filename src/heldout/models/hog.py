"""Fixed histograms of oriented gradients, for a data-free prior."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from heldout.config.model import ModelParams
from heldout.models.network import Shape

_SIDE = 28
_DIRECTIONS = 16
_SHARPNESS = 12
_CELLS = torch.arange(3.0, 25, 3)
_PAIR_WEIGHT = 0.6
_NORM = 10.0


def _compute_gaussian(centers: Tensor, indices: Tensor, std: float) -> Tensor:
    return torch.exp(-((indices - centers[:, None]) ** 2) / (2 * std**2))


class HogFeatures(nn.Module):
    """Histograms of gradient directions on a grid, and products of those of nearby cells."""

    slopes: Tensor
    waves: Tensor
    cells: Tensor
    surround: Tensor

    def __init__(self, params: ModelParams, shape: Shape) -> None:
        super().__init__()
        sobel = torch.outer(torch.tensor([1.0, 2, 1]), torch.tensor([-1.0, 0, 1]))
        angles = torch.arange(_DIRECTIONS) * 2 * torch.pi / _DIRECTIONS
        waves = [wave(k * angles) for k in (1, 2) for wave in (torch.cos, torch.sin)]
        self.register_buffer("slopes", torch.stack([sobel, sobel.T])[:, None])
        self.register_buffer("waves", torch.stack(waves))
        self.register_buffer("cells", _compute_gaussian(_CELLS, torch.arange(_SIDE), 2))
        self.register_buffer(
            "surround", functional.normalize(_compute_gaussian(_CELLS, _CELLS, 5), p=1)
        )

    def forward(self, images: Tensor) -> Tensor:
        with torch.autocast(images.device.type, enabled=False):
            gray = images.float().mean(dim=1, keepdim=True)
            if gray.shape[2:] != (_SIDE, _SIDE):
                gray = functional.interpolate(gray, _SIDE, mode="bilinear", antialias=True)
            histograms = self._compute_histograms(
                _deskew(gray - gray.amin(dim=(2, 3), keepdim=True))
            )
            parts = [
                _normalize(histograms),
                _PAIR_WEIGHT * _normalize(self._compute_pair_products(histograms)),
            ]
            return _NORM * _normalize(torch.cat(parts, dim=1))

    def _compute_histograms(self, gray: Tensor) -> Tensor:
        gradient = functional.conv2d(gray, self.slopes, padding=1).contiguous()
        strength = torch.hypot(gradient[:, :1], gradient[:, 1:])
        agreement = torch.einsum("nchw,cd->ndhw", gradient / (strength + 1e-6), self.waves[:2])
        # The floor keeps the power clear of denormal numbers, which are slow.
        votes = strength * agreement.clamp_min(0.1) ** _SHARPNESS
        pooled = (self.cells @ votes @ self.cells.T).sqrt()
        # What all images share adds noise under random weights, and no margin.
        pooled = pooled - self.surround @ pooled @ self.surround.T
        return pooled - pooled.mean(dim=1, keepdim=True)

    def _compute_pair_products(self, histograms: Tensor) -> Tensor:
        """Corners and curves show as products of the directions two cells apart."""
        waves = torch.einsum("ndhw,kd->nkhw", histograms, self.waves)
        waves = waves / (waves.norm(dim=1, keepdim=True) + 1e-3).sqrt()
        a, b = waves[:, :, None], waves[:, None]
        products = (a[..., :-2, :] * b[..., 2:, :], a[..., :-2] * b[..., 2:])
        return torch.cat(
            [functional.avg_pool2d(p.flatten(1, 2), 2).flatten(1) for p in products], 1
        )


def _normalize(features: Tensor) -> Tensor:
    return functional.normalize(features.flatten(1))


def _deskew(gray: Tensor) -> Tensor:
    """Centre each image's mass, and shear away its slant."""
    indices = (2 * torch.arange(_SIDE, device=gray.device) + 1) / _SIDE - 1
    mass = functional.normalize(gray[:, 0], p=1, dim=(1, 2))  # type: ignore[arg-type,unused-ignore]

    def mean(values: Tensor) -> Tensor:
        return (mass * values).sum(dim=(1, 2), keepdim=True)

    x, y = indices, indices[:, None]
    slant = mean((x - mean(x)) * (y - mean(y))) / (mean((y - mean(y)) ** 2) + 1e-6)
    grid = torch.broadcast_tensors(x + slant * y + mean(x), y + mean(y))
    return functional.grid_sample(gray, torch.stack(grid, dim=-1), align_corners=False)
