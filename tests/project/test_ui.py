"""MLflow's UI, as a researcher uses it to compare experiments."""

import re

import pytest
from browser import browser  # noqa: F401
from projects import find_free_port, is_listening, kill_tree


@pytest.mark.slow
def test_the_link_lands_on_the_runs_and_compare_overlays_them(project, browser):  # noqa: F811
    rates = {0.003, 0.01}
    project.set({"train.lr": 0.01})
    project.stage("train")
    port = find_free_port()
    server = project.start("heldout", "ui", "--port", str(port))
    try:
        [link] = re.findall(r"http://127\.0\.0\.1\S+", server.stdout.readline())
        assert is_listening(port)
        assert "in use" in project.run("heldout", "ui", "--port", str(port), code=1).stdout
        page = browser.new_page(viewport={"width": 1400, "height": 900})
        page.set_default_timeout(60_000)
        # Nothing but the server, and not its assistant, which can call on language models.
        elsewhere = re.compile(r"^https?://(?!127\.0\.0\.1)|/mlflow/assistant/")
        page.route(elsewhere, lambda route: route.abort())
        page.goto(link)
        for rate in rates:
            row = page.get_by_role("row").filter(has_text=f"lr={rate}")
            row.get_by_role("checkbox", name="toggle row selection").check()
        page.get_by_role("button", name="Compare").click()
        page.get_by_text("Comparing 2 Runs").first.wait_for()
        page.get_by_role("link", name="val.error", exact=True).click()
        page.wait_for_function("document.querySelectorAll('.scatterlayer .trace').length >= 2")
        compared = page.get_by_role("link", name=re.compile("lr=")).all_text_contents()
    finally:
        kill_tree(server)
    assert {float(re.search(r"lr=(\S+)", name)[1]) for name in compared} == rates
