"""Conversion of a model to ONNX, checked against PyTorch."""

import io
import json
import logging
import warnings
from contextlib import redirect_stderr
from importlib.util import find_spec
from typing import Any

import numpy as np
import onnx
import torch
from PIL import Image
from torch import Tensor, nn

from heldout.core.errors import UserError
from heldout.data.dataset import Images, Schema
from heldout.inference.device import DeviceConfig
from heldout.inference.model import Model
from heldout.inference.predict import compute_model_outputs
from heldout.metrics.tasks import compute_log_softmax

TOLERANCE = 1e-3
"""Of a probability, or of a value in standard deviations of its target."""

_MAX_BYTES = 2**31  # protobuf's limit for one file


def list_outputs(schema: Schema) -> dict[str, slice]:
    """Return the network's output columns for each output of the ONNX graph."""
    start = schema.main_outputs
    outputs = {"probabilities" if schema.task.is_categorical else "values": slice(0, start)}
    for head in (head for head in schema.heads if not head.main):
        name = f"{'probabilities' if head.classes else 'values'}_{head.name}"
        outputs[name], start = slice(start, start + head.width), start + head.width
    return outputs


class _ExportedModel(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.network, self.schema = model.network, model.schema
        self.output_columns = list_outputs(model.schema)
        self.scales = model.network.spread.clone()
        self.scales[: model.schema.main_outputs] /= model.temperature

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        if self.schema.shape[2] == 1:  # Pillow's fixed-point luminance, which float32 holds exactly
            weighted = (images.float() * torch.tensor([19595.0, 38470, 7471])).sum(3, keepdim=True)
            images = ((weighted + 32768) / 65536).floor()
        outputs = self.network(images) * self.scales + self.network.centre
        return tuple(
            outputs[:, columns].softmax(dim=1) if name.startswith("prob") else outputs[:, columns]
            for name, columns in self.output_columns.items()
        )


def convert_to_onnx(model: Model) -> bytes:
    """Return `model`, which is on the CPU, as an ONNX file with a dynamic batch size."""
    schema, name = model.schema, model.params.name
    if sum(tensor.nbytes for tensor in model.network.state_dict().values()) >= _MAX_BYTES:
        raise UserError(f"{name} exceeds the 2 GiB of one ONNX file. Use heldout.load_model.")
    model.network.to(memory_format=torch.contiguous_format)
    example = torch.zeros(2, *schema.shape[:2], 3, dtype=torch.uint8)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            program = torch.onnx.export(
                _ExportedModel(model).eval(),
                (example,),
                input_names=["images"],
                output_names=list(list_outputs(schema)),
                dynamic_shapes=({0: torch.export.Dim("batch")},),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0][:240]
        raise UserError(
            f"PyTorch cannot export {name} to ONNX ({reason}). Use heldout.load_model."
        ) from None
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    metadata = {"classes" if schema.task.is_categorical else "targets": schema.task.columns}
    metadata |= {f"classes_{h.name}": h.classes for h in schema.heads if h.classes and not h.main}
    program.model.metadata_props.update({key: json.dumps(names) for key, names in metadata.items()})
    content: bytes = program.model_proto.SerializeToString()
    return content


def measure_difference(content: bytes, model: Model, images: Images) -> float:
    """Return the largest difference between the ONNX file and PyTorch, in `TOLERANCE`'s units.

    Args:
        content: The ONNX file.
        model: The model that it was converted from.
        images: RGB images at the model's size.
    """
    packed = images
    if model.schema.shape[2] == 1:
        packed = np.stack([np.atleast_3d(Image.fromarray(image).convert("L")) for image in images])
    outputs = compute_model_outputs(model, packed, DeviceConfig())
    actual_outputs = _open_session(content).run(None, {"images": images})
    differences = []
    for (name, columns), actual in zip(
        list_outputs(model.schema).items(), actual_outputs, strict=True
    ):
        expected = outputs[:, columns]
        if name.startswith("probabilities"):
            expected = np.exp(compute_log_softmax(expected))
        # A float32 value far from 0 cannot be closer than its spacing.
        errors = np.abs(actual - expected) - np.abs(np.spacing(actual))
        differences.append(np.max(errors / model.network.spread[columns].numpy()))
    return float(np.max([0, *differences]))


def _open_session(content: bytes) -> Any:
    if find_spec("onnxruntime") is None:  # it has no build for the newest Python
        from onnx.reference import ReferenceEvaluator

        return ReferenceEvaluator(onnx.load_from_string(content))
    import onnxruntime

    return onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
