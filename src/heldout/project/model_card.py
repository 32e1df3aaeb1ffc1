"""The model card of an exported model, in Markdown. It contains no file names or images."""

import re
from importlib.metadata import version
from pathlib import Path
from typing import Any

from heldout.core import paths
from heldout.core.files import read_json
from heldout.inference.model import Model
from heldout.inference.onnx_export import list_outputs


def load_test_metrics(project: Path, model: Model) -> dict[str, Any] | None:
    """Return the project's test metrics and verdict, or None unless they are those of `model`."""
    verdict, metrics = project / paths.VERDICT, project / paths.TEST_METRICS
    if verdict.exists() and metrics.exists() and read_json(verdict)["model"] == model.digest:
        return {**read_json(metrics), "summary": read_json(verdict)["summary"]}
    return None


def format_model_card(
    model: Model, file_name: str, test_metrics: dict[str, Any] | None, difference: float
) -> str:
    """Return the card of the ONNX file `file_name`, which is within `difference` of PyTorch."""
    sections = {
        "Test result": _describe_test(model, test_metrics),
        "Data": _describe_data(model),
        "Input and output": _describe_interface(model, difference),
        "Limits": _describe_limits(model),
    }
    origin = "with pretrained weights" if model.params.is_pretrained else "trained from scratch"
    parts = [
        f"# {_escape(file_name)}",
        f"An image {model.schema.task.name} model: {_escape(model.params.name)}, {origin}. "
        f"Exported by heldout {version('heldout')}; model digest `{model.digest}`.",
        *(f"## {title}\n\n{text}" for title, text in sections.items()),
    ]
    return "\n\n".join(parts) + "\n"


def _describe_test(model: Model, metrics: dict[str, Any] | None) -> str:
    if metrics is None:
        return (
            "This model has no test figure: the project holds no evaluation of these weights. Run "
            "`dvc repro`, and export again."
        )
    task = model.schema.task
    low, high = metrics.get("error_low"), metrics.get("error_high")
    interval = "the test set is too small or too clustered for an interval"
    if low is not None and high is not None:
        interval = f"95% interval {task.format_error(low)} to {task.format_error(high)}"
    text = (
        f"The test {task.error_name} is {task.format_error(metrics['error'])} on "
        f"{metrics['n']:,.0f} images ({interval}). A constant prediction gets "
        f"{task.format_error(metrics['baseline_error'])}."
    )
    if (balanced_accuracy := metrics.get("balanced_accuracy")) is not None:
        text += f" The balanced accuracy is {balanced_accuracy:.2%}."
    if (count := metrics.get("evaluation_count", 1)) > 1:
        text += f" The interval allows for the {count:,.0f} models that this test set has scored."
    return f"{text}\n\nDoes it generalize? {_escape(metrics['summary'])}"


def _describe_data(model: Model) -> str:
    task, training = model.schema.task, model.training
    text = f"The data source is `{model.schema.source}`."
    if training:
        text += (
            f" The model was trained on {training['train_count']:,} images, and selected and "
            f"calibrated on {training['val_count']:,} others (validation {task.error_name} "
            f"{task.format_error(training['val_error'])})."
        )
    header = "Class | Training images" if task.is_categorical else "Target | Training mean"
    rows = [
        f"| {index} | {_escape(name)} | {value:,.{12 if task.is_categorical else 6}g} |"
        for index, (name, value) in enumerate(zip(task.columns, model.baseline, strict=True))
    ]
    return "\n".join([text, "", f"| Output column | {header} |", "|---|---|---|", *rows])


def _describe_interface(model: Model, difference: float) -> str:
    height, width, _ = model.schema.shape
    outputs = ", ".join(map(_escape, list_outputs(model.schema)))
    key = "classes" if model.schema.task.is_categorical else "targets"
    return (
        f"- The input `images` is uint8 RGB, batch x {height} x {width} x 3. Apply the EXIF "
        f"orientation, and resize the whole image to {width} x {height} (width x height) with "
        "Pillow's bilinear filter, without cropping. Normalization is inside the file.\n"
        f"- Outputs: {outputs}. The metadata key `{key}` lists the columns as JSON.\n"
        f"- At export, the file and PyTorch differed by at most {difference:.1g}."
    )


def _describe_limits(model: Model) -> str:
    limits = [
        "The test figure holds for images from the same sources as the test set. Another camera, "
        "site or population can be much worse, so measure it on such images first.",
        "The file answers for any image, including one unlike all training images. Only `heldout "
        "predict` and `heldout.load_model` flag those as out of distribution.",
    ]
    if model.schema.task.is_categorical:
        limits.append(
            f"Probabilities are calibrated for the validation images and their class frequencies "
            f"(temperature {model.temperature:.3g})."
            if model.training
            else "Probabilities are not calibrated."
        )
    if model.params.is_pretrained:
        limits.append(
            "The license of the pretrained weights applies to this file. If their training data "
            "included the test images, the test figure is optimistic."
        )
    return "\n".join(f"- {limit}" for limit in limits)


def _escape(text: str) -> str:
    """Keep a user's text from being read as Markdown or HTML."""
    return re.sub(r"([\\`*\[\]<>|&~$]|\b_|_\b)", r"\\\1", " ".join(text.split()))
