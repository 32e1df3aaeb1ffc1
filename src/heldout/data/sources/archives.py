"""Reads and verifies a published archive, from the user's directory or a mirror."""

import gzip
import hashlib
import tarfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from heldout.core import paths
from heldout.core.errors import UserError
from heldout.core.files import list_files
from heldout.data.sources.download import DownloadError, download_file

_MAX_MEMBER_BYTES = 1 << 28

Members = dict[str, bytes]


class _InvalidArchiveError(Exception):
    """The reason why one copy of an archive is unusable."""


@dataclass(frozen=True)
class Archive:
    """A gzipped file or tar file."""

    name: str
    checksums: Mapping[str, str]
    """The MD5 of each member that is needed, decompressed: recompressing does not change it."""

    def find_copies(self, files: Sequence[Path]) -> Iterator[Path]:
        """Files with this archive's name, and directories that hold its members unpacked."""
        names = {self.name, self.name.removesuffix(".gz")}
        for file in files:
            # Browsers and some mirrors rename train-images-idx3 to train-images.idx3.
            if file.name.replace(".idx", "-idx") in names:
                yield file
            elif file.name == next(iter(self.checksums)) and all(
                (file.parent / member).is_file() for member in self.checksums
            ):
                yield file.parent

    def is_valid_copy(self, copy: Path) -> bool:
        try:
            self.read(copy)
        except _InvalidArchiveError:
            return False
        return True

    def read(self, copy: Path) -> Members:
        """Return the members of `copy`, after verifying their checksums."""
        try:
            members = dict(self._read_members(copy))
        except (gzip.BadGzipFile, tarfile.TarError, zlib.error, EOFError):
            raise _InvalidArchiveError("it is damaged or truncated") from None
        for name, checksum in self.checksums.items():
            if hashlib.md5(members.get(name, b""), usedforsecurity=False).hexdigest() != checksum:
                raise _InvalidArchiveError(
                    f"the checksum of {name} differs, so it is damaged or other data"
                )
        return members

    def _read_members(self, copy: Path) -> Iterator[tuple[str, bytes]]:
        if copy.is_dir():
            yield from ((name, (copy / name).read_bytes()) for name in self.checksums)
        elif ".tar" in self.name:
            with tarfile.open(copy) as tar:
                for member in tar:
                    name = PurePosixPath(member.name).name
                    if name in self.checksums and member.isfile():
                        content = tar.extractfile(member)
                        yield name, content.read(_MAX_MEMBER_BYTES) if content else b""
        else:
            with gzip.open(copy) if ".gz" in copy.suffixes else copy.open("rb") as stream:
                yield next(iter(self.checksums)), stream.read(_MAX_MEMBER_BYTES)


def fetch_archive(
    source: str, archive: Archive, directory: Path, mirrors: Sequence[str]
) -> Members:
    """Read an archive from `directory`, else from the cache, else from the first good mirror."""
    failures = []
    for copy in archive.find_copies(list_files(directory)):
        try:
            return archive.read(copy)
        except _InvalidArchiveError as problem:
            failures.append(f"{copy} is not {source}'s {archive.name}: {problem}.")
    if failures:
        raise UserError(f"{failures[0]} Replace or remove it, or change data.source or data.path.")

    cached = paths.get_state_directory() / "downloads" / source / archive.name
    try:
        return archive.read(cached)
    except (FileNotFoundError, _InvalidArchiveError):
        pass
    partial = cached.with_name(f"{cached.name}.part")
    partial.parent.mkdir(parents=True, exist_ok=True)
    for mirror in mirrors:
        url = f"{mirror.rstrip('/')}/{archive.name}"
        try:
            members = _download_archive(url, partial, archive)
        except (DownloadError, _InvalidArchiveError) as problem:
            failures.append(f"{url}: {problem}")
        else:
            partial.replace(cached)
            return members
    raise UserError(
        f"could not download {archive.name} of {source} ({'; '.join(failures)}). Check the "
        f"network and run it again to resume, set data.mirrors, or put the file in {directory} "
        "(data.path)."
    )


def _download_archive(url: str, partial: Path, archive: Archive) -> Members:
    is_resumed = partial.exists()
    download_file(url, partial, archive.name)
    try:
        return archive.read(partial)
    except _InvalidArchiveError:
        partial.unlink()
        if not is_resumed:
            raise
    return _download_archive(url, partial, archive)  # the first bytes came from another copy
