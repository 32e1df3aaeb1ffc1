"""Starting the process that copies the journal to MLflow, and waiting for it.

Importing MLflow takes seconds, so one process serves all stages of a DVC command. It loads while
a stage imports torch, can be abandoned if a server hangs, and marks the runs of a killed stage.
A stage asks for a final pass through a request file, and the process answers in a reply file.
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from heldout.core import paths
from heldout.core.console import print_status
from heldout.core.files import read_json, write_json
from heldout.core.processes import find_launcher, is_alive
from heldout.tracking.location import is_remote

POLL_SECONDS = 0.03
_SERVER_TIMEOUT_SECONDS = 6
_FILE_TIMEOUT_SECONDS = 120


def get_message_path(owner: int, kind: str) -> Path:
    return paths.get_state_directory() / "sync" / f"{owner}.{kind}"


def read_message(owner: int, kind: str) -> list[str]:
    try:
        return list(read_json(get_message_path(owner, kind)))
    except OSError:
        return [""]


@contextmanager
def sync_in_background() -> Iterator[None]:
    """Keep MLflow up to date with the journal during the block, and at its end."""
    launcher = find_launcher()
    is_dvc = "DVC_STAGE" in os.environ and any(
        Path(a).stem == "dvc" for a in launcher.cmdline()[:3]
    )
    owner = launcher.pid if is_dvc else os.getpid()
    process = _find_process(owner) or _start_process(owner)
    try:
        yield
    finally:
        if problem := _request_pass(owner, process):
            print_status(
                f"MLflow is not up to date ({problem}). Nothing is lost: run heldout sync."
            )


def _find_process(owner: int) -> psutil.Process | None:
    with suppress(ValueError, psutil.Error):
        pid, created = read_message(owner, "process")
        if str((process := psutil.Process(int(pid))).create_time()) == created and is_alive(
            process
        ):
            return process
    return None


def _start_process(owner: int) -> psutil.Process:
    for file in get_message_path(owner, "").parent.glob("[0-9]*.*"):
        if file.stem.isdigit() and not psutil.pid_exists(int(file.stem)):
            file.unlink(missing_ok=True)
    search_path = [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]
    environment = {
        "PYTHONPATH": os.pathsep.join(filter(None, search_path)),
        "OPENBLAS_NUM_THREADS": "1",
    }
    process = psutil.Popen(
        [sys.executable, "-P", "-m", "heldout.tracking.sync_process", str(owner)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,  # MLflow's messages quote the tracking URI with its credentials
        cwd=paths.get_project_root(),
        env=os.environ | environment,
        start_new_session=True,
    )
    write_json(get_message_path(owner, "process"), [str(process.pid), str(process.create_time())])
    return process


def _request_pass(owner: int, process: psutil.Process) -> str:
    """Wait for a pass that starts after this call, and return its error, if any."""
    token = str(time.time_ns())
    write_json(get_message_path(owner, "request"), [token])
    timeout = _SERVER_TIMEOUT_SECONDS if is_remote() else _FILE_TIMEOUT_SECONDS
    deadline = time.monotonic() + timeout
    while (reply := read_message(owner, "reply"))[0] != token:
        if not is_alive(process):
            return "its process ended"
        if time.monotonic() > deadline:
            process.kill()
            return f"no answer in {timeout} s"
        time.sleep(POLL_SECONDS)
    return reply[1]
