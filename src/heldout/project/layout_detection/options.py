"""Normalizes the path and options that the user gives to layout detection."""

from pathlib import Path
from typing import Any

from heldout.core.errors import UserError
from heldout.data.sources.file_scan import has_image_suffix


def unwrap_names(names: list[str]) -> str | list[str] | None:
    """Return a list of one name as that name, as `params.yaml` shows it."""
    return names[0] if len(names) == 1 else names or None


def parse_options(path: Path, options: dict[str, Any]) -> tuple[Path, dict[str, Any]]:
    """Return the data directory, and the options that are given, with tables relative to it."""
    if not path.exists():
        raise UserError(f"{path} does not exist. Give a directory of images, or a table.")
    if not path.is_dir() and (
        has_image_suffix(path.name) or path.suffix in (".zip", ".tar", ".gz", ".tgz")
    ):
        raise UserError(f"{path} is neither a directory nor a table. Give the unpacked directory.")
    data = {
        k: v for k, v in options.items() if v is not None and v is not False and v not in ((), [])
    }
    for key in ("table", "file_column", "target_column"):
        if isinstance(data.get(key), tuple | list):
            data[key] = unwrap_names(list(map(str, data[key])))
    if isinstance(data.get("bands"), str):
        data["bands"] = data["bands"].split(",")
    root = path if path.is_dir() else path.parent
    names = data.get("table", [])
    tables = [] if path.is_dir() else [path.name]
    for name in names if isinstance(names, list) else [names]:
        file, mark, sheet = (
            str(name).rpartition("#")
            if "#" in str(name) and not (root / name).exists()
            else (str(name), "", "")
        )
        table = root / file if (root / file).is_file() else Path(file).expanduser()
        if not table.is_file():
            raise UserError(f"--table: {name} is not a file in {root}. Check its spelling.")
        located = table.parent.resolve() / table.name  # the table itself may be a link
        if not located.is_relative_to(root.resolve()):
            raise UserError(
                f"--table: {name} is outside {root}, so DVC would miss changes to it. Give a "
                "directory that contains both the table and the images as --data."
            )
        tables.append(located.relative_to(root.resolve()).as_posix() + mark + sheet)
    return root, data | ({"table": tables} if tables else {})
