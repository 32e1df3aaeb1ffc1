"""The test set. An import contract keeps this module from training and studies."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from heldout.data.dataset import Examples


@dataclass(frozen=True, eq=False)
class TestData(Examples):
    __test__ = False

    fingerprints: NDArray[np.uint64]
    """The digest of each file's bytes."""
