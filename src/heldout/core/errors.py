"""The exception for invalid input, and its presentation on the command line."""

import errno
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

OUT_OF_MEMORY = "out of memory. Lower train.batch_size, model.width or data.image_size."


class UserError(Exception):
    """An error that the user can fix. The message names the key or file, and the remedy."""


def suggest_name(name: str, known: Iterable[str]) -> str:
    """Return a hint with the closest of the `known` names, or with all of them."""
    names = sorted(known)
    if nearest := get_close_matches(name, names, n=1):
        return f"did you mean {nearest[0]}?"
    return f"choose from {', '.join(names)}."


@contextmanager
def handle_cli_errors(exit_code: int = 1) -> Iterator[None]:
    """Exit with one message and no traceback on any error that is not a bug."""
    try:
        yield
    except (KeyboardInterrupt, Exception) as error:
        if _is_interruption(error):
            print("Interrupted. The same command continues from here.", file=sys.stderr)
            sys.exit(130)
        if (message := _format_error(error)) is None:
            raise
        print(f"Error: {message}", file=sys.stderr)
        sys.exit(exit_code)


def _is_interruption(error: BaseException | None) -> bool:
    """An extension module that is interrupted while it loads raises an error of its own."""
    return error is not None and (
        isinstance(error, KeyboardInterrupt) or _is_interruption(error.__context__)
    )


def _format_error(error: BaseException) -> str | None:
    if re.search(
        "failed to map segment|cannot map zero-fill|Cannot allocate memory|bad_alloc", str(error)
    ):
        return "there is too little memory to load the libraries. PyTorch needs about 1 GB."
    if isinstance(error, MemoryError):
        return OUT_OF_MEMORY
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "the disk is full. Free some space (heldout clean, dvc gc -w) and run it again."
    return str(error) if isinstance(error, UserError | OSError) else None
