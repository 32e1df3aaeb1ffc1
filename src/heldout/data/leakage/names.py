"""Groups from file names: a shared patient or source stem, where the images bear it out.

Every prefix, suffix and field of the names is a candidate key. A key is accepted if the images
that share it are more similar than a permutation of the names would make them.
"""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from heldout.data.dataset import Rows
from heldout.data.leakage.appearance import combine_features
from heldout.data.leakage.linking import NO_LINKS, Evidence, count_members, link_equal
from heldout.data.leakage.neighbors import Floats
from heldout.data.raw import Mask

MIN_EFFECT = 0.62
"""The least mean of 1 - p over images, where p ranks an image's closest namesake. Chance is 0.5."""
MIN_Z_SCORE = 4.0

_MIN_GROUPS = 6
_LARGE_GROUP_SIZE = 30
_MIN_LARGE_GROUP_KAPPA = 0.6
_MAX_WORD_GROUP_SIZE = 100
_PREFIX_BONUS = 0.1
_MAX_FIELDS = 6
_MAX_SCHEMES = 3
_ANCHOR_COUNT = 400
_HASH = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?=\d*[a-f])[0-9a-f]{16,}")
_FIELD = re.compile(r"[^\W_]+")
_NUMBER = re.compile(r"\d+")


class _Candidate(NamedTuple):
    description: str
    is_prefix: bool
    texts: list[str]
    keys: Rows
    """An integer for each of `texts`, and -1 for a row without a key."""


class _Support(NamedTuple):
    """One entry for each anchor that has a namesake."""

    anchors: Rows
    scores: NDArray[np.float64]
    kappa: float
    """The fraction of anchors whose nearest image is a namesake, beyond chance."""

    @property
    def effect(self) -> float:
        return float(self.scores.mean()) if len(self.scores) else 0.5

    @property
    def is_strong(self) -> bool:
        # A uniform score has variance 1 / 12, and the two anchors of a pair are one observation.
        z_score = (self.effect - 0.5) * np.sqrt(12 * len(self.scores) / 2)
        return self.effect >= MIN_EFFECT and bool(z_score >= MIN_Z_SCORE)


class _NameTest:
    """The similarities of a sample of queries, the anchors, to all database rows."""

    def __init__(self, features: Floats, strata: Rows, is_query: Mask, is_database: Mask) -> None:
        rng = np.random.default_rng(0)
        self._anchors = rng.permutation(np.flatnonzero(is_query))[:_ANCHOR_COUNT]
        self._similarities = features[self._anchors] @ features.T
        self._similarities += rng.random(len(features), np.float32) * 1e-5  # breaks ties
        self._similarities[np.arange(len(self._anchors)), self._anchors] = -np.inf
        self._similarities[:, ~is_database] = -np.inf
        self._strata = strata

    def measure_support(self, keys: Rows, same_class: bool, known: Rows | None = None) -> _Support:
        """Rank namesakes within or across classes, ignoring the pairs that `known` keys link."""
        anchors, scores, hits, chances = [], [], [], []
        for anchor, similarities in zip(self._anchors, self._similarities, strict=True):
            if keys[anchor] < 0:
                continue
            is_rival = (self._strata == self._strata[anchor]) == same_class
            is_rival &= similarities > -np.inf
            if known is not None and known[anchor] >= 0:
                is_rival &= known != known[anchor]
            namesakes = similarities[is_rival & (keys == keys[anchor])]
            if 0 < len(namesakes) < (rival_count := np.count_nonzero(is_rival)):
                rank = np.count_nonzero(is_rival & (similarities > namesakes.max()))
                # The probability that as many random rivals all rank below the best namesake.
                survival = np.cumprod(1 - len(namesakes) / (rival_count - np.arange(rank + 1)))
                anchors.append(anchor)
                scores.append((survival[-1] + (survival[-2] if rank else 1)) / 2)
                hits.append(rank == 0)
                chances.append(len(namesakes) / rival_count)
        kappa = (sum(hits) - sum(chances)) / max(len(hits) - sum(chances), 1)
        return _Support(np.array(anchors, np.int64), np.array(scores), float(kappa))


def find_name_links(
    queries: Rows, database: Rows, ids: NDArray[np.str_], features: list[Floats], strata: Rows
) -> Evidence:
    """Link `queries` to the rows of `database` that share a key which the images support."""
    rows, links, notes = np.union1d(queries, database), [NO_LINKS], []
    for _ in range(_MAX_SCHEMES):  # a data set can mix several naming schemes
        is_query, is_database = np.isin(rows, queries), np.isin(rows, database)
        if not is_query.any() or not is_database.any():
            break
        if not (candidates := list(_list_candidates(ids[rows].tolist(), strata[rows]))):
            break
        values = combine_features(features, rows, strata[rows])
        test = _NameTest(values, strata[rows], is_query, is_database)
        if (selection := _select_keys(candidates, test, strata[rows])) is None:
            break
        keys, note = selection
        has_key = keys >= 0
        if queries is database:
            links.append(link_equal(rows[has_key], keys[has_key]))
        else:
            partners = np.full(keys.max() + 2, -1)
            partners[keys[has_key & is_database]] = rows[has_key & is_database]
            links.append(np.stack([rows, partners[keys]], axis=1)[is_query & (partners[keys] >= 0)])
        notes.append(note)
        rows = rows[~has_key]
    return Evidence(np.concatenate(links), " ".join(notes))


