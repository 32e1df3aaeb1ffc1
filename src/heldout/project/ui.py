"""`heldout ui`: MLflow's UI on this project's store."""

import os
import signal
import socket
import sys
import time
from contextlib import suppress

import psutil

from heldout.core import paths
from heldout.core.console import print_status
from heldout.core.errors import UserError
from heldout.tracking import location
from heldout.tracking.mlflow_sync import sync_mlflow

_HOST = "127.0.0.1"


def serve(port: int) -> None:
    """Serve until interrupted, and print the address once this project's server answers."""
    if not location.is_remote():
        try:
            socket.create_server((_HOST, port)).close()
        except OSError:
            raise UserError(f"--port: {port} is in use. Choose another.") from None
    _, experiment = sync_mlflow()[0].connection
    page = f"#/experiments/{experiment}/runs?workflowType=machine_learning"
    if location.is_remote():
        raise UserError(
            f"MLFLOW_TRACKING_URI names a server, which has its own UI. Open {page} there."
        )
    options = [
        "--backend-store-uri",
        location.get_tracking_uri(),
        "--host",
        _HOST,
        "--port",
        str(port),
    ]
    # With its default workers and job runner, the server takes 2.5 GB.
    options += ["--workers", "1", "--uvicorn-opts", "--log-level warning"]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    command = [sys.executable, "-m", "mlflow", "ui", *options]
    with (log := paths.get_state_directory() / "ui.log").open("w") as stream:
        server = psutil.Popen(command, env=environment, stdout=stream, stderr=stream)
    try:
        while not _is_listening(server, port):
            if server.poll() is not None:
                raise UserError(f"MLflow's server ended with code {server.returncode}. See {log}.")
            time.sleep(0.2)
        print_status(f"This project's runs: http://{_HOST}:{port}/{page}")
        server.wait()
    finally:
        with suppress(psutil.Error):
            for process in [*server.children(recursive=True), server]:
                process.terminate()


def _is_listening(server: psutil.Process, port: int) -> bool:
    """Check the server's own sockets, since another program could have taken the port."""
    with suppress(psutil.Error):
        sockets = (
            s for p in [server, *server.children(recursive=True)] for s in p.net_connections()
        )
        return any(s.status == psutil.CONN_LISTEN and s.laddr.port == port for s in sockets)
    return False
