"""Resolves the cells of a table to image files."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from urllib.parse import unquote

from heldout.data.sources.file_scan import has_image_suffix
from heldout.data.sources.names import get_stem, normalize_name, parse_split

_UPLOAD_AFFIX = re.compile(
    r"^[0-9a-f]{8}(?:(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})?-|_(?:jpe?g|png|bmp)\.rf\.[0-9a-f]+$"
)
_LEADING_ZEROS = re.compile(r"(?<!\d)0+(?=\d)")
_SEPARATORS = re.compile(r"[\W_]+")
_INTEGER = re.compile(r"(\d+)(?:[.,]0+)?")
_DIGITS = re.compile(r"\d+")

type _Lookup = dict[str, list[str]]


def parse_integer(cell: str) -> str | None:
    """Return the digits of a whole number without padding, or None for any other text."""
    return match[1].lstrip("0") or "0" if (match := _INTEGER.fullmatch(cell)) else None


class FileIndex:
    """Looks up images by the spellings that tables use for them. Each lookup is built on demand."""

    def __init__(self, images: Sequence[str]) -> None:
        self._by_path = {normalize_name(file): file for file in images}

    def find_exact(self, cell: str, directory: str = "") -> str | None:
        """Return the image whose path is `cell`, relative to `directory` or else to the root."""
        path = cell.replace("\\", "/")
        for candidate in (f"{directory}/{path}", path) if directory else (path,):
            if "./" in candidate or "//" in candidate:
                candidate = posixpath.normpath(candidate)
            if file := self._by_path.get(candidate):
                return file
        return None

    def find_candidates(self, cell: str) -> Iterator[tuple[int, list[str]]]:
        """Yield the rank and the matches of each successively looser comparison with `cell`."""
        path = cell.replace("\\", "/")
        if "?" in path:  # a URL's query is either the path, or a signature
            address, _, query = path.partition("?")
            path = (
                address if has_image_suffix(address) else unquote(query.partition("=")[2]) or path
            )
        *directories, name = path.casefold().split("/")
        stem = get_stem(name) if has_image_suffix(name) else name

        for rank, files in enumerate(self._look_up(name, stem)):
            if files and (files := self._filter_by_directories(files, directories)):
                yield rank, files

    def find_members(self, cell: str) -> list[str]:
        """Return the images of a specimen, whose directory or file name prefix is `cell`."""
        return self._by_owner.get(_loosen(cell.casefold()), []) if cell else []

    def find_best(self, cell: str) -> list[str]:
        """Return the images that match `cell` under the strictest comparison that has any."""
        if file := self.find_exact(cell):
            return [file]
        return next(self.find_candidates(cell), (0, []))[1] if cell else []

    def has_match(self, cell: str) -> bool:
        """Return whether `cell` may denote an image."""
        return bool(self.find_best(cell))

    def _look_up(self, name: str, stem: str) -> Iterator[list[str] | None]:
        yield self._by_name.get(name)
        yield self._by_stem.get(stem)
        if (number := parse_integer(stem)) is not None:
            yield self._by_loose_stem.get(number)
            yield self._by_original_stem.get(number)
            yield self._by_number.get(number)
            return
        decoded = unicodedata.normalize("NFKC", unquote(stem))
        if (key := _loosen(decoded)).isdigit() and "_" not in decoded:
            return  # -1 is not 1.png
        yield self._by_loose_stem.get(key)
        yield self._by_original_stem.get(key)
        yield self._by_loose_stem.get(_loosen(_UPLOAD_AFFIX.sub("", decoded)))

    def _filter_by_directories(self, files: list[str], directories: list[str]) -> list[str]:
        """Keep the files that share the longest path suffix with a cell, and do not contradict it.

        An unknown prefix comes from another machine. A known directory, or another split, means
        that the cell denotes a different file of the same name.
        """
        expected = [unquote(name) for name in directories if name not in ("", ".", "..")]
        if not expected:
            return files
        split = next((s for name in expected[:-3:-1] if (s := parse_split(name)) is not None), None)
        scores = {}
        for file in files:
            actual = normalize_name(file).casefold().split("/")[:-1]
            length = len(posixpath.commonprefix([expected[::-1], actual[::-1]]))
            splits = {parse_split(name) for name in actual} - {None}
            is_other_split = split is not None and bool(splits) and split not in splits
            is_other_directory = expected[-1] in self._parent_names and expected[-1] not in actual
            if not is_other_split and not is_other_directory:
                scores[file] = (length, len(set(expected) & set(actual)))
        best = max(scores.values(), default=None)
        return [file for file, score in scores.items() if score == best]

    def _build(self, get_keys: Callable[[str], Iterable[str]]) -> _Lookup:
        lookup: _Lookup = defaultdict(list)
        for path, file in self._by_path.items():
            for key in get_keys(path.casefold()):
                lookup[key].append(file)
        return lookup

    @cached_property
    def _parent_names(self) -> set[str]:
        parents = {path.rpartition("/")[0] for path in self._by_path}
        return {parent.rpartition("/")[2].casefold() for parent in parents}

    @cached_property
    def _by_name(self) -> _Lookup:
        return self._build(lambda path: [path.rpartition("/")[2]])

    @cached_property
    def _by_stem(self) -> _Lookup:
        return self._build(lambda path: [get_stem(path)])

    @cached_property
    def _by_loose_stem(self) -> _Lookup:
        return self._index_stems(lambda stem: [_loosen(stem)])

    @cached_property
    def _by_original_stem(self) -> _Lookup:
        """By the name that a file had before an annotation tool renamed it."""
        return self._index_stems(
            lambda stem: (
                [_loosen(_UPLOAD_AFFIX.sub("", stem))] if _UPLOAD_AFFIX.search(stem) else []
            )
        )

    @cached_property
    def _by_number(self) -> _Lookup:
        """By the number in a name, at the position from the end that varies most."""
        numbers = {stem: _DIGITS.findall(stem)[::-1] for stem in self._by_stem}
        position = max(
            range(3), key=lambda i: len({found[i] for found in numbers.values() if len(found) > i})
        )
        return self._index_stems(
            lambda stem: [n.lstrip("0") or "0" for n in numbers[stem][position : position + 1]]
        )

    @cached_property
    def _by_owner(self) -> _Lookup:
        def get_owners(path: str) -> set[str]:
            words = _loosen(get_stem(path)).split(" ")
            prefixes = (" ".join(words[:count]) for count in range(1, min(len(words), 4)))
            return {*map(_loosen, path.split("/")[:-1]), *prefixes}

        return self._build(get_owners)

    def _index_stems(self, get_keys: Callable[[str], Iterable[str]]) -> _Lookup:
        lookup: _Lookup = defaultdict(list)
        for stem, files in self._by_stem.items():
            for key in get_keys(stem):
                lookup[key] += files
        return lookup


def _loosen(stem: str) -> str:
    return _SEPARATORS.sub(" ", _LEADING_ZEROS.sub("", stem)).strip()