def _select_keys(
    candidates: list[_Candidate], test: _NameTest, strata: Rows
) -> tuple[Rows, str] | None:
    """Return the best supported keys, coarsened while the images support that too."""
    options = []
    for candidate in candidates:
        within, across = (test.measure_support(candidate.keys, same) for same in (True, False))
        support = within if within.is_strong else across
        # Numbering often restarts in each class, so a key spans classes only on evidence.
        keys = candidate.keys if across.is_strong else _combine_keys(candidate.keys, strata)
        if support.is_strong and _is_plausible(candidate, keys, support):
            options.append((candidate, keys, support))
    if not options:
        return None
    options.sort(key=lambda option: -option[2].effect - _PREFIX_BONUS * option[0].is_prefix)
    best = options[0]
    for option in sorted(options, key=lambda option: -len(np.unique(option[1]))):
        has_key = best[1] >= 0
        is_nested = len(np.unique(_combine_keys(best[1], option[1])[has_key])) == len(
            np.unique(best[1][has_key])
        )
        if is_nested and test.measure_support(option[1], True, known=best[1]).is_strong:
            best = option
    candidate, keys, support = best

    # Names of another form, such as plain numbers among patient ids, need their own support.
    forms = np.unique(
        [re.sub(r"[^\W_]+", _abstract_field, t) for t in candidate.texts], False, True
    )[1]
    for form in np.unique(forms[support.anchors]):
        scores = support.scores[forms[support.anchors] == form]
        if len(scores) >= 20 and scores.mean() < (0.5 + MIN_EFFECT) / 2:
            keys = np.where(forms == form, -1, keys)
    note = (
        f"Images that share {candidate.description} score {support.effect:.2f} for similarity; "
        "shuffled names score 0.50."
    )
    return (keys, note) if (keys >= 0).any() else None


def _is_plausible(candidate: _Candidate, keys: Rows, support: _Support) -> bool:
    """Return whether the keys can be specimens, as opposed to sites, breeds or viewpoints."""
    has_key = keys >= 0
    size = np.median(count_members(keys[has_key]))
    has_number = np.mean([bool(_NUMBER.search(text)) for text in candidate.texts if text]) > 0.5
    return bool(
        len(np.unique(keys[has_key])) >= _MIN_GROUPS * (1 if candidate.is_prefix else 2)
        and (size <= _LARGE_GROUP_SIZE or support.kappa >= _MIN_LARGE_GROUP_KAPPA)
        and (size <= _MAX_WORD_GROUP_SIZE or has_number)
    )


def _list_candidates(ids: list[str], strata: Rows) -> Iterator[_Candidate]:
    """Yield each distinct way to key the rows in which some rows share a key."""
    columns: dict[tuple[str, bool], list[str]] = {}
    for index, name in enumerate(ids):
        for description, is_prefix, text in _list_keys(PurePosixPath(name.casefold())):
            if (description, is_prefix) not in columns:
                columns[description, is_prefix] = [""] * len(ids)
            columns[description, is_prefix][index] = text
    class_sizes, seen = count_members(strata), set()
    for (description, is_prefix), texts in sorted(columns.items(), key=lambda item: not item[0][1]):
        numbers = {"": -1}
        keys = np.array([numbers.setdefault(text, len(numbers) - 1) for text in texts])
        cell_sizes = count_members(_combine_keys(keys, strata))
        is_class_name = (2 * cell_sizes > class_sizes) & (class_sizes >= 12)
        keys[np.isin(keys, keys[is_class_name]) | (count_members(keys) == 1)] = -1
        if np.count_nonzero(keys >= 0) >= _MIN_GROUPS and keys.tobytes() not in seen:
            seen.add(keys.tobytes())
            yield _Candidate(description, is_prefix, texts, keys)


def _list_keys(path: PurePosixPath) -> Iterator[tuple[str, bool, str]]:
    """Yield (description, whether it is a prefix, key) for one file."""
    # Random hashes become letters, so that their digits do not count as numbers.
    stem = _HASH.sub(lambda match: match[0].translate(_HASH_LETTERS), path.stem)
    fields, numbers = list(_FIELD.finditer(stem)), list(_NUMBER.finditer(stem))
    yield "the whole name", True, stem
    yield "a directory", True, str(path.parent)
    for count, number in enumerate(numbers[:_MAX_FIELDS], 1):
        yield f"the name up to number {count}", True, stem[: number.end()]
        yield f"number {count} of the name", False, number[0]
        yield f"number {count} from the end of the name", False, numbers[-count][0]
    for count, field in enumerate(fields[:_MAX_FIELDS], 1):
        yield f"the name up to field {count}", True, stem[: field.end()]
        yield f"the name before field {count} from the end", True, stem[: fields[-count].start()]
        yield f"the name from field {count} on", False, stem[field.start() :]
        yield f"field {count} of the name", False, field[0]
        yield f"field {count} from the end of the name", False, fields[-count][0]


_HASH_LETTERS = str.maketrans("0123456789-", "ghijklmnopq")


def _abstract_field(match: re.Match[str]) -> str:
    """Return a field with its numbers, or a field without numbers, replaced by a wildcard."""
    return _NUMBER.sub("#", match[0]) if _NUMBER.search(match[0]) else "*"


def _combine_keys(keys: Rows, others: Rows) -> Rows:
    """Return a key for each distinct pair, and -1 where `keys` has none."""
    pairs = np.unique(keys * (others.max() + 2) + others, return_inverse=True)[1]
    return np.where(keys < 0, -1, pairs)
