"""Published sites in real Chromium, opened as files."""

import re
import shutil
from contextlib import chdir

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright
from scipy import stats
from stored import NASTY, store, store_a_study

import fedbench
from docs.mkdocs_hooks import STUDIES, built_site
from fedbench.metrics.catalog import BUILT_IN
from fedbench.report.leaderboards import build_report
from fedbench.report.publishing.publish import publish
from fedbench.report.tables.presets import leaderboard_tables
from fedbench.store.folders import OutputFolder

pytestmark = [pytest.mark.browser, pytest.mark.xdist_group("chromium")]

LAPTOP = {"width": 1366, "height": 657}
PHONE = {"width": 390, "height": 844}
A4_TEXT_WIDTH = 688  # pixels, inside the site's margins
OFFLINE = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
READ_ROWS = """table => {
    const texts = row => [...row.cells].filter(box => box.checkVisibility())
        .map(box => (box.querySelector('a') ?? box).textContent.trim());
    const [header, ...rows] = [...table.rows].filter(row => row.checkVisibility()).map(texts);
    return rows.map(row => [row[0], Object.fromEntries(row.map((text, i) => [header[i], text]))]);
}"""


@pytest.fixture(scope="module")
def headline():
    return built_site("cifar10-pretrained")


@pytest.fixture(scope="module")
def cifar():
    return built_site("cifar10-nano")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """It has lost seeds, missed targets and a label that is full of markup."""
    folder = tmp_path_factory.mktemp("published")
    with chdir(folder):
        store_a_study()
    publish([folder / "out"], folder / "site", None, NASTY, disclose="all")
    return folder / "site"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)


@pytest.fixture
def visit(browser):
    page = browser.new_page(viewport=LAPTOP)
    faults = []
    requests = []
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("requestfailed", lambda request: faults.append(request.url))
    page.on("request", lambda request: requests.append(request.url))

    def go(folder, address=""):
        page.goto(f"{(folder / 'index.html').as_uri()}#{address}")
        return page

    yield go
    page.close()
    assert faults == []
    assert [url for url in requests if not url.startswith(("file:", "data:"))] == []


def view(page):
    return page.locator(".view:visible")


def field(page, name):
    return view(page).locator(f"[name={name}]")


def rows(page):
    """Return the main table's visible rows by their names, each with its texts by heading."""
    return dict(view(page).locator(".ranking table").evaluate(READ_ROWS))


def status(page):
    return view(page).get_by_role("status", include_hidden=True).text_content()


def sort_by(page, heading):
    view(page).locator(".ranking").get_by_role("button", name=heading).click()


def choose_metric(page, title):
    page.locator("#metric summary").click()
    page.get_by_role("link", name=title, exact=True).click()
    expect(page.locator("#metric b")).to_have_text(title)
    page.wait_for_load_state()


def unfold(page):
    page.locator("main details").evaluate_all("folds => folds.forEach(fold => fold.open = true)")


def is_on_screen(locator, screen):
    box = locator.bounding_box()
    fits_across = 0 <= box["x"] <= screen["width"] - box["width"]
    return fits_across and -1 <= box["y"] <= screen["height"] - box["height"] + 1


def accuracies(folder, architecture, algorithm):
    query = f"architecture == '{architecture}' and algorithm == '{algorithm}' and ks > 0.5"
    return 100 * fedbench.load(folder).runs.query(query).sort_values("seed").accuracy.to_numpy()


def interval(values):
    margin = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return f"{values.mean():.2f} ± {margin:.2f}"


# What a reader sees first.


def test_the_first_screen_has_the_question_the_answer_and_the_whole_table(visit, headline):
    page = visit(headline)
    assert page.locator("h1").text_content() == "Which frozen backbone, with which algorithm?"
    for data in ("1", "0"):
        page.get_by_role("combobox", name="Data").select_option(data)
        for part in ("h1", ".choices", ".answer:visible", ".heat:visible table"):
            assert is_on_screen(page.locator(part), LAPTOP)
    assert page.locator(".heat:visible td").count() == 40
    assert page.locator(".heat:visible [data-best]").text_content() == "94.6"
    assert view(page).locator(".headline .shares").all_text_contents() == ["shares images"]


