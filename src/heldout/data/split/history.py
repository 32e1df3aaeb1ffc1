"""The split history, through which no edit of the data moves a trained image into the test set.

An image is recognized by its pixels, then by its path without the extension, then by its
appearance. The record holds 64-bit digests of these, never a name or an image.
"""

import base64
from collections.abc import Iterable
from typing import Any

import numpy as np

from heldout.config.data import USER_SOURCES, DataParams
from heldout.config.split import SplitParams
from heldout.core import records
from heldout.core.console import print_status
from heldout.core.files import hash_values
from heldout.core.rng import make_rng
from heldout.data.identity import Digests, hash_appearance, hash_names, hash_stems, match_appearance
from heldout.data.raw import Raw, Split, SplitCodes
from heldout.data.split.assignment import get_given_splits, get_split_fractions
from heldout.data.split.stratify import UNASSIGNED

Entry = dict[str, Any]

_RECORD = "parts"
_UNKNOWN = np.int8(Split.DROPPED)
"""Sorts after every split, so that the minimum over matches is the most exposed split."""
_MIN_SHARED_FRACTION = 0.05


class SplitHistory:
    """The recorded splits of the rows of `raw`, under one seed and grouping."""

    def __init__(self, raw: Raw, split: SplitParams, data: DataParams) -> None:
        self._raw, self._given = raw, get_given_splits(raw, split)
        self._fractions = get_split_fractions(self._given, split)
        self._seed, self._fraction_key = split.seed, [split.train, split.val, split.test]
        # Under a new grouping nearly every group would hold a training image, and none would be
        # left to test on. So it draws a new split, as a new seed does.
        grouping = data.group_column, data.group_pattern
        self._setting = hash_values(split.seed, split.test_groups, split.test_sites, grouping)
        self._keys = {"pixels": raw.contents if len(raw.contents) else raw.fingerprints}
        if len(raw.contents):
            self._keys |= {"files": raw.fingerprints, "appearance": hash_appearance(raw.sketches)}
        if raw.schema.source in USER_SOURCES:
            self._keys["stems"] = hash_stems(raw.ids.tolist())

        entries = records.read_entries(_RECORD)
        self._all = [entry for entry in entries if "pixels" in entry]
        self._own = [entry for entry in self._all if entry["setting"] == self._setting]
        fields = split.model_dump(include={"seed", "train", "val", "test", "test_groups"})
        format_1 = hash_values(fields, grouping, list(self._fractions))
        self._format_1 = [entry for entry in entries if entry["setting"] == format_1]

    def load_assignments(self) -> SplitCodes:
        """Return each row's earlier split, or `UNASSIGNED`."""
        splits = self._match_rows(self._own)
        if self._format_1:
            splits = np.where(splits == _UNKNOWN, self._match_format_1(), splits)
        if (splits != _UNKNOWN).any() and self._own and not self._has_current_fractions():
            self._release_excess(splits)
        return np.where(splits == _UNKNOWN, np.int8(UNASSIGNED), splits)

    def save_assignments(self, splits: SplitCodes) -> None:
        """Record the rows whose pixels or name are new, or that moved to a more exposed split."""
        is_valid = (splits != UNASSIGNED) & (splits != Split.DROPPED)
        is_new = splits < _look_up(self._keys["pixels"], self._own, "pixels")
        if "stems" in self._keys:
            is_new |= splits < _look_up(self._keys["stems"], self._own, "stems")
        if not (rows := is_valid & is_new).any() and self._has_current_fractions():
            return
        related = [entry["dataset"] for entry in self._find_related()]
        entry = {
            "dataset": min(
                related, default=hash_values(np.sort(self._keys["pixels"])[:64].tolist())
            ),
            "setting": self._setting,
            "fractions": self._fraction_key,
            "splits": base64.b64encode(splits[rows].astype(np.int8).tobytes()).decode(),
        }
        encoded = {
            kind: base64.b64encode(keys[rows].astype("<u8").tobytes()).decode()
            for kind, keys in self._keys.items()
        }
        records.add_entry(_RECORD, entry | encoded)

    def _has_current_fractions(self) -> bool:
        return any(entry["fractions"] == self._fraction_key for entry in self._own)

    def _match_rows(self, entries: list[Entry]) -> SplitCodes:
        splits = _look_up(self._keys["pixels"], entries, "pixels")
        if "stems" in self._keys:
            by_stem = _look_up(self._keys["stems"], entries, "stems")
            splits = np.where(splits == _UNKNOWN, by_stem, splits)
        if "appearance" in self._keys and (unknown := splits == _UNKNOWN).any():
            # Only a recorded image that is gone can have been converted and renamed at once.
            entries = [entry for entry in entries if "appearance" in entry]
            is_gone = ~np.isin(_decode(entries, "pixels"), self._keys["pixels"])
            known, values = _decode(entries, "appearance"), _decode(entries, "splits", "i1")
            queries = self._keys["appearance"][unknown]
            splits[unknown] = match_appearance(
                queries, known[is_gone], values[is_gone], int(_UNKNOWN)
            )
        return splits

    def _match_format_1(self) -> SplitCodes:
        """Format 1 knew an image by its file's bytes, then by its path."""
        splits = np.full(len(self._raw), _UNKNOWN)
        for kind, keys in (
            ("names", hash_names(self._raw.ids.tolist())),
            ("bytes", self._raw.fingerprints),
        ):
            for split in sorted(self._fractions, reverse=True):
                known = _decode([entry[kind] for entry in self._format_1], split.name.lower())
                splits[np.isin(keys, known)] = split
        return splits

    def _find_related(self) -> list[Entry]:
        """Return the entries of this data set under any setting."""
        # An entry is tested alone, and skipped if its data set is known to be related.
        related: dict[str, Entry] = {}
        for entry in sorted(self._all, key=lambda entry: -len(entry["splits"])):
            size = min(len(_decode([entry], "pixels")), len(self._raw))
            if entry["dataset"] not in related and size:
                matches = np.count_nonzero(self._match_rows([entry]) != _UNKNOWN)
                if matches > _MIN_SHARED_FRACTION * size:
                    related[entry["dataset"]] = entry
        return list(related.values())

    def _release_excess(self, splits: SplitCodes) -> None:
        """After a change of fractions, shrink each held-out split that is now too large."""
        raw, is_pool = self._raw, self._given == Split.TRAIN
        strata = raw.schema.task.get_strata(raw.targets)
        groups = np.unique(raw.groups, return_inverse=True)[1]
        priorities = make_rng(self._seed, "release").permutation(len(raw))[groups]
        for split, replacement in (Split.TEST, _UNKNOWN), (Split.VAL, Split.TRAIN):
            fraction = self._fractions.get(split, 0) / sum(self._fractions.values())
            available = np.count_nonzero(is_pool & (splits >= split))
            if split == Split.TEST and available < 0.9 * fraction * is_pool.sum():
                print_status(
                    "The test set cannot grow to split.test, because the other images were trained "
                    "or validated on. Add images, or change split.seed to draw a new split."
                )
            for stratum in np.unique(strata[is_pool & (splits == split)]):
                members = is_pool & (strata == stratum)
                rows = np.flatnonzero(members & (splits == split))
                keep = min(max(1, round(fraction * members.sum())), len(rows))
                splits[rows[priorities[rows] > np.sort(priorities[rows])[keep - 1]]] = replacement


