"""A run that solves the head on a frozen, pretrained backbone."""

import numpy as np
import torch

from heldout.core.errors import UserError
from heldout.data.dataset import DevData
from heldout.metrics.tasks import Values
from heldout.training.losses import compute_target_scales, get_output_scales
from heldout.training.noise import randomize_images, randomize_targets
from heldout.training.result import EpochMetrics, Result
from heldout.training.run import Run
from heldout.training.runtime import RuntimeConfig
from heldout.training.solved_head import solve_head


def solve_probe(key: str, run: Run, data: DevData, runtime: RuntimeConfig) -> Result:
    """Return the result of the solved head, whose history is one step in epoch 0.

    With `run.stop_at` the head interpolates the training rows. With `run.trace` the trace holds
    cross-validated soft errors. On cached features this builds no backbone.
    """
    schema, (rows, val_rows) = data.schema, run.rows(data)
    images = randomize_images(data, np.union1d(rows, val_rows), run.noise)
    features = runtime.make_extractor(run.model, data).extract(images, np.r_[rows, val_rows])
    if not np.isfinite(features).all():
        raise UserError(f"model.weights: the features of {run.model.name} are not finite.")
    targets = randomize_targets(data, run.noise)[rows]
    scales = compute_target_scales(schema, targets)
    solved = solve_head(
        features[: len(rows)],
        (targets - scales[0]) / scales[1],
        data.groups[rows],
        schema.heads,
        kinds=("linear", "kernel") if run.model.head == "auto" else (run.model.head,),
        class_weights=run.train.class_weights,
        interpolate=run.stop_at is not None,
    )
    centre, spread = get_output_scales(schema, scales)

    def rescale(outputs: torch.Tensor) -> Values:
        return (outputs.double() * spread + centre).numpy()

    outputs = torch.cat([solved.layer(batch) for batch in torch.from_numpy(features).split(4096)])
    train_outputs, val_outputs = outputs[: len(rows)], rescale(outputs[len(rows) :])
    metrics = EpochMetrics(
        epoch=0,
        steps=1,
        train=schema.task.compute_metrics(rescale(train_outputs), targets),
        val=schema.task.compute_metrics(val_outputs, data.targets[val_rows]),
    )
    held_out = torch.where(solved.held_out_outputs.isnan(), train_outputs, solved.held_out_outputs)
    trace = [schema.task.compute_soft_errors(rescale(held_out), targets)] if run.trace else []
    weights = {f"head.{name}": tensor for name, tensor in solved.layer.state_dict().items()}
    return Result(
        key=key,
        best=metrics,
        history=[metrics],
        parameters=sum(parameter.numel() for parameter in solved.layer.parameters()),
        val_outputs=val_outputs,
        trace=np.array(trace),
        weights=weights | {"centre": centre, "spread": spread},
        resolution=run.model.fixed_resolution,
        solved_head=next((f"{c.kind}, penalty {c.penalty:.2g}" for c in solved.choices), None),
    )
