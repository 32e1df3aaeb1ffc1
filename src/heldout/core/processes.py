"""Ending a process together with its parent."""

import os
import re
import threading
import time

import psutil

_POLL_SECONDS = 0.2


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def exit_with_parent(owner: psutil.Process) -> None:
    """End this process as soon as `owner` has ended, however it did."""

    def watch() -> None:
        while is_alive(owner):
            time.sleep(_POLL_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def find_launcher() -> psutil.Process:
    """Return the program that started this process, through however many shells."""
    ancestors = psutil.Process().parents()
    is_shell = re.compile(r"(.*sh|cmd)(\.exe)?").fullmatch
    return next((p for p in ancestors if not is_shell(p.name())), psutil.Process())
