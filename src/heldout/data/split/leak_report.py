"""The evidence for detected groups, outliers and shortcuts, as a finding."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from heldout.config.split import SplitParams
from heldout.core.console import format_count
from heldout.core.findings import Cell, Figure, Finding, Gallery, Table, Thumbnail
from heldout.data.dataset import Rows, Schema
from heldout.data.leakage.linking import NO_LINKS, Relations, count_members
from heldout.data.leakage.shortcuts import Shortcut
from heldout.data.raw import Mask, Raw, Split
from heldout.data.split.assignment import Assignment, assign_by_image
from heldout.data.split.grouping import get_earliest
from heldout.metrics.tasks import compute_known_mean

EVIDENCE_KINDS = {
    "exact": ("identical pixels", None),
    "near": ("near duplicates and bursts", "split.find_duplicates"),
    "rotated": ("rotated copies", "split.find_rotations"),
    "keypoints": ("keypoint matches", "split.find_keypoints"),
    "name": ("file names", "split.find_names"),
    "time": ("consecutive capture times", "split.find_sequences"),
    "sequence": ("consecutive file names", "split.find_sequences"),
    "view": ("similar views", "split.find_keypoints"),
}
"""The description of each kind of link, and the param that turns it off."""

_SAMPLES_PER_KIND = 4
_IMAGES_PER_SAMPLE = 4
_OUTLIERS_SHOWN = 12
_TABLE_ROWS = 30
_THUMBNAIL_SIDE = 96


def report_leaks(
    raw: Raw,
    relations: Relations,
    assignment: Assignment,
    shortcuts: dict[str, Shortcut],
    schema: Schema,
    params: SplitParams,
) -> Finding:
    """Return the evidence. No test image is shown, and none enters a measurement."""
    numbers: dict[str, Any] = {
        f"{kind}_pairs": len(relations.links.get(kind, NO_LINKS)) for kind in EVIDENCE_KINDS
    }
    if not relations.method:
        summary = "A published data set is used as it is, with no search for duplicates."
        return Finding(
            title="Evidence", verdict=summary, numbers=numbers | {"leak_summary": summary}
        )
    from heldout.data.leakage.diagnostics import compare_neighbor_errors, find_outliers

    grouping, task = assignment.grouping, raw.schema.task
    dev_rows = np.flatnonzero(assignment.splits < Split.TEST)
    is_detected = count_members(grouping.detected) > 1
    outliers = find_outliers(relations.features, grouping.detected, dev_rows)
    numbers |= {
        "detected_groups": len(np.unique(grouping.detected[is_detected])),
        "grouped_images": int(is_detected.sum()),
        "dropped_relatives": int(assignment.copied.sum()),
        "outliers": len(outliers),
        "search": relations.method,
    }
    numbers["leak_summary"] = _summarize_groups(numbers)
    sentences = [numbers["leak_summary"], relations.method, relations.warning]
    if cut_count := int(grouping.is_cut.sum()):
        sentences.append(
            f"{cut_count:,} images form chains of half a class or more, which were cut."
        )
    if is_detected[dev_rows].any() and len(np.unique(grouping.groups[dev_rows])) > 1:
        splits = assign_by_image(raw, dev_rows, params)
        is_leaked = get_earliest(splits, grouping.groups[dev_rows]) == Split.TRAIN
        rate = compute_known_mean(is_leaked[splits == Split.TEST] * 1.0)
        errors = compare_neighbor_errors(raw, relations.features, dev_rows, grouping.groups)
        numbers["by_image"] = {"leak_rate": rate, "error": errors[0], "grouped_error": errors[1]}
        sentences.append(
            f"In a split by image, {rate:.0%} of test images would have a relative in training, "
            f"and a nearest-neighbor model would claim an {task.error_name} of "
            f"{task.format_error(errors[0])} where a split by group gives "
            f"{task.format_error(errors[1])} (on training and validation rows)."
        )
    paragraphs = [
        " ".join(filter(None, sentences)),
        " ".join(_describe_shortcuts(shortcuts, schema)),
    ]
    tables = [_make_evidence_table(relations, params), _make_shortcut_table(shortcuts, schema)]
    if len(outliers):
        paragraphs.append(
            f"Check {format_count(len(outliers), 'outlier')}, far from the other images."
        )
        rows: list[list[Cell]] = [[name] for name in raw.ids[outliers[:_TABLE_ROWS]].tolist()]
        tables.append(Table(title="Outliers, farthest first", columns=["image"], rows=rows))

    is_hidden = assignment.assigned == Split.TEST
    links = np.concatenate([grouping.links, grouping.links[:, ::-1]])
    is_hidden[links[is_hidden[links[:, 0]], 1]] = True
    is_hidden = np.isin(grouping.images, grouping.images[is_hidden])
    shown_outliers = outliers[~is_hidden[outliers]][:_OUTLIERS_SHOWN]
    galleries: list[Figure] = [
        Gallery(
            name="duplicates",
            title="Sample groups",
            caption="Up to four images of each group, and no test image. groups.csv lists "
            "every link.",
            pictures=list(_sample_groups(raw, relations, assignment, is_hidden, schema)),
        ),
        Gallery(
            name="outliers",
            title="Outliers",
            caption="They stay in the data. List a file under data.exclude to leave it out.",
            pictures=[_make_strip(raw, rows, "", schema) for rows in shown_outliers[:, None]],
        ),
    ]
    return Finding(
        title="Evidence",
        verdict="\n".join(filter(None, paragraphs)),
        numbers=numbers,
        tables=tables,
        figures=[each for each in galleries if isinstance(each, Gallery) and each.pictures],
    )


def _summarize_groups(numbers: dict[str, Any]) -> str:
    kinds = [text for kind, (text, _) in EVIDENCE_KINDS.items() if numbers[f"{kind}_pairs"]]
    if not kinds:
        return "No duplicates or unnamed groups were found."
    parts = []
    if numbers["detected_groups"]:
        groups = format_count(numbers["detected_groups"], "detected group")
        parts.append(f"{numbers['grouped_images']:,} images form {groups}, each within one split")
    if numbers["dropped_relatives"]:
        images = format_count(numbers["dropped_relatives"], "held-out image")
        parts.append(f"{images} with a relative in an earlier split had to be dropped")
    return f"{', and '.join(parts) or 'Related images were found'} ({', '.join(kinds)})."


def _describe_shortcuts(shortcuts: dict[str, Shortcut], schema: Schema) -> Iterator[str]:
    remarks = {
        "metadata": "A model can use that shortcut and ignore the subject.",
        "border": "Unless the subject fills the frame, that is a shortcut.",
        "color": "Color is often a fair cue.",
    }
    for name, result in shortcuts.items():
        if result["detected"]:
            error, baseline = (
                schema.task.format_error(value or 0)
                for value in (result["error"], result["baseline_error"])
            )
            yield (
                f"The {name} alone ({result['cue']}) gives an {schema.task.error_name} of {error}, "
                f"against a baseline of {baseline}. {remarks[name]}"
            )


def _make_evidence_table(relations: Relations, params: SplitParams) -> Table:
    rows: list[list[Cell]] = []
    for kind, (description, key) in EVIDENCE_KINDS.items():
        if kind in relations.links:
            links, note = relations.links[kind], relations.notes.get(kind) or None
            rows.append([description, len(links), len(np.unique(links)), note, key])
        elif key and not getattr(params, key.removeprefix("split.")):
            rows.append([description, None, None, "Turned off.", key])
    columns = ["evidence", "links", "images", "test", "turned off by"]
    return Table(title="Evidence for groups", columns=columns, rows=rows)


def _make_shortcut_table(shortcuts: dict[str, Shortcut], schema: Schema) -> Table:
    columns = ["probe", "best cue", schema.task.error_name, "baseline", "detected"]
    rows: list[list[Cell]] = [
        [name, s["cue"], s["error"], s["baseline_error"], "yes" if s["detected"] else "no"]
        for name, s in shortcuts.items()
    ]
    percent = columns[2:4] if schema.task.is_categorical else []
    return Table(title="Shortcut probes", columns=columns, rows=rows, percent=percent)


def _sample_groups(
    raw: Raw, relations: Relations, assignment: Assignment, is_hidden: Mask, schema: Schema
) -> Iterator[Thumbnail]:
    """Yield random groups for each kind of link, conflicts first, starting with the linked pair."""
    detected = assignment.grouping.detected
    for kind, links in relations.links.items():
        visible = np.random.default_rng(0).permutation(links[~is_hidden[links].any(axis=1)])
        visible = visible[np.argsort(~assignment.conflicting[visible[:, 0]], kind="stable")]
        first = np.sort(np.unique(detected[visible[:, 0]], return_index=True)[1])
        for pair in visible[first[:_SAMPLES_PER_KIND]]:
            others = np.setdiff1d(
                np.flatnonzero((detected == detected[pair[0]]) & ~is_hidden), pair
            )
            rows = np.concatenate([pair, others[:: len(others) // 2 or 1]])[:_IMAGES_PER_SAMPLE]
            yield _make_strip(raw, rows, f"{kind}: ", schema)


def _make_strip(raw: Raw, rows: Rows, prefix: str, schema: Schema) -> Thumbnail:
    targets = raw.schema.task.format_targets(raw.targets[rows])
    names = (f"{name} ({target})" for name, target in zip(raw.ids[rows], targets, strict=True))
    strip = np.hstack(list(raw.get_images(rows, schema)))
    return Thumbnail.of(strip, prefix + ", ".join(names), side=len(rows) * _THUMBNAIL_SIDE)
