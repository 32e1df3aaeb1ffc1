"""The files under `data.path`, divided into candidate examples and everything else."""

import fnmatch
import glob
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from heldout.core.errors import UserError
from heldout.data.sources.directory_tree import Location, locate_directories
from heldout.data.sources.file_scan import scan_directory
from heldout.data.sources.masks import find_masks

EXCLUDED = "matches data.exclude"
MASK = "a mask of another image"


@dataclass(frozen=True)
class Inventory:
    """All paths are POSIX paths relative to `root`."""

    root: Path
    images: list[str]
    """The candidate examples, sorted."""
    other_files: dict[str, str]
    """Each remaining file, with the reason why it is not a candidate."""

    @classmethod
    def scan(cls, root: Path, exclude: Sequence[str] = ()) -> "Inventory":
        """List `root`, leaving out masks and the files that match a glob pattern of `exclude`."""
        scan = scan_directory(root)
        images, other_files = scan.images, dict(scan.other_files)
        for pattern in exclude:
            match = _compile_glob(pattern).match
            matches = [file for file in (*scan.images, *scan.other_files) if match(file)]
            other_files |= dict.fromkeys(matches, EXCLUDED)
        images = [file for file in images if file not in other_files]
        other_files |= dict.fromkeys(sorted(find_masks(root, images)), MASK)
        return cls(root, [file for file in images if file not in other_files], other_files)

    @cached_property
    def locations(self) -> dict[str, Location]:
        """The location of each directory with images in or below it."""
        return locate_directories({file.rpartition("/")[0] for file in self.images})

    def get_location(self, file: str) -> Location:
        """Return the location of the directory of `file`."""
        return self.locations.get(file.rpartition("/")[0]) or Location()

    def check_not_empty(self) -> None:
        """Raise `UserError` if there is no candidate example."""
        if not self.images:
            is_excluded = EXCLUDED in self.other_files.values()
            remedy = "Narrow data.exclude" if is_excluded else "Give the directory of the images"
            raise UserError(f"data.path: {self.root} contains no images. {remedy}.")


def make_exclude_pattern(path: str) -> str:
    """Return the pattern for `data.exclude` that matches exactly one file or directory."""
    return f"./{glob.escape(path)}"


def _compile_glob(pattern: str) -> re.Pattern[str]:
    """As in .gitignore, a pattern without a slash matches a name at any depth."""
    pattern = pattern.replace("\\", "/").rstrip("/")
    if "/" in pattern and not pattern.startswith("**/"):
        forms = [pattern.removeprefix("./").lstrip("/")]
    else:
        forms = [(name := pattern.removeprefix("**/")), f"*/{name}"]
    return re.compile(
        "|".join(fnmatch.translate(form + end) for form in forms for end in ("", "/*"))
    )