def find_splits(pixels: Digests) -> SplitCodes:
    """Return `TEST` for each pixel digest that a test set has held, else its recorded split."""
    entries = [entry for entry in records.read_entries(_RECORD) if "pixels" in entry]
    splits = _look_up(pixels, entries, "pixels", order=(Split.TRAIN, Split.VAL, Split.TEST))
    return np.where(splits == _UNKNOWN, np.int8(UNASSIGNED), splits)


def find_data_sets(pixels: Digests) -> tuple[set[str], Digests]:
    """Return the ids of the data sets that hold these images, and all their files' digests."""
    entries = [entry for entry in records.read_entries(_RECORD) if "pixels" in entry]
    ids = {
        entry["dataset"] for entry in entries if np.isin(pixels, _decode([entry], "pixels")).any()
    }
    files = (
        _decode([e], "files" if "files" in e else "pixels") for e in entries if e["dataset"] in ids
    )
    return ids, np.concatenate([pixels, *files])


def _look_up(
    keys: Digests,
    entries: list[Entry],
    kind: str,
    order: Iterable[Split] = (Split.TEST, Split.VAL, Split.TRAIN),
) -> SplitCodes:
    """Return each key's recorded split; of several, the last in `order`."""
    entries = [entry for entry in entries if kind in entry]
    known, values = _decode(entries, kind), _decode(entries, "splits", "i1")
    splits = np.full(len(keys), _UNKNOWN)
    for split in order:
        splits[np.isin(keys, known[values == split])] = split
    return splits


def _decode(entries: list[Entry], kind: str, dtype: str = "<u8") -> Any:
    return np.frombuffer(b"".join(base64.b64decode(entry[kind]) for entry in entries), dtype)
