"""Batched forward passes without gradients."""

from collections.abc import Callable

import torch
from torch import Tensor

from heldout.data.dataset import Rows
from heldout.inference.batch_loader import BatchLoader
from heldout.inference.device import DeviceConfig
from heldout.metrics.tasks import Values
from heldout.models.network import Network

Forward = Callable[[Tensor], Tensor]

# Activations of a batch this small stay in a CPU's cache; a GPU needs larger batches.
_VALUES_PER_BATCH = {"cpu": 1 << 18, "mps": 1 << 21, "cuda": 1 << 22}


def map_rows(forward: Forward, loader: BatchLoader, rows: Rows, config: DeviceConfig) -> Tensor:
    """Apply `forward` to `rows` in batches, and return the concatenated results on the CPU."""
    size = max(8, _VALUES_PER_BATCH[config.device.type] // loader.row_size)
    with torch.no_grad(), config.autocast():
        return torch.cat([forward(batch) for batch in loader.iterate_batches(rows, size)]).cpu()


def infer(network: Network, loader: BatchLoader, rows: Rows, config: DeviceConfig) -> Values:
    """Return the logits, and values in their targets' units, of the images at `rows`."""
    return network.rescale_outputs(map_rows(network.eval(), loader, rows, config))
