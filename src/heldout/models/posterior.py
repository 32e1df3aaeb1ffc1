"""A last layer whose weights are Gaussian: the randomized classifier of a PAC-Bayes bound."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_NARROWING_RATE = 0.05
"""Deviations learn more slowly than means, since any jitter in them is penalized in the KL term."""


class GaussianHead(nn.Module):
    """Weights are the prior's mean plus `scale` times an offset, which is N(0, I) in the prior."""

    prior: Tensor

    def __init__(self, prior: Tensor, scale: float) -> None:
        """`prior` is outputs x (features + 1); its last column is the bias."""
        super().__init__()
        self.scale = scale
        self.register_buffer("prior", prior)
        self.offset = nn.Parameter(torch.zeros_like(prior))
        self.narrowing = nn.Parameter(torch.zeros_like(prior))

    @property
    def log_std(self) -> Tensor:
        return -_NARROWING_RATE * self.narrowing

    def moments(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and deviation of each output; outputs are independent Gaussians."""
        features = functional.pad(features, (0, 1), value=1)
        mean = features @ (self.prior + self.scale * self.offset).T
        variance = features.square() @ (2 * self.log_std).exp().T
        return mean, self.scale * variance.sqrt()

    def forward(self, features: Tensor) -> Tensor:
        """Draw fresh weights for each row in training; use the mean weights otherwise."""
        mean, std = self.moments(features)
        return mean + std * torch.randn_like(mean) if self.training else mean

    def divergence(self) -> Tensor:
        """KL(posterior || prior), in nats."""
        terms = self.offset.square() + (2 * self.log_std).expm1() - 2 * self.log_std
        return terms.sum() / 2


def make_gaussian_head(
    head: nn.Module, outputs: int, scale: float, is_trained: bool
) -> GaussianHead:
    """Return a Gaussian head whose prior mean is `head` if `is_trained`, and otherwise 0."""
    if isinstance(head, nn.Linear):
        prior = torch.cat([head.weight, head.bias[:, None]], dim=1).detach()
    else:
        prior = torch.eye(outputs, outputs + 1)
    return GaussianHead(prior if is_trained else torch.zeros_like(prior), scale)