def test_the_answer_needs_no_script(browser, cifar):
    page = browser.new_page(viewport=LAPTOP, java_script_enabled=False)
    page.goto((cifar / "index.html").as_uri())
    assert page.locator(".headline").first.inner_text().startswith("ResNet + Share, 45.7%")
    assert is_on_screen(page.locator(".heat:visible").first, LAPTOP)
    assert page.locator("input:visible, select:visible").count() == 0
    page.close()


def test_an_ablation_says_which_steps_helped(visit):
    shown = rows(visit(built_site("fedconv-ablation-nano")))
    assert list(shown) == sorted(shown)
    assert shown["1 SiLU"]["change from the step before"].startswith("+3.20")
    verdicts = [row["verdict"] for row in shown.values()]
    assert verdicts == ["", "helps", "helps", "hurts", "undecided", "undecided"]


def test_the_worst_client_is_the_mean_of_each_seeds_worst(visit, headline):
    results = fedbench.load(STUDIES / "cifar10-pretrained/site")
    runs = results.runs.query("ks < 0.9 and algorithm_label == 'FedAvg'")
    runs = runs[runs.architecture_label.str.startswith("ResNet")]
    clients = results.clients[results.clients.run_id.isin(runs.run_id)]
    worst = 100 * clients.groupby("run_id").accuracy.min().mean()
    shown = rows(visit(headline, "data=1&all=1"))
    assert shown["ResNet-50 + FedAvg"]["worst client"] == f"{worst:.2f}"


def test_runs_that_are_left_out_are_named(visit, tmp_path, without_figures):
    for listed_at, lr in enumerate((0.05, 0.01)):
        store("net", [0.5], lr=lr, record={"listed_at": listed_at})
    publish([tmp_path / "out"], tmp_path / "site", None, None)
    assert is_on_screen(visit(tmp_path / "site").get_by_text("Left out: 1"), LAPTOP)


# The controls.


def test_the_filter_finds_what_a_reader_types(visit, cifar):
    page = visit(cifar)
    expected = {
        "ResNet + Share": {"ResNet + Share"},
        "resnet vit yogi": {"ResNet + Yogi", "ViT + Yogi"},
        "swi fedavg yogi": {"Swin + FedAvg", "Swin + Yogi"},
        "resnet alexnet": set(),
    }
    for words, names in expected.items():
        field(page, "filter").fill(words)
        assert set(rows(page)) == names
    assert "alexnet" in status(page)
    field(page, "filter").fill("resnet vit")
    assert len(rows(page)) == 10
    assert {name.split()[0] for name in rows(page)} == {"ResNet", "ViT"}
    page = visit(built_site("fedconv-clipping-nano"), "filter=with+AGC")
    assert set(rows(page)) == {"LayerNorm + with AGC", "no normalisation + with AGC"}


def test_gaps_are_from_the_best_row_that_is_shown_or_from_the_baseline(visit, cifar):
    resnet = accuracies(cifar, "resnet", "fedavg")
    gap = interval(accuracies(cifar, "convnext", "fedavg") - resnet)
    page = visit(cifar, "filter=FedAvg")
    assert rows(page)["ResNet + FedAvg"]["behind the best of these"] == gap
    assert rows(page)["ConvNeXt + FedAvg"]["among these"] == "best"
    field(page, "filter").fill("fedavg yogi")
    assert rows(page)["ResNet + FedAvg"]["behind the top one"] == gap
    assert rows(page)["ViT + Yogi"]["against the top one"] == "worse"

    field(page, "filter").fill("")
    field(page, "baseline").select_option(label="FedAvg")
    share = rows(page)["ResNet + Share"]
    lead = interval(accuracies(cifar, "resnet", "share") - resnet)
    assert (share["lead over FedAvg"], share["against FedAvg"]) == (f"+{lead}", "better")


