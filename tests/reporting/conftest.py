"""A report with every kind of content, and with names that mean something to HTML and TeX."""

import numpy as np
import pytest

from heldout.config.params import Params
from heldout.core.findings import (
    Advice,
    Finding,
    Gallery,
    Headline,
    Matrix,
    Plot,
    Series,
    Table,
    Thumbnail,
)
from heldout.reporting.contents import Report


@pytest.fixture(scope="session")
def names():
    return ["<b>cat</b>", '"><img src=x>', "$\\frac{a$", "猫", "قطة", "_a & b", "=1+1", "long" * 40]


@pytest.fixture(scope="session")
def report(names):
    epochs = np.arange(1, 21)
    curves = Plot(
        name="error",
        title="Error by epoch",
        x_label="Epoch",
        y_label="Error",
        percent=True,
        marks={"best epoch": 17},
        series=[
            Series(label=label, x=epochs.tolist(), y=(0.2 / epochs + floor).tolist())
            for label, floor in (("training", 0), ("validation", 0.02))
        ],
    )
    images = [Thumbnail.of(np.eye(28, dtype=np.uint8)[..., None] * 255, name) for name in names]
    counts = (40 * np.eye(len(names), dtype=int) + np.eye(len(names), k=1, dtype=int)).tolist()
    confusion = Matrix(
        name="confusion",
        title="Confusion matrix",
        x_label="Predicted",
        y_label="True",
        labels=names,
        counts=counts,
    )
    rows = [[names[i % len(names)], i, 0.125, None] for i in range(1000)]
    table = Table(
        title="By class", columns=["class", "n", "error", "-"], rows=rows, percent=["error"]
    )

    def study(title, gain):
        advice = Advice(action=f"Try {title}.", gain=gain)
        return Finding(title=title, verdict=names[0], runs=6, advice=advice, tables=[table])

    studies = {"small": study("dropout", 0.002), "large": study("more data", 0.011)}
    indices = {"data": {"path": "/photos"}, "model": {"weights": "/disk/w.safetensors"}}
    return Report(
        Params.parse(
            {**indices, "cluster": {"address": "head:1"}, "studies": dict.fromkeys(studies)}
        ),
        Headline(
            task="classification",
            error=0.031,
            low=0.0212,
            high=0.0437,
            baseline_error=0.9,
            n=1000,
            groups=1000,
            looks=1,
            generalizes="yes",
            summary="With a test error of 3.10%, the model clearly beats guessing.",
        ),
        evaluate=Finding(title="Test", verdict="Scored once.", figures=[confusion], tables=[table]),
        train=Finding(
            title="Training",
            verdict="The gap is 2 points.",
            numbers={"fit": "no clear gap", "best_epoch": 17},
            figures=[
                curves,
                Gallery(name="mistakes", title="Confident mistakes", pictures=images),
            ],
        ),
        split=Finding(
            title="Data check",
            numbers={"rows": {"train": 3000, "val": 1000, "test": 1000}},
            verdict=f"Skipped {names[-1]}.jpg.",
        ),
        memorize=Finding(title="Memorization", verdict="It fits random labels."),
        studies=studies,
    )
