"""A paragraph of methods for a paper, which states the pipeline as it ran."""

from importlib.metadata import version

from heldout.core.console import format_count
from heldout.reporting.contents import Report

_OPTIMIZERS = {"adamw": "AdamW", "sgd": "SGD", "muon": "Muon"}
_TUNED_LAYERS = {
    "all": "all layers",
    "last_few": "the last quarter of the layers",
    "last": "the last layer",
}


def write_methods(report: Report) -> str:
    parts = (_describe_split, _describe_training, _describe_interval)
    return " ".join(
        [*(describe(report) for describe in parts), f"We used heldout {version('heldout')}."]
    )


def _describe_split(report: Report) -> str:
    split, test, numbers = report.params.split, report.headline, report.split.numbers
    rows = numbers["rows"]
    text = (
        f"We used {rows['train']:,} training, {rows['val']:,} validation and {rows['test']:,} test "
        "images."
    )
    if names := split.test_sites or split.test_groups:
        text += (
            " The test set was "
            f"{format_count(len(names), 'whole site' if split.test_sites else 'named group')}."
        )
    elif "test" in numbers.get("published_splits", ()):
        text += " The test set was the published one."
    strata = "class" if test.task == "classification" else "quantile of the target"
    text += (
        f" Splits that the data did not define were drawn at random, stratified by {strata} (seed "
        f"{split.seed})."
    )
    if test.groups < test.n:
        text += (
            " Related images stayed in one split; the test set had "
            f"{format_count(test.groups, 'group')}."
        )
    if dropped := rows.get("dropped"):
        text += (
            f" We excluded {format_count(dropped, 'image')} for conflicting labels or relatives in "
            "another split."
        )
    return text


def _describe_training(report: Report) -> str:
    model, train, numbers = report.params.model, report.params.train, report.train.numbers
    origin = "pretrained" if model.is_pretrained else "randomly initialized"
    text = f"The model was a {origin} {model.name}"
    text += f" at {numbers['resolution']} pixels." if numbers.get("resolution") else "."
    if head := numbers.get("solved_head"):
        text += (
            f" A head on its frozen features was fitted to convergence ({head}), with its form and "
            "penalty selected on training rows."
        )
    if numbers.get("best_epoch"):
        text += (
            f" We trained {_TUNED_LAYERS[model.tune]} with {_OPTIMIZERS[train.optimizer]} (peak "
            f"learning rate {train.lr:g}, batch size {train.batch_size}, at most "
            f"{format_count(train.max_epochs, 'epoch')}, seed {report.params.seed})"
        )
        if operations := report.params.augment.active:
            text += f" and augmentation ({', '.join(operations)})"
        selection = (
            f"had the lowest validation {train.monitor}" if train.patience else "was the last"
        )
        text += f", and kept epoch {numbers['best_epoch']}, which {selection}."
    if report.headline.task == "classification":
        text += " Probabilities were calibrated by temperature scaling on the validation set."
    return text


def _describe_interval(report: Report) -> str:
    test = report.headline
    if test.low is None:
        text = "The test set does not support a valid confidence interval on the error."
    elif test.task == "regression":
        text = (
            "The 95% interval on the RMSE is a gamma interval on the mean squared error over "
            "independent groups, widened for one further large error."
        )
    elif test.groups < test.n:
        text = (
            "The 95% interval on the error is a beta interval over groups, with a jackknife "
            "variance and one added group at each extreme (after Fay and Feuer 1997)."
        )
    else:
        text = "The 95% interval on the error is exact (Clopper-Pearson)."
    if test.looks == 1:
        return f"{text} One model was scored on the test set."
    return (
        f"{text} In all, {test.looks} models were scored on test rows of this data set, and "
        "intervals carry a Bonferroni correction for that."
    )
