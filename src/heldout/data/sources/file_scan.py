"""Lists a directory tree, and separates images from other files."""

import os
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from heldout.core.errors import UserError

MAX_FILES = 2_000_000
NOT_AN_IMAGE = "not an image"
UNSUPPORTED_SUFFIXES = (
    *(".jxl", ".jp2", ".dcm", ".dicom", ".nii", ".nii.gz", ".czi", ".nd2", ".lif", ".svs"),
    *(".ndpi", ".fits"),
)
"""Images in formats that cannot be decoded. They count as unusable examples."""

_IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".webp", ".gif"),
    *(".ppm", ".pgm", ".heic", ".heif", ".hif", ".avif", *UNSUPPORTED_SUFFIXES),
)
_SYSTEM_NAMES = frozenset(
    ["thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "system volume information"]
)


class Scan(NamedTuple):
    """Sorted POSIX paths, relative to the directory."""

    images: list[str]
    other_files: dict[str, str]
    """Each remaining file, with the reason why it is not an image."""


def has_image_suffix(name: str) -> bool:
    """Return whether `name` ends in the extension of an image format."""
    return name.lower().endswith(_IMAGE_SUFFIXES)


def scan_directory(directory: Path) -> Scan:
    """List all files under `directory`, following links."""
    if not directory.is_dir():
        raise UserError(f"data.path: {directory} is not a directory. Give that of your images.")
    files = list(islice(_walk(str(directory), "", (directory.resolve(),), False), MAX_FILES + 1))
    if len(files) > MAX_FILES:
        raise UserError(f"{directory} contains more than {MAX_FILES:,} files. Give a smaller one.")
    images = sorted(name for name, reason in files if reason is None)
    return Scan(images, dict(sorted((name, reason) for name, reason in files if reason)))


def find_images(paths: Sequence[Path]) -> list[Path]:
    """Return the files among `paths` and the images in its directories, without repetition."""
    images: list[Path] = []
    for path in paths:
        if path.is_dir():
            images += (path / name for name in scan_directory(path).images)
        elif not path.is_file():
            raise UserError(f"{path} is not a file or a directory. Check its spelling.")
        elif not _is_hidden(path.name):
            images.append(path)
    return list(dict.fromkeys(images))


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


def _walk(
    directory: str, prefix: str, ancestors: tuple[Path, ...], is_in_hidden: bool
) -> Iterator[tuple[str, str | None]]:
    with os.scandir(directory) as entries:
        for entry in entries:
            name, is_hidden = prefix + entry.name, is_in_hidden or _is_hidden(entry.name)
            # Unlike DirEntry.is_dir, isdir does not raise for a link that points at itself.
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():  # noqa: PTH112
                target = Path(entry).resolve()
                if any(ancestor.is_relative_to(target) for ancestor in ancestors):
                    yield name, "a link to a directory that contains it"
                else:
                    yield from _walk(entry.path, f"{name}/", (*ancestors, target), is_hidden)
            elif is_hidden:
                yield name, "a hidden or system file"
            else:
                yield name, None if has_image_suffix(name) else NOT_AN_IMAGE
