"""Interpreter settings for heldout's own processes. The Python API leaves them alone."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


def configure_interpreter() -> None:
    """Skip the garbage collections that would scan torch's objects again and again at import."""
    gc.set_threshold(100_000)


@contextmanager
def skip_teardown() -> Iterator[None]:
    """If the block succeeds, exit after the other exit handlers, without unloading torch."""
    has_succeeded = False

    def exit_early() -> None:
        if has_succeeded:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(0)

    atexit.register(exit_early)  # handlers run in reverse order, so later imports come first
    try:
        yield
    except SystemExit as error:
        has_succeeded = not error.code
        raise
    has_succeeded = True
