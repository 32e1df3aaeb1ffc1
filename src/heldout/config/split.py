"""The `split` section of `params.yaml`."""

import math
from typing import Self

from pydantic import model_validator

from heldout.config.base import MAX_SEED, Natural, Positive, Settings, param


class SplitParams(Settings):
    seed: Natural = param(0, "a new value draws a new test set", le=MAX_SEED)
    train: Positive = param(0.6, "fraction of the rows to train on", lt=1)
    val: Positive = param(0.2, "fraction to validate on", lt=1)
    test: Positive = param(0.2, "fraction to test on, unless the source has a test set", lt=1)
    test_groups: tuple[str, ...] = param((), "names of the groups to test on")
    test_sites: tuple[str, ...] = param((), "values of data.site_column to test on")
    find_duplicates: bool = param(True, "group near duplicates, bursts and video frames")
    find_rotations: bool = param(True, "group copies that were rotated about their center")
    find_keypoints: bool = param(True, "group crops and overlapping views by keypoint matches")
    find_names: bool = param(True, "group by a shared part of the file name, if images agree")
    find_sequences: bool = param(True, "group consecutive photos, by file number or EXIF time")
    use_backbone: bool = param(True, "test names and sequences on pretrained features too")

    @model_validator(mode="after")
    def _check_fractions(self) -> Self:
        if not math.isclose(total := self.train + self.val + self.test, 1, abs_tol=1e-6):
            raise ValueError(f"train, val and test add up to {total:g}; make them add up to 1.")
        return self
