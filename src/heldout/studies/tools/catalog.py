"""Finding a study by name, checking its options, and running it."""

import importlib
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from heldout.config.base import Settings
from heldout.core.errors import UserError, suggest_name
from heldout.core.findings import Finding
from heldout.data.dataset import DevData
from heldout.studies.tools.variations import Execute, NotApplicable, Study
from heldout.training.run import Run

USER_STUDIES = Path("pipeline/studies")
_NOT_STUDIES = {"memorize", "tools", "trials"}


def list_studies() -> dict[str, str]:
    """Return the module name of each study. A user's file overrides a built-in study."""
    indices = {"heldout.studies": Path(__file__).parents[1], "pipeline.studies": USER_STUDIES}
    return {
        module.name: f"{package}.{module.name}"
        for package, directory in indices.items()
        for module in pkgutil.iter_modules([str(directory)])
        if module.name not in _NOT_STUDIES
    }


@dataclass(frozen=True)
class StudyPlan:
    name: str
    study: Study
    options: Settings

    @classmethod
    def from_name(cls, name: str, options: Mapping[str, object] | None) -> Self:
        if name not in (modules := list_studies()):
            raise UserError(f"studies.{name}: unknown study; {suggest_name(name, modules)}")
        module = importlib.import_module(modules[name])
        if not (hasattr(module, "study") and hasattr(module, "Options")):
            raise UserError(f"studies.{name}: {module.__file__} must define Options and study.")
        return cls(name, module.study, module.Options.parse(options, f"studies.{name}"))

    def run(self, base: Run, data: DevData, execute: Execute) -> Finding:
        try:
            finding = self.study(base, self.options, data, execute)
        except NotApplicable as reason:
            finding = Finding(title=self.name.replace("_", " ").capitalize(), verdict=str(reason))
        verdict, seeds = finding.verdict, getattr(self.options, "seeds", 1)
        if execute.runs and seeds > 1:
            verdict += (
                f"\nErrors here are means of {seeds} runs, so they differ from the saved model's."
            )
        return finding.model_copy(update={"runs": execute.runs, "verdict": verdict})
