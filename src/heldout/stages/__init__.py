"""One module for each DVC stage. Each has a `main`, and functions that the Python API shares."""

import os
from contextlib import nullcontext
from importlib import import_module

from heldout.core.errors import handle_cli_errors
from heldout.core.startup import configure_interpreter, skip_teardown

_TRACKED_STAGES = ("train", "memorize", "study", "evaluate")


def run_stage(name: str, study: str | None = None) -> None:
    """Run the stage `name` in the working directory, and exit with one message if it fails.

    Args:
        name: a module of this package.
        study: for the stage `study`, its key under `studies` in `params.yaml`.
    """
    configure_interpreter()
    # Imports are inside, so that Ctrl-C during them prints one line.
    with skip_teardown() if "DVC_STAGE" in os.environ else nullcontext(), handle_cli_errors():
        from heldout.config.loading import load_params
        from heldout.stages.guard import guard_stage, locate_data

        with guard_stage(name):
            params = load_params()
            if name == "download":
                params = locate_data(params)
            if name not in _TRACKED_STAGES:
                import_module(f"{__name__}.{name}").main(params)
                return
            from heldout.tracking.tracker import track_stage

            # MLflow starts in another process while this one imports torch.
            with track_stage(f"{name}@{study}" if study else name, params) as tracker:
                import_module(f"{__name__}.{name}").main(params, tracker)
