import subprocess
import sys

import numpy as np
import pytest

from heldout.core.console import estimate_seconds_left
from heldout.core.errors import handle_cli_errors


@pytest.mark.parametrize("seed", range(10))
def test_an_estimate_appears_and_is_within_a_factor_of_two_despite_a_slow_start(seed):
    durations = np.random.default_rng(seed).uniform(0.2, 0.6, 100)
    durations[:2] = 36, 4
    times = durations.cumsum()
    samples = list(zip(times.tolist(), range(1, 101), strict=True))
    estimates = {n: estimate_seconds_left(samples[:n], 100) for n in range(1, 98)}
    ratios = [seconds / (times[-1] - times[n - 1]) for n, seconds in estimates.items() if seconds]
    assert len(ratios) > 10
    assert 0.5 < min(ratios) <= max(ratios) < 2


def test_an_interrupted_import_ends_in_one_line(capsys):
    error = ImportError("initialization failed")
    error.__context__ = KeyboardInterrupt()
    with pytest.raises(SystemExit, match="130"), handle_cli_errors():
        raise error
    assert len(capsys.readouterr().err.splitlines()) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
def test_too_little_memory_to_load_torch_ends_in_one_line():
    code = """
import resource
from heldout.core.errors import handle_cli_errors
resource.setrlimit(resource.RLIMIT_AS, (200 << 20, 200 << 20))
with handle_cli_errors():
    import torch
"""
    [line] = subprocess.run([sys.executable, "-c", code], capture_output=True).stderr.splitlines()
    assert b"memory" in line


@pytest.mark.parametrize(("ending", "code"), [("pass", 0), ("sys.exit(3)", 3), ("1 / 0", 1)])
def test_skipping_teardown_keeps_the_exit_code_output_and_exit_handlers(ending, code):
    script = f"""
import atexit, sys
from heldout.core.startup import skip_teardown
with skip_teardown():
    atexit.register(print, "handler")
    {ending}
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (process.returncode, process.stdout) == (code, "handler\n")
