"""The page of `heldout audit`."""

from collections.abc import Sequence

from heldout.core.findings import Finding
from heldout.reporting.page import make_environment


def render_audit(findings: Sequence[Finding], has_leak: bool, task_name: str) -> bytes:
    """Return one self-contained HTML file with the tables and galleries of `findings`."""
    template = make_environment(task_name).get_template("audit.html")
    return template.render(findings=findings, has_leak=has_leak).encode(errors="backslashreplace")
