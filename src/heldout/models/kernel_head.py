"""A last layer with a Gaussian kernel term."""

import torch
from torch import Tensor, nn


def compute_gaussian_kernel(points: Tensor, landmarks: Tensor) -> Tensor:
    """Return `exp(-squared distance / 2)` for each pair, as points x landmarks."""
    half_norms = (points.square().sum(dim=1, keepdim=True) + landmarks.square().sum(dim=1)) / 2
    return torch.exp(points @ landmarks.T - half_norms)


class KernelHead(nn.Linear):
    """A linear layer plus a weighted sum of kernels centered on training rows (the landmarks)."""

    feature_mean: Tensor
    feature_scale: Tensor
    landmarks: Tensor
    coefficients: Tensor

    def __init__(self, feature_count: int, output_count: int, landmark_count: int) -> None:
        super().__init__(feature_count, output_count)
        self.register_buffer("feature_mean", torch.zeros(feature_count))
        self.register_buffer("feature_scale", torch.ones(feature_count))
        self.register_buffer("landmarks", torch.zeros(landmark_count, feature_count))
        self.register_buffer("coefficients", torch.zeros(landmark_count, output_count))

    def forward(self, input: Tensor) -> Tensor:
        points = (input - self.feature_mean) / self.feature_scale
        kernel = compute_gaussian_kernel(points, self.landmarks)
        return super().forward(input) + kernel @ self.coefficients
