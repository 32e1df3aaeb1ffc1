"""Installing the template files in a project, and `heldout upgrade`."""

import difflib
import hashlib
import re
from pathlib import Path

from heldout.core import paths
from heldout.core.console import format_count, print_status
from heldout.core.errors import UserError
from heldout.core.files import read_json, write_bytes, write_json
from heldout.core.git import append_ignore_rules, ignore_data_directory, run_git
from heldout.project.presets import complete_params
from heldout.project.template_files import make_project_files

_DIGESTS = paths.VERSIONS / "template.json"
_FORMAT_1_DIGESTS = Path(__file__).with_name("format1_digests.json")
_REQUIREMENTS = Path("requirements.txt")


def upgrade_project() -> None:
    """Upgrade the project in the working directory. Edited template files are kept."""
    if Path("src/heldout").is_dir():
        raise UserError("This is heldout's own repository. Upgrade it with git pull.")
    params = complete_params()
    files = make_project_files()
    written = install_files(files, read_json(_DIGESTS if _DIGESTS.exists() else _FORMAT_1_DIGESTS))
    for name, content in files.items():
        if name.read_bytes() != content and not name.name.endswith("ignore"):
            texts = (
                text.decode(errors="replace").splitlines() for text in (name.read_bytes(), content)
            )
            diff = difflib.unified_diff(next(texts), next(texts), str(name), "new", lineterm="")
            print_status("\n".join([f"Kept {name}, which you edited. Merge this by hand:", *diff]))
    ignore_data_directory(Path(params.data.path))
    tracked = run_git("ls-files", "-z", "--cached", "--ignored", "--exclude-standard", "reports")
    if private := tracked.decode().split("\0")[:-1]:
        run_git("rm", "--cached", "--force", "--", *private)
        print_status(
            "Git no longer tracks reports with file names or images; old commits hold them."
        )
    run_git("add", "--force", "--", *written)
    print_status(
        f"Updated {format_count(len(written), 'file')}. Next: git commit --all, then dvc repro."
    )


def install_files(files: dict[Path, bytes], earlier_digests: dict[str, str]) -> list[Path]:
    """Write the files that are absent or still have their earlier digest, and return them."""
    unedited = {
        Path(name)
        for name, digest in earlier_digests.items()
        if Path(name).is_file() and _hash_content(Path(name).read_bytes()) == digest
    }
    for name in unedited - set(files):
        name.unlink()
    written = [name for name in files if name in unedited or not name.exists()]
    for name in written:
        write_bytes(name, files[name])
    for name in (ignore_files := [Path(".gitignore"), Path(".dvcignore")]):
        append_ignore_rules(name, files[name].decode().splitlines())
    [wheel] = (name for name in files if name.suffix == ".whl")
    requirements = _REQUIREMENTS.read_bytes() if _REQUIREMENTS.exists() else b""
    others = re.sub(rb"(?m)^(\./vendor/heldout-|heldout *[@=]).*\n?", b"", requirements)
    write_bytes(_REQUIREMENTS, f"./{wheel.as_posix()}\n".encode() + others)
    write_json(_DIGESTS, {name.as_posix(): _hash_content(files[name]) for name in files})
    return list(dict.fromkeys([*written, *ignore_files, _REQUIREMENTS, _DIGESTS]))


def _hash_content(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
