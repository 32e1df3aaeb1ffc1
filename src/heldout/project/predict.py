"""`heldout predict`: from image files to a table."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from heldout.core.console import format_count, print_status
from heldout.core.errors import UserError
from heldout.core.files import check_replaceable, record_output, write_csv, write_rows
from heldout.data.images.errors import DecodeError
from heldout.data.raw import Split
from heldout.data.sources.file_scan import find_images
from heldout.data.split.history import find_splits
from heldout.inference.columns import OUT_OF_DISTRIBUTION
from heldout.inference.model import Model
from heldout.inference.novelty import FLAGGED_FRACTION
from heldout.inference.predict import load_model
from heldout.project.model_status import describe_stale_model


def predict(
    paths: Sequence[Path],
    output: Path | None,
    models: Path,
    force: bool = False,
    probabilities: bool = False,
    device: str = "auto",
) -> None:
    """Write a row for each readable image, and then raise UserError if any was unreadable.

    Args:
        paths: Image files, and directories of them.
        output: The CSV to write; None writes to standard output. A failure never replaces a file.
        models: The model directory.
        force: Whether to replace an `output` that is not an unedited earlier output.
        probabilities: Whether to add a column for each class.
        device: A value of `train.device`.
    """
    if output and not force:
        check_output(output)
    if not (files := find_images(paths)):
        raise UserError(f"There are no images in {', '.join(map(str, paths))}.")
    predictor = load_model(models, device)
    columns = ["path", *predictor.list_columns(probabilities)]
    if warning := describe_stale_model(models):
        _print_note(warning)
    is_replacing = bool(output and output.exists() and output.stat().st_size)
    digests: list[int] = []
    flags: list[bool] = []

    def iterate_rows() -> Iterator[list[object]]:
        predictions = predictor.iterate_predictions(files, probabilities)
        for file, prediction in zip(files, predictions, strict=True):
            if isinstance(prediction, DecodeError):
                _print_note(f"Skipped {file}: {prediction}")
                continue
            digests.append(prediction.pixel_digest)
            flags.append(prediction.cells.get(OUT_OF_DISTRIBUTION, False))
            cells = prediction.cells.values()
            yield [str(file), *(str(c).lower() if isinstance(c, bool) else c for c in cells)]
        if is_replacing and len(digests) < len(files):
            raise UserError(
                f"{format_count(len(files) - len(digests), 'file')} could not be read, so {output} "
                "is unchanged. Choose a new --output to get the other rows."
            )

    if output:
        write_csv(output, columns, iterate_rows())
        record_output(output)
        print_status(f"Wrote {format_count(len(digests), 'prediction')} to {output}.")
    else:
        write_rows(sys.stdout, columns, iterate_rows())
        sys.stdout.flush()
    for note in _describe_known_images(predictor.model, np.array(digests, np.uint64)):
        _print_note(note)
    if predictor.model.detector:
        _print_note(
            f"{sum(flags):,} of {format_count(len(flags), 'image')} out of distribution: unlike "
            f"the training images. About {FLAGGED_FRACTION:.0%} of similar images are flagged too."
        )
    if unreadable_count := len(files) - len(digests):
        raise UserError(
            f"{format_count(unreadable_count, 'file')} could not be read; the rest are done."
        )


def check_output(path: Path) -> None:
    """Raise UserError if writing `path` needs `--force`."""
    try:
        check_replaceable(path)
    except UserError as error:
        raise UserError(f"--output: {str(error).removesuffix('.')}, or add --force.") from None


def _describe_known_images(model: Model, digests: np.ndarray) -> Iterator[str]:
    splits = find_splits(digests)
    splits[np.isin(digests, model.used_rows["val"])] = Split.VAL
    splits[np.isin(digests, model.used_rows["train"])] = Split.TRAIN
    notes = {
        Split.TRAIN: ("training image", "Predictions for those overstate the model's accuracy."),
        Split.VAL: ("validation image", "Those selected and calibrated the model."),
        Split.TEST: ("test image", "Choosing a model by those predictions biases the test figure."),
    }
    for split, (noun, consequence) in notes.items():
        if count := int(np.count_nonzero(splits == split)):
            yield f"The inputs include {format_count(count, noun)}. {consequence}"


def _print_note(message: str) -> None:
    """Standard output may carry the table."""
    print(message, file=sys.stderr)
