"""What the report says, and which files it writes."""

import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from heldout.core import paths
from heldout.core.errors import UserError
from heldout.core.files import hash_files, write_text, write_versioned
from heldout.reporting.contents import Report
from heldout.reporting.page import write_report


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def render_text(report, **headline):
    """The page's text, without figures to draw."""
    bare = {
        name: getattr(report, name).model_copy(update={"figures": []})
        for name in ("train", "evaluate")
    }
    write_report(replace(report, headline=report.headline.model_copy(update=headline), **bare))
    return " ".join(re.sub("<[^>]+>", "", paths.PAGE.read_text().partition("<body>")[2]).split())


def test_the_page_opens_with_the_answer_and_a_next_step(report):
    text = render_text(report)
    phrases = [
        "Yes With a test error",
        "2.12% to 4.37%",
        "90.00%",
        "Next step",
        "dvc exp run train",
    ]
    phrases += [
        "1 test evaluation",
        "Skipped",
        "By class",
        "It fits random",
        "Clopper-Pearson",
        "contains images",
    ]
    positions = [text.index(phrase) for phrase in phrases]
    assert positions == sorted(positions)
    assert "over groups" not in text
    assert "Augmentation" not in text


def test_evaluations_groups_and_changed_rows_are_stated(report):
    text = render_text(report, looks=3, groups=70, rows_changed=True)
    for phrase in (
        "3 test evaluations",
        "union bound",
        "over groups",
        "differ in their rows",
        "3 models",
    ):
        assert phrase in text


def test_a_gap_is_the_first_sentence_and_a_declined_interval_is_not_drawn(report):
    changes = {"low": None, "high": None, "generalizes": "inconclusive", "has_gap": True}
    text = render_text(report, summary="The error rises.", caveats=["too few groups"], **changes)
    assert "generalize? The error rises." in text
    assert "No valid interval" in text
    assert "heldout export" not in text


@pytest.mark.parametrize("answer", ["yes", "no", "inconclusive"])
def test_a_weak_model_gets_a_step_and_no_gain_is_made_up(report, answer):
    text = render_text(replace(report, studies={}), error=0.6, generalizes=answer)
    assert "dvc repro study@label_errors" in text
    assert "lowers validation error" not in text


def test_regression_is_in_the_targets_units(report):
    text = render_text(report, task="regression", error=12.5, low=11, high=14, baseline_error=30)
    for phrase in ("RMSE", "11.00 to 14.00", "training mean", "error by 0.01100."):
        assert phrase in text


def test_advice_is_ordered_by_gain(report):
    text = render_text(report)
    assert text.index("Try more data.") < text.index("1.10 percentage") < text.index("Try dropout.")


def test_a_long_table_is_cut_and_names_its_file(report):
    text = render_text(report)
    assert "The first 30 of 1,000 rows. All are in reports/studies/large.csv" in text
    assert "reports/figures/evaluate-table-1.csv" in text
    assert len(Path("reports/figures/evaluate-table-1.csv").read_text().splitlines()) == 1001


def test_params_are_shown_without_local_paths(report):
    text = render_text(report)
    assert "max_epochs: 20" in text
    assert not re.search("/photos|/disk|head:1|mirrors", text)
    params = report.params.but({"data.source": "table", "data.table": ["/disk/a.csv", "b.csv"]})
    assert ".../a.csv" in render_text(replace(report, params=params))


def test_figures_are_files_and_replace_the_old_ones(report):
    extra = report.train.figures[0].model_copy(update={"name": "stale"})
    write_report(replace(report, memorize=report.memorize.model_copy(update={"figures": [extra]})))
    write_text(paths.FIGURES / "mine.svg", "mine")
    write_text(paths.FIGURES / "train-error.svg", "edited")
    write_report(report)
    assert (paths.FIGURES / "train-error.svg").read_text() == "edited"
    drawn = {
        f"{name}.{end}" for name in ("train-error", "evaluate-confusion") for end in ("svg", "csv")
    }
    assert {path.name for path in paths.FIGURES.iterdir()} == {
        *drawn,
        "evaluate-table-1.csv",
        "mine.svg",
        ".digests.json",
    }
    assert "\n'=1+1,0," in (paths.FIGURES / "evaluate-confusion.csv").read_text()


def save_findings(report):
    write_versioned(paths.SCORES, report.headline.model_dump())
    for name in ("evaluate", "train", "split", "memorize"):
        getattr(report, name).save(paths.FINDINGS / f"{name}.json")
    for name, study in report.studies.items():
        study.save(paths.STUDIES / f"{name}.json")


def test_only_the_studies_in_the_params_are_read(report):
    save_findings(report)
    write_text(paths.STUDIES / "dropped.json", "left from an earlier run")
    assert Report.load(report.params) == report


def test_a_damaged_or_missing_finding_is_named(report):
    save_findings(report)
    write_text(paths.STUDIES / "large.json", "{")
    with pytest.raises(UserError, match=r"large\.json is damaged"):
        Report.load(report.params)
    (paths.FINDINGS / "train.json").unlink()
    with pytest.raises(UserError, match=r"train\.json is missing"):
        Report.load(report.params)


def test_another_process_with_its_own_matplotlibrc_writes_the_same_bytes_quietly(report):
    save_findings(report)
    write_report(report)
    first = hash_files(paths.REPORTS)
    paths.PAGE.unlink()
    write_text(Path("matplotlibrc"), "axes.facecolor: red\nfont.family: serif\n")
    code = f"""
import sys
from heldout.reporting.contents import Params, Report
from heldout.reporting.page import write_report
write_report(Report.load(Params.parse({report.params.model_dump()})))
print(*{{"torch", "matplotlib.pyplot", "scipy"}} & set(sys.modules), end="")
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert hash_files(paths.REPORTS) == first
