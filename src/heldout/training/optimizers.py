"""SGD, AdamW and Muon as in-place updates of tensors, and the learning rate of each step.

`torch.optim`'s classes import the compiler, which takes longer than a small training. Its
functions do not, and they leave the state in plain tensors that a CUDA graph can hold.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from heldout.config.model import TrainingConfig
from heldout.models.network import Network

_EXPONENTIAL_DECAY = 0.95
_ADAM_BETA2 = 0.999
_PRETRAINED_RATES = {False: 1e-5, True: 2e-4}  # AdamW's, by whether the backbone has BatchNorm
_SGD_RATE_FACTOR = 25
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_NEWTON_SCHULZ_STEPS = 5


def compute_learning_rates(
    config: TrainingConfig, epoch: int, steps_per_epoch: int
) -> NDArray[np.float32]:
    """Return the learning rate of each step of `epoch`."""
    total = config.max_epochs * steps_per_epoch
    warmup = int(config.warmup * total)
    step = epoch * steps_per_epoch + np.arange(steps_per_epoch)
    done = np.maximum(step - warmup, 0) / (total - warmup)
    decays: dict[str, NDArray[np.float64] | float] = {
        "linear": 1 - done,
        "cosine": (1 + np.cos(np.pi * done)) / 2,
        "exponential": _EXPONENTIAL_DECAY**epoch,
        "constant": 1.0,
    }
    ramp = np.minimum((step + 1) / (warmup + 1), 1)
    return np.asarray(config.lr * ramp * decays[config.schedule], np.float32)


def get_backbone_rate(config: TrainingConfig, network: Network, is_pretrained: bool) -> float:
    """Return the peak learning rate of the body. A head's rate would erase pretrained weights."""
    if config.backbone_lr or not is_pretrained:
        return config.backbone_lr or config.lr
    rate = _PRETRAINED_RATES[bool(network.list_batch_norms())]
    return min(config.lr, rate * (_SGD_RATE_FACTOR if config.optimizer == "sgd" else 1))


class _Group:
    """Parameters under one rule, weight decay and learning rate factor, with their state."""

    def __init__(
        self, rule: str, decay: float, rate_factor: float, parameters: list[Tensor]
    ) -> None:
        self.rule, self.decay, self.parameters = rule, decay, parameters
        self.rate_factor = rate_factor
        self.state = [[torch.zeros_like(parameter) for parameter in parameters]]
        if rule == "adamw":
            self.state.append([torch.zeros_like(parameter) for parameter in parameters])
            self.state.append([parameter.new_zeros(()) for parameter in parameters])


class Optimizer:
    def __init__(
        self, config: TrainingConfig, network: Network, low_precision: bool, backbone_rate: float
    ) -> None:
        self._momentum = config.momentum
        self._muon_type = torch.bfloat16 if low_precision else torch.float32
        members: dict[tuple[str, float, float], list[Tensor]] = {}
        for name, parameter in network.named_parameters():
            if parameter.requires_grad:
                rule, is_matrix = config.optimizer, parameter.ndim >= 2
                if rule == "muon" and not (is_matrix and name.startswith("body.")):
                    rule = "adamw"  # Muon is for hidden matrices
                decay = config.weight_decay if is_matrix else 0.0
                factor = backbone_rate / config.lr if name.startswith("body.") else 1.0
                members.setdefault((rule, decay, factor), []).append(parameter)
        self._groups = [_Group(*kind, parameters) for kind, parameters in members.items()]

    def get_state(self) -> dict[str, Tensor]:
        """Return the live tensors, by names that are the same in every process."""
        tensors = (tensor for group in self._groups for kind in group.state for tensor in kind)
        return {str(number): tensor for number, tensor in enumerate(tensors)}

    def zero_grad(self) -> None:
        for group in self._groups:
            for parameter in group.parameters:
                parameter.grad = None

    @torch.no_grad()
    def step(self, rate: Tensor) -> None:
        """Apply the gradients. A parameter without one is left alone."""
        for group in self._groups:
            used = [i for i, parameter in enumerate(group.parameters) if parameter.grad is not None]
            weights, *state = ([kind[i] for i in used] for kind in (group.parameters, *group.state))
            gradients = [weight.grad for weight in weights]
            group_rate = rate if group.rate_factor == 1 else rate * group.rate_factor
            getattr(self, f"_{group.rule}")(weights, gradients, state, group_rate, group.decay)

    def _sgd(
        self,
        weights: list[Tensor],
        gradients: list[Tensor],
        state: list[list[Tensor | None]],
        rate: Tensor,
        decay: float,
    ) -> None:
        sgd(
            weights,
            gradients,
            state[0],
            fused=True,
            lr=rate,  # type: ignore[arg-type,unused-ignore]
            weight_decay=decay,
            momentum=self._momentum,
            dampening=0,
            nesterov=False,
            maximize=False,
        )

    def _adamw(
        self,
        weights: list[Tensor],
        gradients: list[Tensor],
        state: list[list[Tensor]],
        rate: Tensor,
        decay: float,
    ) -> None:
        means, squares, steps = state
        adamw(
            weights,
            gradients,
            means,
            squares,
            [],
            steps,
            fused=True,
            lr=rate,
            weight_decay=decay,
            beta1=self._momentum,
            beta2=_ADAM_BETA2,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )

    def _muon(
        self,
        weights: list[Tensor],
        gradients: list[Tensor],
        state: list[list[Tensor]],
        rate: Tensor,
        decay: float,
    ) -> None:
        for weight, gradient, mean in zip(weights, gradients, state[0], strict=True):
            mean.lerp_(gradient, 1 - self._momentum)
            matrix = gradient.lerp(mean, self._momentum).to(self._muon_type).flatten(1)
            # This size matches AdamW's steps (Liu et al. 2025), so one rate serves both.
            size = 0.2 * max(matrix.shape) ** 0.5
            weight.mul_(1 - rate * decay)
            weight.addcmul_(_orthogonalize(matrix).reshape(weight.shape), rate, value=-size)


def _orthogonalize(matrix: Tensor) -> Tensor:
    """Push every singular value towards 1, by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalize(matrix.T).T
    a, b, c = _NEWTON_SCHULZ
    matrix = matrix / matrix.norm().clamp_min(1e-7)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix
