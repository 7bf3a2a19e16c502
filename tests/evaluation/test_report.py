"""The report in a real Chromium."""

import json
import os
import shutil

import pyarrow as pa
import pytest
from pyarrow import csv
from selenium import webdriver
from selenium.webdriver.common.by import By

from streamer.errors import ExportError
from streamer.evaluation.report import write_report
from streamer.evaluation.tables import MOST_RELATIONS, SCORERS
from tests.broker import require_programs
from tests.evaluation.helpers import PRESETS, assessed, table_of
from tests.graph.helpers import random_stream
from tests.helpers import shop

MARKUP = "\"'></title></svg><img src=x><script>document.title='ran'</script>&amp;{{7*7}}"
SERIES_BOXES = """
return [...document.querySelectorAll(arguments[0] + " .series")].map(series => {
    const box = series.getBoundingClientRect();
    const plot = series.closest("svg").getBoundingClientRect();
    return {
        isDrawn: box.width > 0,
        isInside: box.left >= plot.left && box.right <= plot.right
            && box.top >= plot.top && box.bottom <= plot.bottom,
    };
});
"""


@pytest.fixture(scope="module")
def browser():
    require_programs("chromium", "chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for argument in "--headless", "--disable-dev-shm-usage", "--disable-background-networking":
        options.add_argument(argument)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium has no sandbox for root
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    # With the driver named, Selenium downloads nothing.
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


@pytest.fixture
def show(browser, tmp_path):
    """Opens the report of some events, holds that it is self-contained, and gives its figures."""

    def show(events, name="events.csv", **options):
        figures, portrait = assessed(tmp_path, events, with_portrait=True, **options)
        page = tmp_path / "report.html"
        write_report(page, name, figures, portrait)
        browser.set_window_size(1200, 900)
        browser.get(page.as_uri())
        log = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
        requests = [each["params"] for each in log if each["method"] == "Network.requestWillBeSent"]
        urls = [each["request"]["url"] for each in requests if each["documentURL"] == page.as_uri()]
        assert urls == [page.as_uri()]
        assert browser.get_log("browser") == []  # where a request that the policy blocks would show
        return figures

    return show


def texts(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map(each => each.textContent)"
    return browser.execute_script(script, selector)


@pytest.mark.parametrize("preset", PRESETS)
def test_the_page_draws_its_plots_and_shows_the_figures(browser, show, preset):
    figures = show(shop(1500), preset=preset)
    for section in "#quality", "#decay", "#map":
        boxes = browser.execute_script(SERIES_BOXES, section)
        assert any(box["isDrawn"] for box in boxes)
        assert all(box["isInside"] for box in boxes)
    assert texts(browser, "#quality figure:first-child li") == list(SCORERS.values())
    bars = browser.find_elements(By.CSS_SELECTOR, "#paths .bar div")
    assert any(bar.size["width"] > 0 for bar in bars) == (preset != "htne")
    mrrs = [f"{figures['scorers'][scorer]['mrr']:.3f}" for scorer in SCORERS]
    assert texts(browser, ".mrr tr:first-child td") == [str(figures["events"]), *mrrs]
    assert texts(browser, ".cards strong")[0] == mrrs[0]

    browser.set_window_size(500, 900)
    assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")


def test_users_text_stays_text(browser, show, tmp_path):
    rows = range(200)
    events = {
        "timestamp": rows,
        "src": [f"{MARKUP}{row % 20}" for row in rows],
        "dst": [row % 7 for row in rows],
        "src_type": [MARKUP] * len(rows),
        "relation": [f"{MARKUP}{row % 2}" for row in rows],
    }
    labels = {"type": events["src_type"], "id": events["src"], "label": events["relation"]}
    csv.write_csv(pa.table(labels), tmp_path / "labels.csv")
    show(pa.table(events), MARKUP, labels_path=tmp_path / "labels.csv")

    assert browser.title == f"Evaluation of {MARKUP}"
    assert not browser.find_elements(By.CSS_SELECTOR, "img, script")
    for place in "h1", "#links th", "#decay li", "#paths caption", "#paths th", "#map title":
        assert any(MARKUP in text for text in texts(browser, place)), place
    assert {MARKUP, f"{MARKUP}0", f"{MARKUP}1"} <= set(texts(browser, "#map li"))


def test_of_hundreds_of_relations_the_quieter_are_folded_away(browser, show):
    figures = show(table_of(random_stream(0, 2000, relations=230)))
    assert len(figures["relations"]) > 150
    assert texts(browser, ".mrr .whole th") == ["all", *figures["relations"]]
    assert len(texts(browser, "#links > div .mrr .whole")) == 1 + MOST_RELATIONS
    folded = browser.find_element(By.CSS_SELECTOR, "details .whole")
    assert not folded.is_displayed()
    browser.find_element(By.TAG_NAME, "summary").click()
    assert folded.is_displayed()


def test_a_report_that_cannot_be_written_names_its_path(tmp_path):
    assessment = assessed(tmp_path, shop(20), "htne", with_portrait=True)
    with pytest.raises(ExportError, match=r"gone/report\.html: cannot write"):
        write_report(tmp_path / "gone" / "report.html", "events.csv", *assessment)
