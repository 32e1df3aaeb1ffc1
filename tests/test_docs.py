import re
import runpy

import params_page
from projects import REPOSITORY

from heldout.core.findings import Finding

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def read_examples(page):
    return re.findall(r"```python\n(.*?)```", (REPOSITORY / page).read_text(), re.DOTALL)


def test_the_params_page_matches_the_schema():
    assert params_page.PAGE.read_text() == params_page.page(), "run python tests/params_page.py"


def test_every_link_leads_to_a_file_and_the_readme_lists_every_page():
    links = {
        page: {
            (page.parent / target).resolve()
            for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
        }
        for page in PAGES
    }
    assert [target for targets in links.values() for target in targets if not target.exists()] == []
    assert set(PAGES[1:]) <= links[PAGES[0]]


def test_the_python_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "example.py").write_text("\n".join(read_examples("docs/python.md")))
    names = runpy.run_path("example.py", run_name="__main__")
    assert names["headline"].looks == 1
    assert names["headline"].generalizes == "yes"
    assert names["curve"].runs == 18
    assert len(list((tmp_path / "records/looks").iterdir())) == 1


def test_the_theory_and_figure_examples_run(project, monkeypatch):
    monkeypatch.chdir(project.directory)
    [theory], [figure] = read_examples("docs/theory.md"), read_examples("docs/report.md")
    names = {}
    exec(theory + figure, names)
    assert (project / "curves.pdf").read_bytes().startswith(b"%PDF")
    for call, comment in re.findall(r"^(theory\..*_interval.*)  # (.*)", theory, re.MULTILINE):
        assert "{:.1%} to {:.1%}".format(*eval(call, names)) == comment


def test_the_example_study_and_model_run_and_a_removed_study_leaves_the_report(project):
    (project / "pipeline/models/mine.py").write_text(read_examples("docs/models.md")[0])
    (project / "pipeline/studies/batch_size.py").write_text(read_examples("docs/studies.md")[0])
    project.set({"model": {"name": "pipeline.models.mine:build"}, "train.max_epochs": 1})
    project.set({"studies": {"batch_size": {"sizes": [64, 3000], "seeds": 2}}})
    project.run("dvc", "repro", "--single-item", "study@batch_size", "report")
    finding = Finding.load(project / "reports/studies/batch_size.json")
    assert finding.runs == 6
    assert finding.title in (project / "reports/index.html").read_text()
    assert "train" in project.list_stale_stages()
    assert len({run.info.run_name for run in project.runs("study@batch_size")}) == 7

    project.set({"studies": {}})
    project.run("dvc", "repro", "--single-item", "report")
    assert finding.title not in (project / "reports/index.html").read_text()
