"""A run's network, optimizer and batches."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from heldout.core.errors import UserError
from heldout.core.files import hash_values
from heldout.core.rng import make_rng, sample_rows
from heldout.data.dataset import DevData, Rows
from heldout.inference.batch_loader import BatchLoader
from heldout.inference.features import FeatureExtractor
from heldout.inference.forward import Forward, map_rows
from heldout.inference.tensors import Tensors, hash_tensors
from heldout.metrics.tasks import Values
from heldout.models.build import build_network, move_to_device
from heldout.models.network import Network, scale_pixels
from heldout.models.posterior import GaussianHead, make_gaussian_head
from heldout.training.augmentation import Augment, sample_transforms
from heldout.training.cuda_graph import Batch
from heldout.training.losses import Loss, compute_target_scales, get_output_scales
from heldout.training.noise import randomize_images, randomize_targets
from heldout.training.optimizers import Optimizer, compute_learning_rates, get_backbone_rate
from heldout.training.result import EpochMetrics, Result, add_prefix
from heldout.training.run import Run
from heldout.training.runtime import RuntimeConfig
from heldout.training.stream_context import StreamContext

_ADAPT_VALUE_COUNT = 1 << 21
_TRAIN_SAMPLE_SIZE = 1000


def build_initial_network(
    run: Run, data: DevData, runtime: RuntimeConfig, context: StreamContext
) -> Network:
    """Return the network before its first step, on the CPU and not yet adapted to the data."""
    context.seed(run.seed, "init")
    network = build_network(run.model, data.schema, runtime.builder)
    if run.start:
        initial = runtime.load_result(run.start.key)
        parts = ("standardize.", "body.", *(["head."] if run.start.head else []))
        shared = {name: value for name, value in initial.weights.items() if name.startswith(parts)}
        network.load_weights(shared)
    if run.posterior:
        is_trained = bool(run.start and run.start.head)
        network.head = make_gaussian_head(
            network.head, data.schema.outputs, run.posterior.scale, is_trained
        )
    network.freeze("last" if run.posterior else run.model.tune)
    return network


def build_trained_network(
    run: Run, data: DevData, runtime: RuntimeConfig, result: Result
) -> Network:
    """Rebuild the network of `result`, whose weights lack the layers that were frozen."""
    run = run.with_resolution(result.resolution or run.model.fixed_resolution)
    context = StreamContext(torch.device("cpu"))
    with context.active():
        network = build_initial_network(run, data, runtime, context)
    network.load_weights(result.weights)
    return move_to_device(network, runtime.device).eval()


class Trainer:
    def __init__(
        self,
        run: Run,
        data: DevData,
        runtime: RuntimeConfig,
        context: StreamContext,
        probe: Result | None = None,
    ) -> None:
        """`probe` is the result of the solved head, if training starts from one."""
        self._run, self._data, self._runtime = run, data, runtime
        self.train_rows, self.val_rows = run.rows(data)
        self.targets = randomize_targets(data, run.noise)
        train_targets = self.targets[self.train_rows]
        used_rows = np.r_[self.train_rows, self.val_rows, np.array(run.stopping_rows or (), int)]
        images = randomize_images(data, np.unique(used_rows), run.noise)

        network = build_initial_network(run, data, runtime, context)
        if probe:
            network.load_weights(probe.weights)
            network.freeze_statistics()
        if not run.start:
            count = max(64, _ADAPT_VALUE_COUNT // images[0].size)
            sample = images[sample_rows(self.train_rows, count, 0, "adapt")]
            network.adapt(scale_pixels(torch.from_numpy(sample)))
        scales = compute_target_scales(data.schema, train_targets)
        network.centre, network.spread = get_output_scales(data.schema, scales)
        self._target_stds = scales[1]
        self.network = move_to_device(network, runtime.device)

        self._forward: Forward = network.forward
        if network.has_fixed_features and not run.augment.active:
            self._loader = BatchLoader(self._make_extractor().extract(images), runtime.device)
            self._forward = network.apply_head
        else:
            self._loader = BatchLoader(images, runtime.device)
        self._standardized = ((self.targets - scales[0]) / scales[1]).astype(np.float32)
        self._augment = Augment(run.augment, data.schema.shape, runtime.device)
        self._loss = Loss(run.train, data.schema, train_targets, runtime.device)
        backbone_rate = get_backbone_rate(run.train, network, run.model.is_pretrained)
        self._optimizer = Optimizer(run.train, network, runtime.bf16, backbone_rate)
        self._view_count = len(self.train_rows) * (run.augment.copies + 1)
        self._batch_size = min(run.train.batch_size, max(self._view_count, 2))
        self.steps_per_epoch = -(-self._view_count // self._batch_size)

    def get_state(self) -> Tensors:
        """Return every live tensor that a step changes."""
        weights = add_prefix("network", self.network.get_mutable_state())
        return weights | add_prefix("optimizer", self._optimizer.get_state())

    def iterate_batches(self, epoch: int) -> Iterator[Batch]:
        """Yield the arguments of each `step`. The last batch is padded to keep shapes fixed."""
        run, size = self._run, self._batch_size
        order = make_rng(run.seed, "order", epoch).permutation(self._view_count)
        order = np.resize(order, self.steps_per_epoch * size)
        rows = self.train_rows[order % len(self.train_rows)]
        shape = self._data.schema.shape[:2]
        sampled = sample_transforms(run.augment, len(self.train_rows), shape, run.seed, epoch)
        targets, transforms, rates = (
            torch.from_numpy(array).to(self._runtime.device)
            for array in (
                self._standardized[rows],
                sampled[order],
                compute_learning_rates(run.train, epoch, self.steps_per_epoch),
            )
        )
        inputs = self._loader.iterate_batches(rows, size)
        return zip(inputs, targets.split(size), transforms.split(size), rates.unbind(), strict=True)

    def step(self, inputs: Tensor, targets: Tensor, transforms: Tensor, rate: Tensor) -> None:
        """Apply one update, without host synchronization so that a graph can capture it."""
        self._optimizer.zero_grad()
        forward = self._forward
        if self._run.augment.active:
            inputs = self._augment(scale_pixels(inputs), transforms)
            forward = self.network.forward_pixels
        with self._runtime.autocast():
            outputs = forward(inputs)
        loss = self._loss(outputs, targets)
        if self._run.posterior and isinstance(self.network.head, GaussianHead):
            kl_weight = self._run.posterior.penalty / len(self.train_rows)
            loss = loss + kl_weight * self.network.head.divergence()
        loss.backward()
        self._optimizer.step(rate)

    def evaluate(self, epoch: int, trace: list[Values]) -> tuple[EpochMetrics, Values]:
        """Return the metrics and validation outputs, and extend `trace` if the run is traced."""
        run, task, rows = self._run, self._data.schema.task, self.train_rows
        sample = rows if run.trace else sample_rows(rows, _TRAIN_SAMPLE_SIZE, 0, "sample")
        outputs = self._compute_outputs(sample)
        train = task.compute_metrics(outputs, self.targets[sample])
        if run.trace:
            trace.append(task.compute_soft_errors(outputs, self.targets[rows]))
        val_outputs = self._compute_outputs(self.val_rows)
        val = task.compute_metrics(val_outputs, self._data.targets[self.val_rows])
        metrics = EpochMetrics(epoch, epoch * self.steps_per_epoch, train, val)
        if run.is_fitted(train.error):
            metrics = self.complete_metrics(metrics)
        return metrics, val_outputs

    def compute_rank(self, val_outputs: Values) -> list[float]:
        """Return the key that early stopping minimizes. The loss breaks a tie in error."""
        task, rows, outputs = self._data.schema.task, self.val_rows, val_outputs
        if self._run.stopping_rows is not None:
            rows = np.array(self._run.stopping_rows, np.int64)
            outputs = self._compute_outputs(rows)
        targets = self._data.targets[rows]
        if not task.is_categorical:  # unscaled, the target with the largest values would decide
            stds = self._target_stds[: len(task.columns)]
            outputs, targets = task.predict(outputs) / stds, task.predict(targets) / stds
        metrics = task.compute_metrics(outputs, targets)
        return [getattr(metrics, self._run.train.monitor), metrics.loss]

    def complete_metrics(self, metrics: EpochMetrics) -> EpochMetrics:
        """Replace training metrics that were measured on a sample by those on all rows."""
        rows, task = self.train_rows, self._data.schema.task
        if self._run.trace or len(rows) <= _TRAIN_SAMPLE_SIZE:
            return metrics
        train = task.compute_metrics(self._compute_outputs(rows), self.targets[rows])
        return replace(metrics, train=train)

    def _compute_outputs(self, rows: Rows) -> Values:
        self.network.eval()
        outputs = map_rows(self._forward, self._loader, rows, self._runtime)
        if not outputs.isfinite().all():
            lr = self._run.train.lr
            raise UserError(
                f"Training diverged: outputs are not finite. Lower train.lr, now {lr:g}."
            )
        return self.network.rescale_outputs(outputs)

    def _make_extractor(self) -> FeatureExtractor:
        """Return the extractor of the frozen body, whose cache all runs with that body share."""
        run, runtime, network = self._run, self._runtime, self.network.eval()
        initial = runtime.load_result(run.start.key).weights if run.start else {}
        if run.model.is_pretrained and not any(name.startswith("body.") for name in initial):
            return replace(runtime.make_extractor(run.model, self._data), build=lambda: network)
        body = add_prefix("body", network.body.state_dict()) | network.standardize.state_dict()
        key = hash_values(runtime.hash_model(run.model), hash_tensors(body))
        return FeatureExtractor(lambda: network, key, runtime, runtime.cache_directory)
