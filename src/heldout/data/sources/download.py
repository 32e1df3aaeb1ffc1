"""An HTTP download that resumes after a broken connection."""

from http import HTTPStatus
from pathlib import Path

from heldout.core.console import show_progress

TIMEOUT_SECONDS = 20
_MAX_FAILURES_WITHOUT_PROGRESS = 2
_CHUNK_BYTES = 1 << 16


class DownloadError(Exception):
    """The reason why a URL could not be downloaded."""


def download_file(url: str, path: Path, title: str) -> None:
    """Append to `path` what it still lacks of `url`. It retries as long as the file grows.

    Args:
        url: An http or https URL.
        path: The destination. After an error it holds the bytes received so far.
        title: The label of the progress bar.
    """
    import requests

    failure_count, max_size = 0, _get_size(path)
    while True:
        try:
            return _request_remainder(url, path, title)
        except ValueError:
            raise DownloadError("not an http or https URL") from None
        except requests.RequestException as error:
            failure_count = 0 if _get_size(path) > max_size else failure_count + 1
            max_size = max(max_size, _get_size(path))
            if failure_count >= (_MAX_FAILURES_WITHOUT_PROGRESS if max_size else 1):
                is_timeout = isinstance(error, requests.Timeout)
                reason = (
                    f"no answer in {TIMEOUT_SECONDS} s" if is_timeout else "the connection failed"
                )
                raise DownloadError(reason) from None


def _get_size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _request_remainder(url: str, path: Path, title: str) -> None:
    import requests

    # A range counts the bytes in transit, so they must not be compressed again.
    headers = {"Accept-Encoding": "identity"}
    if offset := _get_size(path):
        headers["Range"] = f"bytes={offset}-"
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        if offset and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # nothing remains
        if not response.ok:
            raise DownloadError(f"HTTP {response.status_code}")
        offset = offset if response.status_code == HTTPStatus.PARTIAL_CONTENT else 0
        remaining = int(response.headers.get("Content-Length", 0)) or None
        total = f" of {(offset + remaining) / 1e6:.0f}" if remaining else ""
        with (
            path.open("ab" if offset else "wb") as stream,
            show_progress(title, remaining) as update,
        ):
            for chunk in response.iter_content(_CHUNK_BYTES):
                stream.write(chunk)
                update(stream.tell() - offset, f"{stream.tell() / 1e6:.0f}{total} MB")
