"""Groups from named groups and detected links, and the rows that leak under a given split."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from heldout.data.dataset import Rows
from heldout.data.leakage.linking import (
    NO_LINKS,
    Links,
    Relations,
    count_members,
    link_equal,
    merge_groups,
    renumber,
)
from heldout.data.raw import Mask, Raw, Split, SplitCodes

_STRONG_KINDS = ("near", "rotated", "keypoints")
_WEAK_KINDS = ("time", "sequence", "view")
_MIN_SIZE_LIMIT = 3


@dataclass(frozen=True)
class Grouping:
    groups: Rows
    """Named and detected groups, merged. None spans two published splits."""
    detected: Rows
    """The groups without the user's names."""
    copies: Rows
    """The groups by images and file names alone, without order and views."""
    images: Rows
    """Equal for rows with identical pixels."""
    given: SplitCodes
    links: Links
    """The links that must not span two splits."""
    is_cut: Mask
    """The rows of chains that were cut because they hold half of a class or more."""

    @classmethod
    def from_relations(cls, raw: Raw, given: SplitCodes, relations: Relations) -> Self:
        """Merge along identical images and names without limit, then copies, then the rest."""
        rows = np.arange(len(raw))
        images = renumber(raw.contents.view(np.int64)) if len(raw.contents) else rows
        class_sizes = count_members(subdivide(raw.schema.task.get_strata(raw.targets), given))

        def select_links(*kinds: str, is_crossing: bool = False) -> Links:
            links = np.concatenate([relations.links.get(kind, NO_LINKS) for kind in kinds])
            return np.asarray(links[np.not_equal(*given[links].T) == is_crossing])

        certain = np.concatenate([link_equal(rows, subdivide(images, given)), select_links("name")])
        strong, weak = select_links(*_STRONG_KINDS), select_links(*_WEAK_KINDS)
        run_sizes = count_members(merge_groups(rows, weak))

        def merge_links(groups: Rows) -> tuple[Rows, Rows, Mask]:
            groups = merge_groups(groups, certain)
            copies, is_cut = _merge_with_limit(groups, strong, class_sizes, (class_sizes + 2) // 3)
            # Runs that copies tie together would otherwise end as three groups to a class.
            limits = np.minimum(run_sizes + class_sizes // 10, (class_sizes + 2) // 3)
            return _merge_with_limit(copies, weak, class_sizes, limits)[0], copies, is_cut

        groups, _, is_cut = merge_links(subdivide(raw.groups, given))
        detected, copies, _ = merge_links(rows)
        crossing = select_links("name", *_STRONG_KINDS, *_WEAK_KINDS, is_crossing=True)
        return cls(groups, detected, copies, images, given, np.vstack([strong, crossing]), is_cut)

    def find_copied(self, splits: SplitCodes) -> Mask:
        """Return the rows that have a detected relative in an earlier split.

        Rows whose split is `DROPPED` are ignored. A link to another published split marks the
        row and all its `copies`; a link within a cut chain marks only the row.
        """
        links = np.concatenate([self.links, self.links[:, ::-1]])
        later, earlier = links[
            splits[links[:, 0]] > get_earliest(splits, self.images)[links[:, 1]]
        ].T
        is_copied = find_later(splits, self.images) & (splits < Split.DROPPED)
        is_crossing = find_later(self.given, self.images) & is_copied
        is_crossing[later[self.given[later] > self.given[earlier]]] = True
        is_copied[later] = True
        identical = subdivide(self.images, splits)
        is_copied = np.isin(identical, identical[is_copied])
        is_copied |= np.isin(self.copies, self.copies[is_crossing])
        return is_copied & (splits < Split.DROPPED)


def _merge_with_limit(
    groups: Rows, links: Links, class_sizes: Rows, limits: Rows
) -> tuple[Rows, Mask]:
    """Merge along `links`. A chain of half a class or more is cut to `limits`, and marked."""
    unlimited = merge_groups(groups, links)
    largest_class, sizes = np.zeros(len(groups), np.int64), count_members(unlimited)
    np.maximum.at(largest_class, unlimited, class_sizes)
    is_oversized = 2 * sizes >= largest_class[unlimited]
    limits = np.where(is_oversized, limits.clip(min=_MIN_SIZE_LIMIT), len(groups))
    limited = merge_groups(groups, links, limits) if is_oversized.any() else unlimited
    return limited, count_members(limited) < sizes


def subdivide(groups: Rows, sides: SplitCodes | Mask) -> Rows:
    """Return `groups`, split where they span `sides`."""
    return renumber(groups * len(Split) + sides)


def get_earliest(splits: SplitCodes, groups: Rows) -> SplitCodes:
    """Return, for each row, the earliest split of any row of its group."""
    earliest = np.full(groups.max() + 1, Split.DROPPED, np.int8)
    np.minimum.at(earliest, groups, splits)
    return earliest[groups]


def find_later(splits: SplitCodes, groups: Rows) -> Mask:
    """Return the rows, other than dropped ones, whose group has a row in an earlier split."""
    return (get_earliest(splits, groups) < splits) & (splits < Split.DROPPED)
