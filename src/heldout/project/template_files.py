"""The files that heldout gives a project. Their source is this repository's own."""

import base64
import hashlib
import io
import re
import zipfile
from importlib.metadata import distribution
from pathlib import Path

from heldout.core import paths
from heldout.core.files import list_files
from heldout.core.versions import PACKAGE, make_stamp

_IN_WHEEL = PACKAGE / "project/template"
DIRECTORY = _IN_WHEEL if _IN_WHEEL.is_dir() else PACKAGE.parents[1]
_NAMES = (
    *("dvc.yaml", "pipeline", "Makefile", "constraints.txt", ".python-version", ".gitignore"),
    *(
        ".gitattributes",
        ".dvcignore",
        ".dvc/config",
        ".dvc/.gitignore",
        ".github/workflows/verify.yml",
    ),
)
_SOURCE_DEPS = re.compile(r"^( +- )pipeline/(\w+)\.py\n(?: +- src/heldout/.+\n)+", re.MULTILINE)
_PRIVATE_OUTPUT = ": {cache: false}  # private"
_PRIVATE_RULES = (
    *("index.html", "augment.png", "duplicates.csv", "groups.csv", "findings/", "figures/"),
    "studies/*.[cj]s*",
)


def make_project_files() -> dict[Path, bytes]:
    """Return the content of each file of a project, except for the params and requirements."""
    files = _read_files(DIRECTORY, _NAMES)
    installed = distribution("heldout")
    files[Path(f"vendor/heldout-{installed.version}-py3-none-any.whl")] = _build_wheel(files)

    def replace_source_deps(match: re.Match[str]) -> str:
        stamp = paths.VERSIONS / f"{match[2]}.txt"
        files[stamp] = make_stamp(re.findall("src/heldout/(.+)", match[0])).encode()
        return f"{match[1]}pipeline/{match[2]}.py\n{match[1]}{stamp.as_posix()}\n"

    # Outputs with file names or thumbnails go to DVC's cache, and never to git.
    pipeline = _SOURCE_DEPS.sub(replace_source_deps, files[paths.PIPELINE].decode())
    files[paths.PIPELINE] = re.sub(
        r"\A(#.*\n)+", "", pipeline.replace(_PRIVATE_OUTPUT, "")
    ).encode()
    files[Path(".gitignore")] += "".join(f"/reports/{rule}\n" for rule in _PRIVATE_RULES).encode()
    empty_directories = (Path("data/input"), paths.RECORDS, paths.STUDIES)
    return files | {directory / ".gitkeep": b"" for directory in empty_directories}


def _read_files(root: Path, names: tuple[str, ...]) -> dict[Path, bytes]:
    files = (file for name in names for file in list_files(root / name))
    return {file.relative_to(root): file.read_bytes() for file in files}


def _build_wheel(template: dict[Path, bytes]) -> bytes:
    """Repack the running heldout, so that a clone installs the same code from anywhere."""
    installed = distribution("heldout")
    metadata = Path(f"heldout-{installed.version}.dist-info")
    files = _read_files(PACKAGE.parent, ("heldout",))
    files |= {"heldout/project/template" / name: content for name, content in template.items()}
    for name in "METADATA", "WHEEL", "entry_points.txt", "licenses/LICENSE":
        files[metadata / name] = (installed.read_text(name) or "").encode()
    stream, record = io.BytesIO(), f"{metadata}/RECORD,,\n"
    with zipfile.ZipFile(stream, "w") as wheel:
        for path, content in sorted(files.items()):
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
            record += f"{path.as_posix()},sha256={digest},{len(content)}\n"
            wheel.writestr(zipfile.ZipInfo(path.as_posix()), content, zipfile.ZIP_DEFLATED)
        wheel.writestr(zipfile.ZipInfo(f"{metadata}/RECORD"), record)
    return stream.getvalue()