def test_a_header_sorts_the_best_first_and_a_miss_last(visit, site):
    page = visit(site)
    for is_descending in (True, False):
        sort_by(page, "accuracy")
        scores = [float(row["accuracy (%)"].split()[0]) for row in rows(page).values()]
        assert scores == sorted(scores, reverse=is_descending)
    sort_by(page, "TMS")
    costs = [row["TMS"] for row in rows(page).values()]
    millions = [float(cost.replace(",", "").strip("M").replace("∞", "inf")) for cost in costs]
    assert millions == sorted(millions)
    assert costs[0] != costs[-1] == "∞"


def test_a_target_gives_what_the_command_line_gives(visit, site):
    page = visit(site, "data=1")
    unfold(page)
    targets = {"30": 0.3, "57.3": 0.573, "0.769": 0.769, "0.9%": 0.009, "100": 1, "0.9": 0.9}
    for typed, target in targets.items():
        field(page, "target").fill(typed)
        board = build_report(OutputFolder(site), target).boards[1]
        ranking, *matrices = leaderboard_tables(board, ["ranking", "rounds", "tms", "bytes"])
        assert view(page).locator(".main h2").text_content() == ranking.title
        shown = rows(page)
        for row in ranking.rows:
            for heading, box in zip(ranking.header, row, strict=True):
                assert heading == "bytes in all" or shown[row[0].text][heading] == box.text
        for table in matrices:
            element = view(page).locator(f"[data-table={table.name}]")
            assert element.is_hidden() == table.is_blank
            assert element.locator("h3").text_content() == table.title
            read = "a => [a.dataset.key, a.textContent, a.parentNode.matches('[data-best]')]"
            boxes = element.locator("td a").evaluate_all(f"links => links.map({read})")
            expected = [[box.cell.key, box.text, box.is_best] for box in table.cells if box.cell]
            assert sorted(boxes) == sorted(expected)


def test_a_wrong_target_is_refused_and_typing_does_not_move_the_page(visit, site):
    page = visit(site)
    before = rows(page)
    for typed in ("150", "0", "-3", "high"):
        field(page, "target").fill(typed)
        assert "up to 100" in status(page)
        assert rows(page) == before
    page.evaluate("scrollTo(0, 400)")
    field(page, "filter").focus()
    place = field(page, "filter").bounding_box()
    for key in "net zz":
        page.keyboard.type(key)
        assert field(page, "filter").bounding_box() == place


def test_an_easier_target_shows_costs_that_no_entry_had(visit, tmp_path, without_figures):
    store("net", [0.2, 0.5, 0.6])
    publish([tmp_path / "out"], tmp_path / "site", None, None)
    page = visit(tmp_path / "site")
    assert "rounds" not in rows(page)["net + a"]
    field(page, "target").fill("50")
    costs = rows(page)["net + a"]
    assert (costs["rounds"], costs["TMS"], costs["bytes"]) == ("2", "2000", "16.0 kB")


