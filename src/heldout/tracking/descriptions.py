"""The Markdown descriptions of MLflow runs."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mlflow.entities import Run

_NOTE = "mlflow.note.content"


def describe_run(
    run: "Run", verdict: str, title: str = "", linked_run_id: str = ""
) -> dict[str, str]:
    """Return the tag that describes `run` by its verdict and a link, unless the user wrote one."""
    note = re.sub(r"\n\n\[[\w ]+\]\(#[\w/]+\)$", "", run.data.tags.get(_NOTE, ""))
    if not verdict or note not in ("", _escape_markdown(run.data.tags.get("verdict", ""))):
        return {}
    link = f"\n\n[{title}](#/experiments/{run.info.experiment_id}/runs/{linked_run_id})"
    return {_NOTE: _escape_markdown(verdict) + (link if linked_run_id else "")}


def _escape_markdown(text: str) -> str:
    return "".join(
        f"\\{character}" if character in "\\`*[]<>!" else character for character in text
    )
