"""The data check: a summary of the split for the report."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from heldout.config.split import SplitParams
from heldout.core.console import format_count
from heldout.core.findings import Cell, Finding, Table
from heldout.data.dataset import Rows
from heldout.data.leakage.shortcuts import Shortcut
from heldout.data.raw import Split
from heldout.data.sources.manifest import TIE
from heldout.data.split.leak_report import report_leaks
from heldout.data.split.splitting import SplitResult

MIN_TEST_GROUPS = 5
"""With fewer independent test examples, a class's 95% interval spans over half of the scale."""

_TABLE_ROWS = 20
_MAX_NAMES = 6


def summarize_split(
    result: SplitResult, shortcuts: dict[str, Shortcut], params: SplitParams
) -> Finding:
    """Return the sizes of the splits, what was dropped, and the evidence for groups."""
    raw, assignment = result.raw, result.assignment
    sizes = np.bincount(assignment.splits, minlength=len(Split)).tolist()
    published = np.unique(raw.given).tolist() if raw.given.any() else []
    leaks = report_leaks(raw, result.relations, assignment, shortcuts, result.dev.schema, params)
    numbers = leaks.numbers | {
        "rows": {code.name.lower(): sizes[code] for code in Split},
        "published_splits": [Split(code).name.lower() for code in published],
        "skipped": len(raw.skipped),
        "conflicting": int(assignment.conflicting.sum()),
        "agreement": float(raw.agreement.mean()) if len(raw.agreement) else None,
        "ties": int((raw.skipped == TIE).sum()),
        "small_classes": (small := _find_small_classes(result, params)),
        "unseen_classes": (unseen := _find_unseen_classes(result)),
    }
    sentences = [
        f"{sizes[0]:,} training, {sizes[1]:,} validation and {sizes[2]:,} test examples.",
        *_describe_labels(result),
        *_describe_groups(result),
        *_describe_classes(raw.schema.classes, small, unseen),
    ]
    if raw.deep_peaks.any():
        sentences.append(f"16-bit images are read as {result.dev.schema.bit_depth}-bit data.")
    tables = [_make_count_table(result), *leaks.tables]
    if reasons := Counter(raw.skipped.tolist()).most_common(_TABLE_ROWS):
        rows: list[list[Cell]] = [[reason, number] for reason, number in reasons]
        tables.append(Table(title="Skipped examples", columns=["reason", "examples"], rows=rows))
    return Finding(
        title="Data check",
        verdict=" ".join(sentences) + "\n" + leaks.verdict,
        numbers=numbers,
        tables=tables,
        figures=leaks.figures,
    )


def _format_names(names: Sequence[str]) -> str:
    more = len(names) - _MAX_NAMES
    return ", ".join(names[:_MAX_NAMES]) + (f" and {more:,} more" if more > 0 else "")


def _describe_labels(result: SplitResult) -> Iterator[str]:
    raw = result.raw
    if len(raw.skipped):
        yield f"{format_count(len(raw.skipped), 'example')} could not be used; see the ledger."
    if len(raw.agreement):
        yield (
            f"Of {format_count(len(raw.agreement), 'image')} with several votes, "
            f"{(raw.agreement == 1).mean():.0%} are unanimous; {raw.agreement.mean():.0%} of the "
            "votes agree with the commonest."
        )
    if ties := int((raw.skipped == TIE).sum()):
        yield f"Leaving out {format_count(ties, 'tie')} makes the task easier than it is."


def _describe_groups(result: SplitResult) -> Iterator[str]:
    if conflicting := int(result.assignment.conflicting.sum()):
        yield f"Dropped {conflicting:,} identical images whose labels conflict."
    names = result.raw.group_names
    if (grouped := names != "").any():
        yield f"Each of {len(np.unique(names[grouped])):,} groups stays in one split."
        if not grouped.all():
            yield f"No group is given for {format_count(int((~grouped).sum()), 'example')}."
    if related := int(result.assignment.related.sum()):
        yield f"Dropped {related:,} held-out images whose group is in an earlier split."


def _describe_classes(classes: Sequence[str], small: list[str], unseen: list[str]) -> Iterator[str]:
    if small:
        yield (
            f"Too small to measure, with under {MIN_TEST_GROUPS} independent test examples: "
            f"{_format_names(small)}."
        )
    if unseen:
        yield f"Held out but never trained on, so always wrong: {_format_names(unseen)}."
    spellings = Counter(name.casefold() for name in classes)
    if alike := [name for name in classes if spellings[name.casefold()] > 1]:
        yield f"These classes differ only in case: {_format_names(alike)}."


def _count_by_class(result: SplitResult, rows: Rows) -> Rows:
    return np.bincount(result.raw.labels[rows], minlength=len(result.raw.schema.classes))


def _count_by_class_and_split(result: SplitResult) -> Rows:
    """Return row counts, classes x splits."""
    return np.stack(
        [
            _count_by_class(result, np.flatnonzero(result.assignment.splits == code))
            for code in Split
        ],
        axis=1,
    )


def _find_small_classes(result: SplitResult, params: SplitParams) -> list[str]:
    if not (classes := result.raw.schema.classes):
        return []
    rows = np.flatnonzero(result.assignment.splits == Split.TEST)
    if not params.test_groups:  # a site that is named is the population, not a sample of one
        cells = result.assignment.grouping.groups[rows] * len(classes) + result.raw.labels[rows]
        rows = rows[np.unique(cells, return_index=True)[1]]
    return [
        classes[label] for label in np.flatnonzero(_count_by_class(result, rows) < MIN_TEST_GROUPS)
    ]


def _find_unseen_classes(result: SplitResult) -> list[str]:
    if not (classes := result.raw.schema.classes):
        return []
    counts = _count_by_class_and_split(result).tolist()
    return [name for name, n in zip(classes, counts, strict=True) if not n[0] and n[1] + n[2]]


def _make_count_table(result: SplitResult) -> Table:
    classes, title = result.raw.schema.classes, "Examples in each split"
    rows: list[list[Cell]] = []
    if classes:
        counts = _count_by_class_and_split(result)
        smallest = np.sort(np.argsort(counts.sum(axis=1), kind="stable")[:_TABLE_ROWS])
        rows = [[classes[label], *counts[label].tolist()] for label in smallest]
        if len(classes) > _TABLE_ROWS:
            title += f": the {_TABLE_ROWS} smallest of {len(classes):,} classes"
    rows.append(["all", *np.bincount(result.assignment.splits, minlength=len(Split)).tolist()])
    return Table(title=title, columns=["class", *(code.name.lower() for code in Split)], rows=rows)