def test_simulated_time_follows_the_target(visit, tmp_path, without_figures):
    attack = {"name": "backdoor", "version": "1", "options": {"share": 0.5}}
    attacked = {"label": "attacked", "attack": attack}
    entries = {"steady": ([0.2, 0.6, 0.95], 0.123), "slow": ([0.7, 0.7, 0.92], 50_000.5)}
    entries["early"] = ([0.6, 0.7, 0.8], 0.2)
    for name, (scores, pace) in entries.items():
        curves = {"simulated_seconds": [pace, 2 * pace, 3 * pace]}
        store(name, scores, scenario={"label": "phones"}, curves=curves, record={"is_timed": True})
        store(name, scores, scenario=attacked, curves={"attack_success": [0.3] * 3})
    publish([tmp_path / "out"], tmp_path / "site", None, None, disclose="all")
    page = visit(tmp_path / "site")
    assert page.locator("#board option").all_text_contents() == ["phones", "attacked"]

    for target in (0.5, 0.9):
        field(page, "target").fill(str(target))
        board = build_report(OutputFolder(tmp_path / "site"), target).boards[0]
        (table,) = leaderboard_tables(board, ["time"])
        element = view(page).locator("[data-table=time]")
        shown = element.locator("table").evaluate(READ_ROWS)
        assert element.locator("h3").text_content() == table.title
        expected = [(row[0].text, row[1].text) for row in table.rows]
        assert [(name, row["time"]) for name, row in shown] == expected
        assert ("verdict on time" in shown[0][1]) == (target == 0.9)

    choose_metric(page, "attack success")
    assert page.locator("#board").input_value() == "1"


def test_showing_the_first_rows_keeps_the_table_in_view(visit, headline):
    page = visit(headline)
    page.get_by_role("button", name="Show all 45 entries").click()
    assert len(rows(page)) == 45
    assert is_on_screen(page.locator(":focus"), LAPTOP)
    page.get_by_role("button", name="Show the first 10").click()
    assert len(rows(page)) == 10
    assert is_on_screen(view(page).locator(".ranking tbody tr").nth(4), LAPTOP)


def test_the_view_survives_other_data_another_metric_an_entry_and_a_reload(visit, cifar):
    page = visit(cifar)
    view(page).get_by_text("Cost: rounds").click()
    page.wait_for_url(re.compile("open="))
    field(page, "filter").fill("net")
    sort_by(page, "rounds")
    page.get_by_role("combobox", name="Data").select_option("1")
    choose_metric(page, "macro F1")
    field(page, "target").fill("25")
    before = list(rows(page).items())
    address = page.url

    name, texts = before[0]
    view(page).locator(".ranking").get_by_role("link", name=name, exact=True).click()
    expect(page.locator(".results dt:visible").first).to_have_text("macro F1 (%)")
    assert page.locator(".results dd:visible").first.text_content() == texts["macro F1 (%)"]
    page.locator("#back").click()
    page.wait_for_url(address)
    for _ in range(2):
        assert "split-1" in view(page).locator(".setting").text_content()
        assert view(page).locator("[data-table=tms]").is_visible()
        assert field(page, "target").input_value() == "25"
        assert list(rows(page).items()) == before
        page.reload()


# Charts, and an entry's page.


def test_a_chart_is_scaled_to_its_lines_and_says_what_it_leaves_out(visit, headline):
    page = visit(headline)
    choose_metric(page, "test loss")
    ticks = [float(text) for text in view(page).locator(".plot text.y").all_text_contents()]
    assert max(ticks) < 10
    assert "of the table's 45 rows" in view(page).locator(".plot .note").text_content()


def test_a_spike_is_cut_off_and_named(visit, tmp_path, without_figures):
    store("net", [800, 3, 2, 1.5, 1], judging={"metric": BUILT_IN["loss"], "target": 1.5})
    publish([tmp_path / "out"], tmp_path / "site", None, None)
    plot = visit(tmp_path / "site").locator(".plot")
    assert plot.locator("text.y").last.text_content() == "3"
    assert "the highest is 800" in plot.locator(".note").text_content()


