"""Split the examples into training, validation and test sets that do not leak."""

import numpy as np
from numpy.typing import NDArray

from heldout.config.params import Params
from heldout.core import paths
from heldout.core.console import print_status
from heldout.core.files import write_csv, write_json
from heldout.core.findings import Finding
from heldout.data.dataset import Images
from heldout.data.leakage.shortcuts import Shortcut, probe_shortcuts
from heldout.data.raw import Raw, Split
from heldout.data.split.data_check import summarize_split
from heldout.data.split.history import SplitHistory
from heldout.data.split.splitting import (
    LINK_COLUMNS,
    SPLIT_COLUMNS,
    SplitResult,
    list_links,
    list_splits,
    split_examples,
)


def compute_search_features(images: Images, cache: bool = True) -> NDArray[np.float32]:
    """Return the default backbone's features, from the cache that training shares."""
    from heldout.inference.features import compute_features  # imports torch

    return compute_features(images, cache=cache)


def split_data(raw: Raw, params: Params) -> SplitResult:
    """Split `raw` consistently with the split history, and record the new assignments."""
    history = SplitHistory(raw, params.split, params.data)
    earlier = history.load_assignments()
    result = split_examples(raw, params.split, params.data, earlier, compute_search_features)
    history.save_assignments(result.assignment.assigned)
    return result


def check_data(result: SplitResult, params: Params) -> tuple[Finding, dict[str, Shortcut]]:
    """Return the data check, and the shortcut probes on training and validation rows."""
    dev_rows = np.flatnonzero(result.assignment.splits < Split.TEST)
    groups = result.assignment.grouping.groups
    shortcuts = probe_shortcuts(result.raw, dev_rows, groups, result.dev.schema)
    return summarize_split(result, shortcuts, params.split), shortcuts


def main(params: Params) -> None:
    raw = Raw.load(paths.RAW)
    result = split_data(raw, params)
    assignment, relations = result.assignment, result.relations
    finding, shortcuts = check_data(result, params)
    result.dev.save(paths.DEV)
    result.test.save(paths.TEST)
    write_csv(paths.SPLIT, SPLIT_COLUMNS, list_splits(raw, assignment))
    write_csv(paths.DUPLICATES, LINK_COLUMNS, list_links(raw, relations, ["exact", "near"]))
    write_csv(paths.GROUPS, LINK_COLUMNS, list_links(raw, relations, relations.links))
    write_json(paths.SHORTCUTS, shortcuts)
    finding.save(paths.FINDINGS / "split.json")
    print_status(finding.verdict)
