"""Out-of-distribution detection by the distance to training features (Sun et al. 2022)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from heldout.models.network import Network

FLAGGED_FRACTION = 0.05
_NEIGHBOR_COUNT = 5
_ROUNDING_MARGIN = 1e-3  # references are stored in float16


@dataclass(frozen=True)
class NoveltyDetector:
    references: Tensor
    """The unit-length embeddings of a sample of training rows."""
    threshold: float

    def flag(self, embeddings: Tensor) -> Tensor:
        """Return whether each row is farther from the references than the threshold."""
        return ~(_compute_distances(embeddings, self.references) <= self.threshold)


def fit_detector(train_embeddings: Tensor, val_embeddings: Tensor) -> NoveltyDetector:
    """Return a detector that flags at most `FLAGGED_FRACTION` of validation-like images."""
    references = functional.normalize(train_embeddings).half()
    distances = _compute_distances(val_embeddings, references).sort().values
    # The conformal quantile, which is the maximum for fewer than 39 rows.
    rank = min(math.ceil((len(distances) + 1) * (1 - FLAGGED_FRACTION)), len(distances))
    return NoveltyDetector(references, float(distances[rank - 1]) + _ROUNDING_MARGIN)


def _compute_distances(embeddings: Tensor, references: Tensor) -> Tensor:
    """Return each row's mean cosine distance to its nearest references."""
    similarities = functional.normalize(embeddings) @ references.float().T
    return 1 - similarities.topk(min(_NEIGHBOR_COUNT, len(references))).values.mean(dim=1)


def forward_with_embeddings(network: Network, images: Tensor) -> Tensor:
    """Return each image's outputs, followed by its embedding, the last linear layer's input."""
    if not isinstance(network.head, nn.Identity):
        features = network.compute_features(images)
        return torch.cat([network.apply_head(features), features], dim=1)
    # A custom model contains its head, and the order of its modules need not be their call order.
    inputs: list[Tensor] = []
    hooks = [
        layer.register_forward_pre_hook(lambda _, arguments: inputs.extend(arguments[:1]))
        for layer in network.modules()
        if isinstance(layer, nn.Linear)
    ]
    try:
        outputs = network(images)
    finally:
        for hook in hooks:
            hook.remove()
    embeddings = inputs[-1] if inputs and len(inputs[-1]) == len(images) else outputs
    return torch.cat([outputs, embeddings.flatten(1).float()], dim=1)
