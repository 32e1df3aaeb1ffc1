"""The search for relatives: every enabled kind of evidence, within and across published splits.

Each published split is searched by itself, and then against the earlier ones. So no row of a later
split affects what is found in an earlier one.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from heldout.config.data import DataParams
from heldout.config.split import SplitParams
from heldout.core.errors import UserError
from heldout.data.dataset import Images, Rows, Schema
from heldout.data.leakage import sequences, similarity
from heldout.data.leakage.appearance import FeatureFunction, compute_pixel_features
from heldout.data.leakage.duplicates import DuplicateSearch, find_exact
from heldout.data.leakage.linking import (
    NO_LINKS,
    Evidence,
    Links,
    PairSearch,
    Relations,
    count_members,
    deduplicate_links,
    merge_groups,
)
from heldout.data.leakage.names import find_name_links
from heldout.data.leakage.orders import Order, list_orders, order_rows
from heldout.data.raw import Raw, Split, SplitCodes

MIN_SIDE = 64
"""Smaller images have too few keypoints, and gain nothing from a backbone."""

_MIN_PACKED_SIDE = 112


def find_relations(
    raw: Raw,
    given: SplitCodes,
    params: SplitParams,
    data: DataParams,
    compute_features: FeatureFunction | None = None,
) -> Relations:
    """Return the links between related rows of `raw`.

    Args:
        raw: All examples.
        given: The published split of each row.
        params: The switches for each kind of evidence.
        data: Where the files are, for keypoints at a higher resolution than `raw`'s.
        compute_features: A pretrained backbone. If it raises `UserError`, pixels are used alone.
    """
    search = _Search(raw, given, raw.schema.task.get_strata(raw.targets))
    relations, dev_rows = search.relations, np.flatnonzero(given != Split.TEST)
    schema = raw.fit_schema(dev_rows, data.bit_depth)
    sizes = _get_original_sizes(raw)
    is_large = bool(len(dev_rows)) and np.median(sizes[dev_rows].max(axis=1)) >= MIN_SIDE
    relations.links["exact"] = find_exact(raw.contents)

    thumbnails, methods = np.asarray(raw.sketches), ["colors", "thumbnails"]
    with threadpool_limits(1):  # the products are small, so each core takes whole blocks of them
        if params.find_duplicates:
            measure = similarity.describe_shifted, similarity.correlate_shifted
            search.add_visual(
                "near", DuplicateSearch(thumbnails, search.strata, *measure).find_links
            )
        if params.find_rotations:
            measure = similarity.describe_rotated, similarity.correlate_rotated
            rotations = DuplicateSearch(thumbnails, search.strata, *measure)
            search.add_visual("rotated", rotations.find_links)
        if params.find_keypoints and is_large:
            from heldout.data.leakage.keypoints import KeypointSearch

            images = _read_images(raw, schema, sizes, data)
            search.add_keypoints(KeypointSearch(search.strata, images, sizes).find_links)
            methods.append("keypoints")

    pixels = raw.get_images(np.arange(len(raw)), schema) if len(raw.deep_rows) else raw.images
    relations.features += compute_pixel_features(pixels, thumbnails)
    reason = f"The images are under {MIN_SIDE} pixels, too small for keypoints or a backbone."
    if is_large:
        reason = f"A backbone needs split.use_backbone and a data.image_size of {MIN_SIDE} or more."
    if is_large and compute_features and params.use_backbone and max(schema.shape) >= MIN_SIDE:
        try:
            backbone = compute_features(pixels)
        except UserError:
            reason = "The backbone's weights could not be downloaded."
        else:
            relations.features.append(backbone)
            methods.append("a pretrained backbone")
            reason = ""
    relations.method = (
        f"The search used {', '.join(methods[:-1])} and {methods[-1]}. {reason}".strip()
    )

    if params.find_names:
        search.add_names()
    if params.find_sequences:
        search.add_sequences()
    if "keypoints" in relations.links:
        search.add_views()
    return relations


@dataclass
class _Search:
    raw: Raw
    given: SplitCodes
    strata: Rows
    relations: Relations = field(default_factory=Relations)
    views: Links = field(default_factory=NO_LINKS.copy)

    def add_visual(self, kind: str, find_links: PairSearch) -> None:
        """Search one row for each distinct image, so that copies do not fill the neighbors."""
        sides = [
            rows[np.sort(np.unique(self.raw.contents[rows], return_index=True)[1])]
            for rows in self._split_sides(np.arange(len(self.raw)))
        ]
        results = _search_sides(sides, find_links)
        self._add_evidence(kind, results)
        self.relations.links[kind] = self._remove_known(self.relations.links.pop(kind))
        self.views = np.concatenate([self.views, *(result.views for result in results)])

    def add_keypoints(self, find_links: PairSearch) -> None:
        """Search by keypoints. They fill gigabytes, so they are kept only if a chain may be cut."""
        self.add_visual("keypoints", find_links)
        rows = np.flatnonzero(self.given == Split.TRAIN)
        sizes = count_members(self._merge_known(rows)[rows])
        if (4 * sizes > count_members(self.strata[rows])).any():
            self.relations.find_overlaps = find_links

    def add_views(self) -> None:
        """Add views, except between rows whose groups are known from names or order."""
        is_known = self.raw.group_names != ""
        for rows in self._get_name_links().ravel(), *self.relations.ordered_rows:
            is_known[rows] = True
        is_crossing = np.not_equal(*self.given[self.views].T)
        is_kept = ~is_known[self.views].all(axis=1)
        is_kept |= is_crossing & (self.raw.group_names[self.views] == "").any(axis=1)
        self.relations.links["view"] = self._remove_known(self.views[is_kept])

    def add_names(self) -> None:
        def find_links(queries: Rows, database: Rows) -> Evidence:
            features = self.relations.features
            return find_name_links(queries, database, self._mask_targets(), features, self.strata)

        unnamed_rows = np.flatnonzero(self.raw.group_names == "")
        self._add_evidence("name", _search_sides(self._split_sides(unnamed_rows), find_links))

    def add_sequences(self) -> None:
        """Search the rows that neither the user nor their file names put in a group."""
        raw, relations = self.raw, self.relations
        is_open = raw.group_names == ""
        is_open[self._get_name_links()] = False
        sides = self._split_sides(np.flatnonzero(is_open))
        for order in list_orders(raw):

            def find_links(queries: Rows, database: Rows, order: Order = order) -> Evidence:
                rows = np.union1d(queries, database)
                if queries is not database:
                    is_query = np.isin(np.arange(len(raw)), queries)
                    ordered = order_rows(raw, rows, order.by_name, is_mixed=False)
                    return sequences.link_interleaved(
                        ordered, is_query, relations.features, self.strata
                    )
                groups = self._merge_known(rows)
                ordered = order_rows(raw, rows, order.by_name, is_mixed=True)
                if not any(sequences.is_mixed(s, relations.features, self.strata) for s in ordered):
                    ordered = order_rows(raw, rows, order.by_path, is_mixed=False)
                runs = sequences.find_runs(ordered, relations.features, groups, self.strata)
                relations.ordered_rows.append(runs.ordered_rows)
                return runs.evidence

            self._add_evidence(order.kind, _search_sides(sides, find_links))

    def _add_evidence(self, kind: str, results: list[Evidence]) -> None:
        relations, links = self.relations, (result.links for result in results)
        relations.links[kind] = deduplicate_links(np.concatenate([NO_LINKS, *links]))
        relations.notes[kind] = next((result.note for result in results if result.note), "")
        relations.warning += next((result.warning for result in results if result.warning), "")

    def _merge_known(self, rows: Rows) -> Rows:
        """Return the groups of all rows, by the links found so far among `rows`."""
        links = np.concatenate(list(self.relations.links.values()))
        return merge_groups(np.arange(len(self.raw)), links[np.isin(links, rows).all(axis=1)])

    def _remove_known(self, links: Links) -> Links:
        """Return the `links` between distinct images that no other kind holds."""
        known = deduplicate_links(np.concatenate(list(self.relations.links.values())))
        links = deduplicate_links(np.concatenate([known, links]))[len(known) :]
        return np.asarray(links[np.not_equal(*self.raw.contents[links].T)])

    def _get_name_links(self) -> Links:
        """Return the links by name that lie within a published split."""
        links = self.relations.links.get("name", NO_LINKS)
        return np.asarray(links[np.equal(*self.given[links].T)])

    def _split_sides(self, rows: Rows) -> list[Rows]:
        return [rows[self.given[rows] == split] for split in np.unique(self.given[rows])]

    def _mask_targets(self) -> NDArray[np.str_]:
        """Return the ids without numbers that equal a regression target, such as an age."""
        raw = self.raw
        if raw.schema.task.is_categorical:
            return raw.ids
        patterns = [rf"(?<![\d.])0*{re.escape(f'{value:g}')}(?!\d)" for value in raw.targets[:, 0]]
        masked = [re.subn(p, "", name, count=1) for p, name in zip(patterns, raw.ids, strict=True)]
        is_masked = np.array([count for _, count in masked])[self.given != Split.TEST]
        return np.array([name for name, _ in masked]) if is_masked.mean() > 0.9 else raw.ids


def _search_sides(sides: list[Rows], find_links: PairSearch) -> list[Evidence]:
    pairs = [(rows, rows) for rows in sides] + [(b, a) for a, b in combinations(sides, 2)]
    return [find_links(queries, database) for queries, database in pairs]


def _get_original_sizes(raw: Raw) -> Rows:
    """Return each row's width and height before packing."""
    if "widths" not in raw.extras:
        return np.tile(raw.schema.shape[1::-1], (len(raw), 1))
    return np.stack([raw.extras["widths"], raw.extras["heights"]], axis=1)


def _read_images(raw: Raw, schema: Schema, sizes: Rows, data: DataParams) -> Iterator[Images]:
    """Yield each row's image at any aspect ratio, from its file if the packed one is too small."""
    from heldout.data.images.parallel_decode import decode_for_schema
    from heldout.data.leakage.geometry import SIDE

    if schema.source == "arrays" or min(schema.shape[:2]) >= min(
        _MIN_PACKED_SIDE, int(sizes.max())
    ):
        for rows in np.array_split(np.arange(len(raw)), len(raw) // 256 + 1):
            yield from raw.get_images(rows, schema)
        return
    paths = [Path(data.path, name) for name in raw.ids.tolist()]
    for path, image in decode_for_schema(schema.but({"shape": (SIDE, SIDE, 1)}), paths):
        if isinstance(image, Exception):
            raise UserError(f"{path}: {image}. Restore it, or run dvc repro download.")
        yield image
