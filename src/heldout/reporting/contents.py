"""What the report says, and in which order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from heldout.config.params import Params
from heldout.core import paths
from heldout.core.errors import UserError
from heldout.core.files import read_versioned
from heldout.core.findings import Advice, Figure, Finding, Gallery, Headline, Table


@dataclass(frozen=True)
class Section:
    key: str
    """Its anchor in the page, and the start of its files' names."""
    title: str
    verdict: str = ""
    runs: int = 0
    figures: Sequence[Figure] = ()
    tables: Sequence[Table] = ()
    csv: Path | None = None
    """Where its first table is already on file."""

    @classmethod
    def from_finding(
        cls,
        key: str,
        finding: Finding,
        figures: Sequence[Figure] | None = None,
        csv: Path | None = None,
    ) -> Self:
        figures = finding.figures if figures is None else figures
        return cls(key, finding.title, finding.verdict, finding.runs, figures, finding.tables, csv)


@dataclass(frozen=True)
class Report:
    params: Params
    headline: Headline
    evaluate: Finding
    train: Finding
    split: Finding
    memorize: Finding
    studies: Mapping[str, Finding] = field(default_factory=dict)
    examples: bytes | None = None
    """A PNG of augmented training images."""

    @classmethod
    def load(cls, params: Params) -> Self:
        """Read the stages' findings, and those of the studies that `params` names."""
        stages = ("evaluate", "train", "split", "memorize")
        return cls(
            params,
            _load_headline(),
            **{name: _load_finding(paths.FINDINGS / f"{name}.json") for name in stages},
            studies={
                name: _load_finding(paths.STUDIES / f"{name}.json") for name in params.studies
            },
            examples=paths.EXAMPLES.read_bytes() if params.augment.active else None,
        )

    def list_advice(self) -> list[tuple[str, str, Advice]]:
        """Each study's section key, title and advice, the largest gain first."""
        given = [
            (_get_study_key(name), study.title, study.advice)
            for name, study in self.studies.items()
            if study.advice and study.advice.gain > 0
        ]
        return sorted(given, key=lambda entry: -entry[2].gain)

    def list_sections(self) -> list[Section]:
        curves = [figure for figure in self.train.figures if not isinstance(figure, Gallery)]
        mistakes = [f for f in self.train.figures if isinstance(f, Gallery) and f.pictures]
        return [
            Section.from_finding("split", self.split),
            Section.from_finding("evaluate", self.evaluate),
            *([Section("mistakes", "Mistakes", figures=mistakes)] if mistakes else []),
            Section.from_finding("train", self.train, curves),
            Section.from_finding("memorize", self.memorize),
            *(
                Section.from_finding(_get_study_key(name), study, csv=paths.STUDIES / f"{name}.csv")
                for name, study in self.studies.items()
            ),
        ]


def _get_study_key(name: str) -> str:
    return f"study-{name}"


def _load_headline() -> Headline:
    try:
        return Headline.model_validate(read_versioned(paths.SCORES), extra="ignore")
    except (FileNotFoundError, ValueError):
        raise UserError(f"{paths.SCORES} is missing or outdated. Run dvc repro.") from None


def _load_finding(path: Path) -> Finding:
    try:
        return Finding.load(path)
    except FileNotFoundError:
        raise UserError(f"{path} is missing. Run dvc repro to make it.") from None
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{path} is damaged. Delete it and run dvc repro.") from None
