"""Batched augmentation: transforms are sampled once per epoch and applied on the device."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from heldout.config.model import AugmentParams
from heldout.core.rng import make_rng

Transforms = NDArray[np.float32]
"""One row per image: a 2x3 map from output to input position, then three color factors."""

_IDENTITY = np.array([1, 0, 0, 0, 1, 0, 1, 1, 1], np.float32)
_LUMINANCE = (0.2989, 0.587, 0.114)


def sample_transforms(
    policy: AugmentParams, rows: int, size: tuple[int, int], seed: int, epoch: int
) -> Transforms:
    """Return each row's transform in `epoch`; with copies, each copy's, the original first."""
    if not policy.active:
        return np.empty((rows * (policy.copies + 1), 0), np.float32)
    count = rows * (policy.copies or 1)
    rng = make_rng(seed, "augment", 0 if policy.copies else epoch)

    def sample_uniform(limit: float) -> NDArray[np.float64]:
        return rng.uniform(-limit, limit, count)

    # Flips alternate from epoch to epoch, so two epochs show both views of every image.
    flip_parity = make_rng(seed, "flip").integers(2, size=count) + (0 if policy.copies else epoch)
    max_shifts = [round(policy.shift * side) for side in reversed(size)]
    geometry = compute_affine(
        size,
        flip=policy.flip & (flip_parity % 2 == 1),
        shift=np.column_stack([rng.integers(-limit, limit + 1, count) for limit in max_shifts]),
        zoom=1 + sample_uniform(policy.scale),
        rotation=sample_uniform(policy.rotation),
        shear=sample_uniform(policy.shear),
    )
    colors = [
        1 + sample_uniform(limit) for limit in (policy.brightness, policy.contrast, policy.colour)
    ]
    transforms = np.column_stack([geometry, *colors]).astype(np.float32)
    return np.vstack([np.tile(_IDENTITY, (rows, 1)), transforms]) if policy.copies else transforms


def compute_affine(
    size: tuple[int, int],
    flip: NDArray[np.bool_],
    shift: NDArray[np.int64],
    zoom: NDArray[np.float64],
    rotation: NDArray[np.float64],
    shear: NDArray[np.float64],
) -> NDArray[np.float64]:
    """Undo flip, shear, rotation, zoom and shift, in `grid_sample`'s units. Angles in degrees."""
    height, width = size
    cos, sin = np.cos(np.radians(rotation)), np.sin(np.radians(rotation))
    slant, side = np.tan(np.radians(shear)), np.where(flip, -1, 1)
    xx, xy = side * (cos - slant * sin) / zoom, side * (sin + slant * cos) / zoom
    yx, yy = -sin / zoom, cos / zoom
    right, down = shift.T
    x_row = [xx, xy * height / width, -2 * (xx * right + xy * down) / width]
    y_row = [yx * width / height, yy, -2 * (yx * right + yy * down) / height]
    return np.column_stack([*x_row, *y_row])


class Augment:
    """Applies transforms to a batch of images with values from 0 to 1."""

    def __init__(self, policy: AugmentParams, shape: tuple[int, int, int], device: torch.device):
        height, width, channels = shape
        self._policy = policy
        self._is_geometric = bool(set(policy.active) - {"brightness", "contrast", "colour"})
        # One-channel data sets show shapes on black; a photo has no such background.
        self._padding = "zeros" if channels == 1 else "reflection"
        ys, xs = ((2 * torch.arange(side) + 1) / side - 1 for side in (height, width))
        y, x = torch.meshgrid(ys, xs, indexing="ij")
        self._positions = torch.stack([x, y, torch.ones_like(x)]).flatten(1).to(device)
        luminance = _LUMINANCE if channels == 3 else [1 / channels] * channels
        self._luminance = torch.tensor(luminance, device=device).view(-1, 1, 1)

    def __call__(self, images: Tensor, transforms: Tensor) -> Tensor:
        if self._is_geometric:
            grid = transforms[:, :6].reshape(-1, 3) @ self._positions
            grid = grid.view(-1, 2, *images.shape[2:]).permute(0, 2, 3, 1)
            images = functional.grid_sample(
                images, grid, padding_mode=self._padding, align_corners=False
            )
        factors = transforms[:, 6:, None, None, None]
        if self._policy.brightness:
            images = (images * factors[:, 0]).clamp_(0, 1)
        if self._policy.contrast:
            mean = self._to_gray(images).mean(dim=(2, 3), keepdim=True)
            images = mean.lerp(images, factors[:, 1]).clamp_(0, 1)
        if self._policy.colour:
            images = self._to_gray(images).lerp(images, factors[:, 2]).clamp_(0, 1)
        return images

    def _to_gray(self, images: Tensor) -> Tensor:
        return (images * self._luminance).sum(dim=1, keepdim=True)
