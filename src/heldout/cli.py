"""The `heldout` command. Each subcommand imports what it needs, so `--help` is instant."""

import re
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from heldout.core import paths
from heldout.core.console import format_count, print_status
from heldout.core.errors import UserError, handle_cli_errors
from heldout.core.startup import configure_interpreter, skip_teardown

_EXISTING = click.Path(exists=True, path_type=Path)


def _add_layout_options[F: Callable[..., Any]](command: F) -> F:
    """Add the options that say how to read a data set. Each sets the `data` key of its name."""
    options = [
        click.option("--table", metavar="FILE", multiple=True, help="The table of labels."),
        click.option("--file-column", metavar="C", help="The column of file names."),
        click.option(
            "--target-column",
            metavar="C",
            multiple=True,
            help="The column to predict, directory:N or name:N.",
        ),
        click.option("--group-column", metavar="C", help="The column of specimens, or none."),
        click.option("--site-column", metavar="C", help="The column of labs or cameras, or none."),
        click.option("--split-column", metavar="C", help="The column of splits, or none."),
        click.option("--task", type=click.Choice(["classification", "regression"])),
        click.option("--exclude", metavar="GLOB", multiple=True, help="Files to leave out."),
        click.option("--validation-as-test", is_flag=True, help="Test on the validation split."),
        click.option("--bands", metavar="N,N,N", help="The bands or pages of each TIFF to use."),
        click.option("--decimal", type=click.Choice([".", ","]), help="The table's decimal mark."),
        click.option("--encoding", metavar="NAME", help="The table's encoding, such as cp1251."),
        click.option("--max-skipped", type=float, help="The fraction that may be unusable."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.group()
@click.version_option(package_name="heldout")
def main() -> None:
    """Find out whether an image model generalizes. `dvc repro` runs the pipeline."""


def run_cli() -> None:
    """The entry point of the installed command."""
    configure_interpreter()
    with skip_teardown():
        main()


@main.command()
@click.argument("directory", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--data", type=click.Path(path_type=Path), help="Your directory of images, or your table."
)
@click.option("--preset", metavar="NAME", help="The preset, if not the one that suits the data.")
@_add_layout_options
@handle_cli_errors()
def init(directory: Path, data: Path | None, preset: str | None, **options: Any) -> None:
    """Make a project of your own."""
    from heldout.project.init import init

    init(directory, data, preset, **options)


@main.command()
@handle_cli_errors()
def upgrade() -> None:
    """Bring a project up to the installed version of heldout."""
    from heldout.project.upgrade import upgrade_project

    upgrade_project()


@main.command()
@click.argument("name")
@handle_cli_errors()
def preset(name: str) -> None:
    """Switch params.yaml to a preset.

    NAME is mnist-5k, mnist, fashion-mnist, cifar10, photos, small-images, finetune, course or
    zhang2017.
    """
    from heldout.project.presets import switch_preset

    print_status(f"params.yaml is now the preset {name}. The old one is in {switch_preset(name)}.")


@main.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=_EXISTING)
@click.option("--output", type=click.Path(dir_okay=False, path_type=Path), help="A CSV to write.")
@click.option("--force", is_flag=True, help="Replace --output even if it was edited.")
@click.option("--probabilities", is_flag=True, help="Add a column for each class.")
@click.option("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps.")
@click.option("--models", type=click.Path(path_type=Path), default=paths.MODELS, show_default=True)
@handle_cli_errors()
def predict(
    paths: tuple[Path, ...],
    output: Path | None,
    force: bool,
    probabilities: bool,
    device: str,
    models: Path,
) -> None:
    """Apply the trained model to images, or directories of them."""
    from heldout.project.predict import predict

    predict(paths, output, models, force, probabilities, device)


@main.command()
@click.option("--output", type=click.Path(dir_okay=False, path_type=Path), default="model.onnx")
@click.option("--force", is_flag=True, help="Replace the files even if they were edited.")
@click.option("--models", type=click.Path(path_type=Path), default=paths.MODELS, show_default=True)
@handle_cli_errors()
def export(output: Path, force: bool, models: Path) -> None:
    """Write the trained model as ONNX, with a model card beside it."""
    from heldout.project.export import export_model

    export_model(output, models, force)


@main.command()
@click.argument("path", type=click.Path(path_type=Path))
@click.option(
    "--predictions",
    metavar="CSV",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A table with path and prediction for the test images.",
)
@click.option(
    "--output",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    default="heldout-audit",
    show_default=True,
)
@_add_layout_options
def audit(path: Path, predictions: tuple[Path, ...], output: Path, **options: Any) -> None:
    """Check a data set for leaks and shortcuts, and score predictions made elsewhere.

    Exits with 0 if no leak is found, 1 if one is, and 2 on any failure.
    """
    try:
        with handle_cli_errors(exit_code=2):
            from heldout.project.audit import run_audit

            has_leak = run_audit(path, predictions, output, **options)
    except Exception:  # Python's own exit code would mean a leak
        traceback.print_exc()
        sys.exit(2)
    sys.exit(int(has_leak))


@main.command()
@click.argument("revisions", metavar="[REV]...", nargs=-1)
@handle_cli_errors()
def compare(revisions: tuple[str, ...]) -> None:
    """Compare DVC experiments or commits with the first, on their stored validation predictions.

    With no REV, every experiment of the last commit is compared with that commit.
    """
    from heldout.evaluation.compare import compare_revisions

    print_status(compare_revisions(revisions))


@main.command()
@click.option("--calibrate", is_flag=True, help="Measure the tolerance over five seeds instead.")
@handle_cli_errors(exit_code=2)
def verify(calibrate: bool) -> None:
    """Retrain the last commit from nothing, and compare.

    Exits with 0 if the results are the same, 1 if they drifted, and 2 if it could not run.
    """
    from heldout.project import verify

    try:
        if calibrate:
            verify.calibrate()
        elif not verify.verify():
            sys.exit(1)
    except (KeyError, TypeError, ValueError) as error:  # a crash's exit code would mean drift
        raise UserError(
            f"The committed results cannot be read ({error!r}). Commit new ones."
        ) from None


@main.command()
@handle_cli_errors()
def sync() -> None:
    """Bring MLflow up to date from the project's files."""
    from heldout.tracking.mlflow_sync import sync_mlflow

    print_status(f"MLflow is up to date; {format_count(sync_mlflow()[1], 'run')} written.")


@main.command()
@click.option("--port", type=click.IntRange(1, 65535), default=5000, show_default=True)
@handle_cli_errors()
def ui(port: int) -> None:
    """Serve MLflow's UI on this project's runs."""
    from heldout.project.ui import serve

    serve(port)


@main.command()
@handle_cli_errors()
def clean() -> None:
    """Delete stored runs and checkpoints. Records and MLflow's runs stay."""
    for file in paths.get_run_cache_directory().rglob("*"):
        if re.fullmatch(r"\.?[0-9a-f]{32}\b.*", file.name) and file.is_file():
            file.unlink()
    print_status("The stored runs and checkpoints are gone.")


@main.command()
@click.option("--vc-dim", type=int, required=True, help="The VC dimension of the hypothesis set.")
@click.option("--n", type=int, help="The number of training examples.")
@click.option("--delta", type=float, default=0.05, show_default=True, help="The chance of failure.")
@click.option("--epsilon", type=float, help="Also give the N that this penalty needs.")
@handle_cli_errors()
def bound(vc_dim: int, n: int | None, delta: float, epsilon: float | None) -> None:
    """Print the VC penalty: how far the true error may lie above the training error."""
    from heldout.theory import sample_complexity, vc_penalty

    if n is None and epsilon is None:
        raise UserError("Give --n for the penalty, or --epsilon for the N that it needs.")
    lines = []
    if n is not None:
        penalty = vc_penalty(vc_dim, n, delta)
        lines.append(f"{penalty:.4f}")
        if penalty >= 1:
            lines.append("This bound is vacuous: no error rate can exceed it.")
    if epsilon is not None:
        needed = sample_complexity(vc_dim=vc_dim, epsilon=epsilon, delta=delta)
        lines.append(f"A penalty of {epsilon:g} needs N = {needed}.")
    print_status("\n".join(lines))
