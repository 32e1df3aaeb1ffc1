"""The page as Chromium shows it."""

from contextlib import chdir

import pytest
from browser import browser  # noqa: F401

from heldout.core import paths
from heldout.reporting.page import write_report


@pytest.fixture(scope="module")
def opened(browser, report, tmp_path_factory):  # noqa: F811
    """The page, moved away from its figures, with all that it requested and complained of."""
    with chdir(tmp_path_factory.mktemp("project")):
        write_report(report)
        alone = paths.PAGE.rename(tmp_path_factory.mktemp("alone") / "index.html")
    page, events = browser.new_page(), []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.goto(alone.as_uri())
    return page, events


@pytest.fixture
def page(opened):
    return opened[0]


def test_it_needs_nothing_but_itself(opened):
    page, events = opened
    assert events == [page.url]
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


@pytest.mark.parametrize(
    ("media", "width"), [("screen", 320), ("screen", 360), ("print", 670), ("screen", 1280)]
)
def test_nothing_scrolls_sideways(page, media, width):
    page.emulate_media(media=media)
    page.set_viewport_size({"width": width, "height": 667})
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_phones_first_screen_holds_the_test_figure(page):
    page.emulate_media(media="screen")
    page.set_viewport_size({"width": 375, "height": 667})
    box = page.locator(".headline").bounding_box()
    assert box["y"] + box["height"] <= 667


def test_names_stay_text(page, names):
    assert page.locator(".gallery span").all_inner_texts() == names
    assert page.locator("#evaluate td:first-child").all_inner_texts()[: len(names)] == names
    assert page.locator("b, script, img:not([src^='data:'])").count() == 0


def test_every_link_leads_to_a_section(page):
    targets = page.evaluate("[...document.links].map(link => link.getAttribute('href'))")
    assert {page.locator(target).count() for target in targets} == {1}
