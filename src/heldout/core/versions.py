"""Version stamps, through which DVC notices that the installed heldout has changed."""

from importlib.metadata import version
from pathlib import Path

from heldout.core import OUTDATED, paths
from heldout.core.errors import UserError
from heldout.core.files import hash_files

PACKAGE = Path(__file__).parents[1]


def make_stamp(sources: list[str]) -> str:
    """Return the version, and a line with the digest of each source path in the package."""
    lines = [f"{source} {hash_files(PACKAGE / source)}" for source in sources]
    return "\n".join([f"heldout {version('heldout')}", *lines, ""])


def check_stamp(stage: str) -> None:
    """Raise UserError if the project has a stamp for `stage` that the package does not match."""
    if (file := paths.VERSIONS / f"{stage}.txt").exists():
        sources = [line.split()[0] for line in file.read_text().splitlines()[1:]]
        if not all((PACKAGE / s).exists() for s in sources) or file.read_text() != make_stamp(
            sources
        ):
            raise UserError(OUTDATED)
