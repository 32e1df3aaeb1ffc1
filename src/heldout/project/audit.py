"""`heldout audit`: from a data directory to `audit.json`, a page and a corrected split."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from heldout.config.data import USER_SOURCES, DataParams
from heldout.core.console import print_status
from heldout.core.errors import UserError
from heldout.core.files import check_replaceable, record_output, write_bytes, write_csv, write_json
from heldout.data.sources.inventory import make_exclude_pattern
from heldout.data.sources.loading import read_source
from heldout.data.split.splitting import LINK_COLUMNS, SPLIT_COLUMNS, list_links, list_splits
from heldout.evaluation.audit import audit_data
from heldout.evaluation.audit_predictions import read_predictions
from heldout.project.layout_detection import detect_layout
from heldout.reporting.audit_page import render_audit
from heldout.stages.split import compute_search_features

_OUTPUT_NAMES = ("audit.json", "index.html", "split.csv", "groups.csv")
_IMAGE_SIZE_RANGE = (16, 160)


def run_audit(path: Path, predictions: Sequence[Path], output: Path, **options: Any) -> bool:
    """Audit the data at `path`, and return whether it leaks.

    Args:
        path: A directory of images, or a table beside them.
        predictions: Tables with `path` and `prediction` columns.
        output: The directory to write. Only unedited earlier outputs in it are replaced.
        **options: The layout options of `heldout init`.
    """
    outputs = [output.expanduser() / name for name in _OUTPUT_NAMES]
    for file in outputs:
        check_replaceable(file)

    # Predictions and earlier outputs inside the data would be read as tables of labels.
    root = (path := path.expanduser()).resolve() if not path.is_file() else path.resolve().parent
    own_files = [file.resolve() for file in (*predictions, *outputs) if file.exists()]
    options["exclude"] = [
        *(options.get("exclude") or ()),
        *(
            make_exclude_pattern(f.relative_to(root).as_posix())
            for f in own_files
            if f.is_relative_to(root)
        ),
    ]
    layout = detect_layout(path, **options)
    if layout.data["source"] not in USER_SOURCES:
        raise UserError(f"{path} holds archives of {layout.data['source']}. Give image files.")
    print_status(layout.summary)
    side = min(max(layout.typical_long_side, _IMAGE_SIZE_RANGE[0]), _IMAGE_SIZE_RANGE[1])
    data = DataParams.parse(layout.data | {"image_size": side}, "data")
    raw, _ = read_source(data)
    files = [read_predictions(file, raw) for file in predictions]
    audit = audit_data(raw, data, files, partial(compute_search_features, cache=False))

    page = render_audit(audit.findings, audit.has_leak, raw.schema.task.name)
    for file in outputs:  # again, because the search can take minutes
        check_replaceable(file)
    json_path, page_path, split_path, links_path = outputs
    write_json(json_path, audit.numbers)
    write_bytes(page_path, page)
    write_csv(split_path, SPLIT_COLUMNS, list_splits(audit.raw, audit.assignment))
    write_csv(links_path, LINK_COLUMNS, list_links(raw, audit.relations, audit.relations.links))
    for file in outputs:
        record_output(file)
    for finding in reversed(audit.findings):  # the answer comes last
        print_status(finding.verdict)
    print_status(f"Wrote {page_path}, with {', '.join(f.name for f in outputs if f != page_path)}.")
    return audit.has_leak
