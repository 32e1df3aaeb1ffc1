"""Where a project keeps its files. Outputs are relative to the working directory."""

import os
from pathlib import Path

PARAMS = Path("params.yaml")
PIPELINE = Path("dvc.yaml")

RAW = Path("data/raw")
DEV = Path("data/dev")
TEST = Path("data/test")
SPLIT = Path("data/split.csv")
POLICY = Path("data/augment.json")
SCORES = Path("data/scores.json")
VAL_OUTPUTS = Path("data/val_outputs.npz")
STAGE_RUNS = Path("data/runs")
MODELS = Path("models")
MODEL_FILES = tuple(
    MODELS / name
    for name in (
        "MLmodel",
        "model.safetensors",
        "backbone.safetensors",
        "architecture.py",
        "python_env.yaml",
        "requirements.txt",
    )
)

REPORTS = Path("reports")
LEDGER = REPORTS / "ledger.csv"
DUPLICATES = REPORTS / "duplicates.csv"
GROUPS = REPORTS / "groups.csv"
SHORTCUTS = REPORTS / "shortcuts.json"
EXAMPLES = REPORTS / "augment.png"
CURVES = REPORTS / "curves.csv"
CONFUSION = REPORTS / "confusion.csv"
TRAIN_METRICS = REPORTS / "train.json"
MEMORIZE_METRICS = REPORTS / "memorize.json"
TEST_METRICS = REPORTS / "test.json"
VERDICT = REPORTS / "verdict.json"
VAL_PREDICTIONS = REPORTS / "val_predictions.csv"
TEST_PREDICTIONS = REPORTS / "test_predictions.csv"
NUMERICS = REPORTS / "numerics.json"
TOLERANCE = REPORTS / "tolerance.json"
FINDINGS = REPORTS / "findings"
STUDIES = REPORTS / "studies"
FIGURES = REPORTS / "figures"
FIGURE_DIGESTS = FIGURES / ".digests.json"
PAGE = REPORTS / "index.html"

RECORDS = Path("records")
VERSIONS = Path("pipeline/versions")


def get_project_root() -> Path:
    """Return the project's directory, also from an experiment's temporary copy of it."""
    return Path(os.environ.get("DVC_ROOT", ".")).resolve()


def get_state_directory() -> Path:
    """Return the git-ignored directory for state that outlives DVC's outputs."""
    return get_project_root() / ".heldout"


def get_run_cache_directory() -> Path:
    """Return the directory of finished runs and checkpoints, which is safe to empty."""
    return get_state_directory() / "runs"


def get_backup_directory() -> Path:
    return get_state_directory() / "backups"