def test_eight_seeds_are_told_apart_and_the_command_can_be_copied(visit, headline):
    page = visit(headline)
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.locator(".heat:visible [data-best] a").click()
    expect(page.locator("polyline")).to_have_count(8)
    read = "lines => lines.map(line => [getComputedStyle(line).stroke, line.points.length])"
    colours, lengths = zip(*page.locator("polyline").evaluate_all(read), strict=True)
    assert (len(set(colours)), set(lengths)) == (8, {20})
    page.get_by_role("button", name="Copy").click()
    expect(page.locator("#copy")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == page.inner_text("#command")


def test_labels_stay_text(visit, site):
    page = visit(site)
    assert (page.title(), page.locator("h1").text_content()) == (NASTY, NASTY)
    field(page, "filter").fill(NASTY)
    field(page, "baseline").select_option(label=NASTY)
    assert f"{NASTY} + a" in rows(page)
    assert page.locator("b:text-is('*x*'), img[src=x]").count() == 0
    view(page).locator(".ranking").get_by_role("link", name=f"{NASTY} + a").click()
    expect(page.locator("h1")).to_have_text(f"{NASTY} + a")
    assert page.locator("b:text-is('*x*'), img[src=x]").count() == 0


# A phone, the keyboard and paper.


def test_a_phone_shows_the_answer_and_the_table_first(visit, headline):
    page = visit(headline)
    page.set_viewport_size(PHONE)
    assert is_on_screen(view(page).locator(".answer"), PHONE)
    assert is_on_screen(page.locator(".heat:visible [data-best]"), PHONE)
    assert page.locator(".heat:visible table").bounding_box()["width"] < PHONE["width"]
    unfold(page)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


def test_the_keyboard_needs_few_stops_and_keeps_the_focus_in_view(visit, headline):
    page = visit(headline)
    address = page.url
    page.locator("#metric summary").focus()
    for key in ("ArrowDown", "ArrowDown", "Escape"):
        page.keyboard.press(key)
    assert page.url == address

    unfold(page)
    count_stops = "box => [box, ...box.querySelectorAll('*')].filter(e => !e.tabIndex).length"
    stops = page.locator(".scroll").evaluate_all(f"boxes => boxes.map({count_stops})")
    assert set(stops) == {1}

    page.set_viewport_size(PHONE)
    first = view(page).locator("[data-table=score] td a").first
    first.focus()
    for key in ["ArrowRight"] * 6 + ["ArrowDown"] + ["ArrowLeft"] * 6:
        page.keyboard.press(key)
        is_on_top = """link => { const { left, top, height } = link.getBoundingClientRect();
            return document.elementFromPoint(left + 1, top + height / 2) === link; }"""
        assert page.locator(":focus").evaluate(is_on_top)
    assert page.locator(":focus").text_content().startswith("91.67")


def test_paper_has_every_row_and_no_number_is_cut(visit, headline):
    page = visit(headline)
    page.set_viewport_size({"width": A4_TEXT_WIDTH, "height": 1000})
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert len(rows(page)) == 45
    tables = page.locator("table:visible")
    ends = tables.evaluate_all("tables => tables.map(table => table.getBoundingClientRect().right)")
    assert len(ends) > 10
    assert max(ends) <= A4_TEXT_WIDTH + 1
    read = "boxes => boxes.filter(box => box.scrollWidth > box.clientWidth + 1).length"
    assert page.locator("td").evaluate_all(read) == 0
    # A browser repeats a header on each sheet only outside a scrolling box, and without buttons.
    expect(view(page).locator(".ranking")).to_have_css("overflow-x", "visible")
    expect(view(page).locator("th button").first).to_have_css("display", "contents")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_an_accessibility_checker_finds_no_serious_fault(visit, site, scheme):
    page = visit(site, "data=1")
    page.emulate_media(color_scheme=scheme)
    unfold(page)
    page.wait_for_function(
        "dark => [...document.images]"
        ".every(i => i.naturalWidth && i.currentSrc.endsWith('-dark.svg') == dark)",
        arg=scheme == "dark",
    )
    faults = Axe().run(page, options={"preload": False}).response["violations"]
    view(page).locator(".headline a").first.click()
    page.wait_for_selector("polyline")
    faults += Axe().run(page, options={"preload": False}).response["violations"]
    assert [fault for fault in faults if fault["impact"] in ("serious", "critical")] == []
