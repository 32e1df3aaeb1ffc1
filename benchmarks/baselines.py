"""The same work in a `DataLoader` loop and in Lightning, with a loader or with tensors."""

import logging
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from heldout.core.parallel import CAN_FORK
from heldout.data.dataset import DevData, Rows
from heldout.models.build import build_network
from heldout.training.noise import randomize_targets
from heldout.training.run import Run
from heldout.training.runtime import RuntimeConfig

Loader = Iterable[tuple[Tensor, Tensor]]
Baseline = Callable[[Run, DevData, RuntimeConfig, int], tuple[list[float], float]]
"""Takes a worker count too. Gives the time at the end of each epoch, and the last accuracy."""


class _Images(Dataset[tuple[Tensor, int]]):
    """Like torchvision's MNIST: arrays in memory, and a PIL image for the transforms."""

    def __init__(self, data: DevData, rows: Rows, labels: list[int], shift: int) -> None:
        self.images, self.labels, self.shift = data.images[rows, ..., 0], labels, shift
        crop = [transforms.RandomCrop(28, padding=shift)] if shift else []
        steps = [*crop, transforms.ToTensor(), transforms.Normalize([0.1307], [0.3081])]
        self._transform = transforms.Compose(steps)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self._transform(Image.fromarray(self.images[index])), self.labels[index]


class _TensorBatches:
    """Batches cut from normalized tensors on the device, with one random shift for each batch."""

    def __init__(self, dataset: _Images, size: int, device: torch.device, shuffle: bool) -> None:
        images = torch.from_numpy(dataset.images)[:, None].to(device)
        padded = functional.pad(images, [dataset.shift] * 4)
        self._images = (padded / 255 - 0.1307) / 0.3081
        self._labels = torch.tensor(dataset.labels, device=device)
        self._shift, self._size, self._shuffle = dataset.shift, size, shuffle

    def __len__(self) -> int:
        return -(-len(self._labels) // self._size)

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        make_order = torch.randperm if self._shuffle else torch.arange
        for rows in make_order(len(self._labels), device=self._labels.device).split(self._size):
            top, left = torch.randint(2 * self._shift + 1, (2,)).tolist()
            yield self._images[rows][..., top : top + 28, left : left + 28], self._labels[rows]


def _prepare(
    run: Run, data: DevData, runtime: RuntimeConfig, workers: int | None
) -> tuple[nn.Module, Loader, Loader]:
    """Return the network and its loaders. With `workers` None, they cut tensors in memory."""
    torch.manual_seed(run.seed)
    network = build_network(run.model, data.schema)
    rows, val = run.rows(data)
    labels = randomize_targets(data, run.noise)[rows, 0].astype(int).tolist()
    training = _Images(data, rows, labels, round(28 * run.augment.shift))
    validation = _Images(data, val, data.labels[val].tolist(), 0)
    net = nn.Sequential(network.body, network.head).train()
    if workers is None:
        return (
            net,
            _TensorBatches(training, run.train.batch_size, runtime.device, shuffle=True),
            _TensorBatches(validation, 512, runtime.device, shuffle=False),
        )
    options: dict[str, Any] = {
        "num_workers": workers,
        "persistent_workers": workers > 0,
        "pin_memory": runtime.device.type == "cuda",
        # Python 3.14 no longer forks by default, and other methods start workers slowly.
        "multiprocessing_context": "fork" if workers and CAN_FORK else None,
    }
    return (
        net,
        DataLoader(training, run.train.batch_size, shuffle=True, **options),
        DataLoader(validation, 512, **options),
    )


def _make_optimizer(run: Run, net: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.AdamW(net.parameters(), run.train.lr, weight_decay=run.train.weight_decay)


def train_plain(
    run: Run, data: DevData, runtime: RuntimeConfig, workers: int
) -> tuple[list[float], float]:
    net, training, validation = _prepare(run, data, runtime, workers)
    optimizer, ends = _make_optimizer(run, net.to(runtime.device)), []
    for _ in range(run.train.max_epochs):
        net.train()
        for images, labels in training:
            with torch.autocast(runtime.device.type, torch.bfloat16, runtime.bf16):
                outputs = net(images.to(runtime.device, non_blocking=True))
                loss = functional.cross_entropy(
                    outputs, labels.to(runtime.device, non_blocking=True)
                )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        net.eval()
        with torch.no_grad(), torch.autocast(runtime.device.type, torch.bfloat16, runtime.bf16):
            right = [net(x.to(runtime.device)).argmax(1).cpu() == y for x, y in validation]
        ends.append(time.perf_counter())
    return ends, torch.cat(right).float().mean().item()


def train_lightning(
    run: Run, data: DevData, runtime: RuntimeConfig, workers: int | None
) -> tuple[list[float], float]:
    from lightning import LightningModule, Trainer

    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    net, training, validation = _prepare(run, data, runtime, workers)
    ends = []

    class Module(LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.net = net

        def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
            return functional.cross_entropy(self.net(batch[0]), batch[1])

        def validation_step(self, batch: tuple[Tensor, Tensor]) -> None:
            self.log("accuracy", (self.net(batch[0]).argmax(1) == batch[1]).float().mean())

        def on_train_epoch_end(self) -> None:
            ends.append(time.perf_counter())

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return _make_optimizer(run, self)

    # Everything optional is off, so that Lightning is at its fastest.
    trainer = Trainer(
        accelerator=runtime.device.type,
        devices=1,
        max_epochs=run.train.max_epochs,
        precision="bf16-mixed" if runtime.bf16 else "32-true",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
    )
    trainer.fit(Module(), training, validation)
    return ends, trainer.callback_metrics["accuracy"].item()


BASELINES: dict[str, Baseline] = {
    "DataLoader": train_plain,
    "Lightning": train_lightning,
    "Lightning on tensors": lambda run, data, runtime, _: train_lightning(run, data, runtime, None),
}
