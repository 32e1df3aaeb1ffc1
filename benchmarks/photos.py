"""Compare the preset `photos` with logistic regression, and measure its out-of-distribution flag.

    python -m benchmarks.photos DIRECTORY DIRECTORY...

Each directory has a subdirectory of images for each class. Its images, at most 600, are split at
random: 60% train, 20% validate and 20% test.
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

from heldout.config.params import Params
from heldout.data.dataset import DevData, Head, Schema
from heldout.data.images.parallel_decode import pack_for_schema
from heldout.data.sources.file_scan import find_images
from heldout.inference.predict import Predictor
from heldout.project.presets import read_preset
from heldout.training.fit import fit
from heldout.training.run import Run
from heldout.training.runtime import RuntimeConfig
from heldout.training.saved_model import build_model

_MAX_IMAGE_COUNT = 600
_UNRELATED_IMAGE_COUNT = 40  # from each other directory


def measure(files: list[Path], unrelated: dict[str, list[Path]]) -> str:
    params = Params.parse(read_preset("photos"))
    run, runtime = Run.from_params(params), RuntimeConfig.from_params(params.train)
    classes, labels = np.unique([file.parent.name for file in files], return_inverse=True)
    shape = (params.data.image_size, params.data.image_size, 3)
    schema = Schema(
        source="folder", shape=shape, heads=[Head(name="class", classes=classes.tolist())]
    )
    images = np.stack([packed.pixels for packed in pack_for_schema(schema, files)])
    train_count, dev_count = round(0.6 * len(files)), round(0.8 * len(files))
    rows = np.arange(dev_count)
    targets = labels[rows, None].astype(float)
    data = DevData(schema, images[rows], targets, rows.astype(str), rows, rows >= train_count)

    result = fit(run, data, runtime)
    predictor = Predictor(build_model(run, result, data, runtime), runtime)
    extractor = runtime.make_extractor(run.with_resolution(result.resolution).model, data)
    features = extractor.extract(images)
    reference = LogisticRegression(max_iter=2000).fit(features[:train_count], labels[:train_count])
    reference_error = 1 - reference.score(features[train_count:], labels[train_count:])
    test = predictor.predict(images[dev_count:])
    predicted = np.r_[classes[result.val_outputs.argmax(axis=1)], test["prediction"]]
    error = np.mean(predicted != classes[labels[train_count:]])
    flagged = ", ".join(
        f"{name} {predictor.predict(other)['out_of_distribution'].mean():.0%}"
        for name, other in unrelated.items()
    )
    return (
        f"{len(files)} | {result.resolution} | {result.solved_head} | {error:.1%} | "
        f"{reference_error:.1%} | {test['out_of_distribution'].mean():.1%} | {flagged}"
    )


def main(directories: list[Path]) -> None:
    samples = {}
    for directory in directories:
        files = sorted(find_images([directory]))
        order = np.random.default_rng(0).permutation(len(files))[:_MAX_IMAGE_COUNT]
        samples[directory] = [files[index] for index in order]
    print("data | images | side | head | error | logistic | test flagged | unrelated flagged")
    for directory, files in samples.items():
        unrelated = {
            key.name: other[:_UNRELATED_IMAGE_COUNT]
            for key, other in samples.items()
            if key != directory
        }
        print(directory.name, "|", measure(files, unrelated), flush=True)


if __name__ == "__main__":
    main([Path(argument) for argument in sys.argv[1:]])
