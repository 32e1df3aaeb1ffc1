"""One contender doing one piece of work, in a process of its own. Prints its figures as JSON."""

import json
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.work import WORK, make_runs
from heldout.config.model import TrainParams
from heldout.data.dataset import DevData
from heldout.execution.executor import Executor
from heldout.execution.local_backend import LocalBackend
from heldout.inference import hardware
from heldout.training.fit import fit
from heldout.training.run import Run
from heldout.training.run_cache import RunCache
from heldout.training.runtime import RuntimeConfig


def _heldout(runs: list[Run], data: DevData, runtime: RuntimeConfig) -> tuple[list[float], float]:
    ends: list[float] = []
    if len(runs) == 1:
        results = [fit(runs[0], data, runtime, lambda _: ends.append(time.perf_counter()))]
    else:
        pool = LocalBackend(replace(runtime, threads=1), hardware.find_devices("auto"))
        results = Executor("benchmark", data, pool)(runs)
    return ends, float(np.mean([1 - result.best.val.error for result in results]))


def main(work: str, contender: str, workers: int, scale: float, directory: Path) -> None:
    data = DevData.load(directory)
    runs = make_runs(WORK[work], data, scale)
    # A tiny run first keeps imports, and the start of CUDA, off every contender's clock.
    warm_up = runs[0].but({"train.max_epochs": 1}).on(data.train_rows[:8], data.val_rows[:8])
    with tempfile.TemporaryDirectory() as temporary:
        runtime = replace(RuntimeConfig.from_params(TrainParams()), cache=RunCache(Path(temporary)))
        if contender == "heldout":
            fit(warm_up, data, replace(runtime, threads=1))
            start = time.perf_counter()
            ends, accuracy = _heldout(runs, data, runtime)
        else:
            from benchmarks.baselines import BASELINES

            BASELINES[contender](warm_up, data, runtime, 0)
            start = time.perf_counter()
            done = [BASELINES[contender](run, data, runtime, workers) for run in runs]
            ends, accuracy = done[0][0], float(np.mean([right for _, right in done]))
        seconds = float(np.median(np.diff(ends))) if len(runs) == 1 else time.perf_counter() - start
    print(json.dumps({"seconds": seconds, "accuracy": accuracy}))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), float(sys.argv[4]), Path(sys.argv[5]))
