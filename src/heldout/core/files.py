"""Atomic writes, stored formats and content digests."""

import csv
import hashlib
import io
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from heldout.core.errors import UserError

FORMAT = 2
"""The version of every stored file's layout. Raising it needs a migration."""

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces the file `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with write_atomically(path) as temporary:
        temporary.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, value: object, indent: int | None = 2) -> None:
    write_text(path, json.dumps(value, indent=indent, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def read_yaml(path: Path) -> Any:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        return YAML(typ="safe", pure=True).load(path.read_bytes())
    except FileNotFoundError:
        raise UserError(f"{path} is missing. Run this in a project; see heldout init.") from None
    except YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {error}") from None


def format_yaml(value: object) -> str:
    """Return YAML that keeps the order and comments of keys, and spells out null."""
    from ruamel.yaml import YAML
    from ruamel.yaml.representer import RoundTripRepresenter, SafeRepresenter

    class Representer(RoundTripRepresenter):  # ruamel's own class is shared by the whole process
        pass

    Representer.add_representer(type(None), SafeRepresenter.represent_none)
    yaml, text = YAML(), io.StringIO()
    yaml.Representer, yaml.width = Representer, 200
    yaml.dump(value, text)
    return text.getvalue()


def write_versioned(path: Path, value: Mapping[str, object]) -> None:
    """Store JSON that later releases must be able to open."""
    write_json(path, {"format": FORMAT, **value}, indent=None)


def read_versioned(path: Path) -> dict[str, Any]:
    return check_format(read_json(path), path)


def check_format(stored: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """Return the stored fields without their version, unless a newer release wrote them."""
    fields = dict(stored)
    if (version := fields.pop("format")) > FORMAT:
        raise UserError(
            f"{path} has format {version}, from a newer heldout; this one reads up to format "
            f"{FORMAT}. Upgrade heldout."
        )
    return fields


def escape_formula(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) and not _NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell


def write_rows(stream: Any, columns: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(escape_formula, columns))
    writer.writerows(map(escape_formula, row) for row in rows)


def format_csv(columns: Sequence[str], rows: Iterable[Iterable[object]]) -> bytes:
    write_rows(stream := io.StringIO(), columns, rows)
    return stream.getvalue().encode(errors="backslashreplace")


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    write_bytes(path, format_csv(columns, rows))


def hash_values(*parts: object) -> str:
    """Return a digest of JSON-serializable values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def list_files(path: Path) -> list[Path]:
    """Return a directory's files in a fixed order, without bytecode; for a file, itself."""
    if not path.is_dir():
        return [path]
    files = (
        Path(directory, name)
        for directory, _, names in os.walk(path)
        if not directory.endswith("__pycache__")
        for name in names
    )
    return sorted(files, key=str)


def hash_files(*paths: Path) -> str:
    """Return a digest of the content of files and directories, independent of their location."""
    sums = []
    for file in (file for path in paths for file in list_files(path)):
        with file.open("rb") as stream:
            sums.append(hashlib.file_digest(stream, "sha256").hexdigest())
    return hash_values(sums)


def back_up(path: Path, directory: Path) -> Path:
    """Copy a file into `directory` under a name that is not in use, and return the copy."""
    names = (directory / f"{path.stem}-{number}{path.suffix}" for number in count(1))
    with write_atomically(backup := next(name for name in names if not name.exists())) as temporary:
        shutil.copyfile(path, temporary)
    return backup


def record_output(path: Path) -> None:
    """Note that heldout wrote this content, so that `check_replaceable` accepts it."""
    with suppress(OSError):  # without a writable cache, replacing it needs --force
        write_bytes(_get_output_marker(path), b"")


def check_replaceable(path: Path) -> None:
    """Raise UserError unless `path` is absent, empty or an unedited output of heldout."""
    if path.is_dir() or (
        path.exists() and path.stat().st_size and not _get_output_marker(path).exists()
    ):
        raise UserError(
            f"{path} exists and is not an unedited output of heldout. Choose another name."
        )


def _get_output_marker(path: Path) -> Path:
    from platformdirs import user_cache_path

    return user_cache_path("heldout") / "outputs" / hash_files(path)


def flatten_keys(values: Any, prefix: str = "") -> dict[str, Any]:
    """Return the leaves of nested dicts under dotted keys."""
    if not isinstance(values, dict):
        return {prefix: values}
    pairs = (flatten_keys(inner, f"{prefix}.{name}".lstrip(".")) for name, inner in values.items())
    return {name: value for pair in pairs for name, value in pair.items()}
