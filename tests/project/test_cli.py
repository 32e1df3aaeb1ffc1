import subprocess
import sys

import pytest
from click.testing import CliRunner

from heldout.cli import main


@pytest.mark.parametrize(
    ("arguments", "code", "expected"),
    [
        ("--vc-dim 50 --n 10000 --delta 0.05", 0, "0.5299\n"),
        ("--vc-dim 785 --n 1000 --delta 0.05", 0, "vacuous"),
        ("--vc-dim 1 --n 1000 --delta 0.1 --epsilon 0.30054", 0, "N = 100"),
        ("--vc-dim 3 --n 100 --delta 2", 1, "delta"),
        ("--vc-dim 3 --n 0 --delta 0.1", 1, "Error: n"),
    ],
)
def test_bound(arguments, code, expected):
    result = CliRunner().invoke(main, ["bound", *arguments.split()])
    assert result.exit_code == code
    assert expected in result.output


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("heldout.cli", {"numpy", "pydantic", "torch"}),
        ("heldout.theory", {"torch", "scipy.stats"}),
        ("heldout.studies.memorize", {"torch._dynamo", "torchvision", "mlflow", "pandas"}),
    ],
)
def test_start_up_imports_only_what_it_uses(module, unwanted):
    command = [sys.executable, "-c", f"import sys, {module}; print(*sys.modules)"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert not unwanted & set(loaded)
