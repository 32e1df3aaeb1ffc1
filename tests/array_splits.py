"""Development and test data from arrays, without a split history."""

import numpy as np

from heldout.config.split import SplitParams
from heldout.data.sources.arrays import read_examples
from heldout.data.split.splitting import split_examples


def split_arrays(images, targets, *, groups=None, task=None, params=None):
    raw = read_examples(np.asarray(images), targets, groups, task=task)
    result = split_examples(raw, params or SplitParams())
    return result.dev, result.test
