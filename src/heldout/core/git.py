"""Running git in a project."""

import subprocess
from pathlib import Path

from heldout.core.errors import UserError


def run_git(*arguments: str | Path, check: bool = True) -> bytes:
    """Return git's standard output. With `check`, a failure raises UserError."""
    try:
        process = subprocess.run(["git", *arguments], capture_output=True)
    except FileNotFoundError:
        raise UserError("git is not installed, and DVC needs it.") from None
    if check and process.returncode:
        raise UserError(f"git failed: {process.stderr.decode(errors='replace').strip()}")
    return process.stdout


def append_ignore_rules(file: Path, rules: list[str]) -> None:
    """Append the rules that an ignore file lacks, keeping its content."""
    present = file.read_bytes() if file.exists() else b""
    if missing := [rule.encode() for rule in rules if rule.encode() not in present.splitlines()]:
        with file.open("ab") as stream:
            stream.write(b"\n" * (present[-1:] not in b"\n") + b"\n".join(missing) + b"\n")


def ignore_data_directory(data: Path) -> None:
    """Keep a data directory inside the project out of git, except for an empty placeholder.

    `dvc exp run --temp` needs the placeholder: it fails if a dep is absent from its copy.
    """
    if data.is_dir() and not data.is_absolute() and ".." not in data.parts:
        pattern = "/" + "".join(f"\\{c}" if c in "*?[]\\" else c for c in data.as_posix())
        append_ignore_rules(Path(".gitignore"), [f"{pattern}/*", f"!{pattern}/.gitkeep"])
