"""A published site in real Chromium, opened as a file."""

import shutil
from contextlib import chdir

import pytest
from playwright.sync_api import sync_playwright
from stored import NASTY, store_a_study

from fedbench.report.leaderboards import build_report
from fedbench.report.site.publish import publish
from fedbench.store.folders import OutputFolder

pytestmark = pytest.mark.browser

QUIET = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("published")):
        store_a_study()
    publish([folder / "out"], folder / "site", None, NASTY)
    return folder / "site"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


@pytest.fixture
def page(browser, site):
    page, faults, requests = browser.new_page(), [], []
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", faults.append)
    page.on("requestfailed", faults.append)
    page.on("request", lambda request: requests.append(request.url))
    page.goto((site / "index.html").as_uri())
    yield page
    page.close()
    assert faults == []
    assert [url for url in requests if not url.startswith(site.as_uri())] == []


def board(page, title):
    return page.locator("#section-2").get_by_role("region", name=title, exact=False).first


def column(table, number):
    return table.locator(f"tbody tr:visible > :nth-child({number})").all_text_contents()


def test_labels_stay_text(page):
    assert (page.title(), page.locator("h1").text_content()) == (NASTY, NASTY)
    assert NASTY in column(board(page, "Accuracy (%) after"), 1)
    assert page.locator("b, img[src=x]").count() == 0


def test_sorting_is_by_value_and_a_missing_figure_is_last(page):
    entries = board(page, "Every entry")
    entries.get_by_role("button", name="parameters").click()
    assert list(dict.fromkeys(column(entries, 6))) == ["12.2k", "2.12M", "410.0M"]
    entries.get_by_role("button", name="parameters").click()
    assert list(dict.fromkeys(column(entries, 6))) == ["410.0M", "2.12M", "12.2k"]
    accuracy = board(page, "Accuracy (%) after")
    for first in (NASTY, "wide"):
        accuracy.get_by_role("button", name="_c").click()
        assert (column(accuracy, 1)[0], column(accuracy, 4)[-1]) == (first, "not run")


def test_filtering(page):
    page.get_by_label("Filter rows").fill("WIDE _c")
    assert column(board(page, "Every entry"), 1) == ["wide + _c"]
    assert column(board(page, "Accuracy (%) after"), 1) == ["wide"]
    page.get_by_label("Filter rows").fill("")
    assert len(column(board(page, "Every entry"), 1)) == 8


@pytest.mark.parametrize("percent", ["30", "57.3", "76.9", "80", "87.1", "90", "100"])
def test_the_target_control_gives_what_the_command_line_gives(page, site, percent):
    page.get_by_label("Target (%)").fill("1")
    page.get_by_label("Target (%)").fill(percent)
    report = build_report(OutputFolder(site), float(f"{percent}e-2"))
    boards = [board for section in report.sections for board in section.tables]
    boxes = [box for each in boards for row in each.rows for box in row if box.follows]
    shown = page.locator("[data-follows]").evaluate_all(
        "a => a.map(b => [b.dataset.cell, b.dataset.follows, b.textContent, b.matches('.best')])"
    )
    assert sorted(shown) == sorted([b.cell.key, b.follows, b.text, b.is_best] for b in boxes)
    assert (
        page.get_by_role("heading", name=f"Rounds to {percent}%, median", exact=True).count() == 2
    )


def test_a_wrong_target_is_said_and_changes_nothing(page):
    before = page.locator("main").text_content()
    page.get_by_label("Target (%)").fill("900")
    assert "above 0 and up to 100" in page.locator("#status").text_content()
    assert page.locator("main").text_content() == before


def test_all_of_it_works_by_keyboard(page):
    page.get_by_label("Filter rows").focus()
    for key in ("Tab", "ArrowDown", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    assert "are for 89%" in page.locator("#status").text_content()
    assert page.locator("[aria-sort=ascending]").text_content() == "architecture"
    for key in ("Tab", "Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    assert page.locator("details[open] summary").text_content() == f"{NASTY} + a"
    assert page.locator("details[open] tbody tr").count() == 4


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_phone_needs_no_sideways_scrolling_and_gets_its_figures(page, scheme):
    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme=scheme)
    page.locator("details").evaluate_all("all => all.forEach(each => each.open = true)")
    page.wait_for_function(
        "dark => [...document.images]"
        ".every(i => i.naturalWidth && i.currentSrc.endsWith('-dark.svg') == dark)",
        arg=scheme == "dark",
    )
    assert page.locator("img").count() == 11
    assert page.evaluate("document.documentElement.scrollWidth") == 360
