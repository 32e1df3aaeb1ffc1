"""The process that copies the journal to MLflow for as long as its owner lives."""

import os
import sys
import time
from contextlib import suppress

import psutil

from heldout.core.files import write_json
from heldout.core.processes import is_alive
from heldout.core.startup import configure_interpreter
from heldout.tracking.background import POLL_SECONDS, get_message_path, read_message
from heldout.tracking.location import describe_error
from heldout.tracking.mlflow_sync import MlflowSync

_SECONDS_BETWEEN_PASSES = 3
_SECONDS_AFTER_OWNER = 5


def serve(owner_id: int) -> None:
    sync = MlflowSync()

    def run_pass() -> str:
        try:
            sync.update()
        except Exception as error:  # a server that is down now may be back for the next pass
            return describe_error(error)
        return ""

    answered, due = "", 0.0
    with suppress(psutil.NoSuchProcess):
        owner = psutil.Process(owner_id)
        while is_alive(owner):
            if (token := read_message(owner_id, "request")[0]) != answered:
                write_json(get_message_path(owner_id, "reply"), [answered := token, run_pass()])
            elif time.monotonic() >= due:
                run_pass()
                due = time.monotonic() + _SECONDS_BETWEEN_PASSES
            time.sleep(POLL_SECONDS)
    # A killed stage may outlive DVC for a moment, and its runs are marked only once it has ended.
    deadline = time.monotonic() + _SECONDS_AFTER_OWNER
    while sync.has_changes() and not run_pass() and time.monotonic() < deadline:
        time.sleep(10 * POLL_SECONDS)


if __name__ == "__main__":
    configure_interpreter()
    serve(int(sys.argv[1]))
    os._exit(0)  # MLflow is slow to unload
