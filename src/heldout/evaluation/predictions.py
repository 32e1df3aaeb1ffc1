"""Storing a model's predictions on validation or test rows."""

from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
from numpy.typing import NDArray

from heldout.core.files import write_atomically, write_csv
from heldout.data.dataset import Examples, Rows
from heldout.metrics.estimates import Estimate
from heldout.metrics.scores import Predictions, estimate_error
from heldout.metrics.tasks import Classification, Regression, Task, Values


@dataclass(frozen=True)
class NamedPredictions(Predictions):
    """Predictions with the task, and each row's id and group name."""

    ids: NDArray[np.str_]
    group_names: NDArray[np.str_]
    task: Task

    @classmethod
    def from_rows(cls, outputs: Values, data: Examples, rows: Rows) -> Self:
        _, first, groups, sizes = np.unique(
            data.groups[rows], return_index=True, return_inverse=True, return_counts=True
        )
        given = data.extras.get("group_names", np.full(len(data), ""))[rows][first].tolist()
        names = [
            name or (f"group-{index}" if sizes[index] > 1 else "")
            for index, name in enumerate(given)
        ]
        return cls(
            outputs,
            data.targets[rows],
            groups,
            data.ids[rows],
            np.array(names)[groups],
            data.schema.task,
        )

    def compute_example_errors(self) -> Values:
        """Return the example errors; of several regression targets, those of the first."""
        task = self.task if self.task.is_categorical else Regression(self.task.columns[:1])
        return task.compute_example_errors(self.outputs, self.targets)

    def estimate_error(self) -> Estimate:
        return estimate_error(self.compute_example_errors(), self.groups, self.task)

    def write_csv(self, path: Path) -> None:
        """Write one row for each example, with the columns that `heldout audit` reads."""
        task, columns = self.task, {"path": self.ids.tolist()}
        if isinstance(task, Classification):
            columns["prediction"] = task.format_targets(task.predict(self.outputs))
            columns |= {
                "target": task.format_targets(self.targets),
                "group": self.group_names.tolist(),
            }
            probabilities = task.compute_probabilities(self.outputs).T.tolist()
            columns |= {
                f"probability_{name}": p
                for name, p in zip(task.columns, probabilities, strict=True)
            }
        else:
            for index, name in enumerate(task.columns):
                for kind, values in ("prediction", self.outputs), ("target", self.targets):
                    columns[f"{kind}_{name}" if index else kind] = Regression(
                        (name,)
                    ).format_targets(values[:, index:])
            columns["group"] = self.group_names.tolist()
        write_csv(path, list(columns), zip(*columns.values(), strict=True))

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = vars(self) | {"task": self.task.name, "columns": self.task.columns}
        with write_atomically(path) as file, file.open("wb") as stream:
            np.savez(stream, **arrays)

    @classmethod
    def load(cls, source: Path | IO[bytes]) -> Self:
        with np.load(source) as stored:
            arrays = dict(stored)
        kind = Classification if arrays.pop("task") == Classification.name else Regression
        return cls(task=kind(tuple(arrays.pop("columns").tolist())), **arrays)
