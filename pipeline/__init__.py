"""One short script a stage. DVC runs each as `python -m pipeline.NAME`."""

import sys
from pathlib import Path

# A queued experiment runs in a copy of the project, and must use that copy's code.
_SOURCE = Path(__file__).resolve().parent.parent / "src"
if (_SOURCE / "heldout").is_dir():
    sys.path.insert(0, str(_SOURCE))
