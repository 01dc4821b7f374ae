"""Every page of the built book, and a page of `ocdlib run`, in Chromium and in Firefox."""

import re
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlparse

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from playwright.sync_api import expect

from ocdlib.book import read_tables
from ocdlib.book.builder.contents import listed_pages, read_contents
from ocdlib.book.builder.runs import run_notebook
from ocdlib.core.files import shipped
from ocdlib.core.markup import figure_html, table_html

pytestmark = pytest.mark.slow
HTML = Path(__file__).parents[2] / "_build" / "html"
PAGES = ["index", *listed_pages(shipped("book"))]
LEFTOVERS = re.compile(
    r"Traceback|Warning:|\d(?:it|task)/s|s/task|/tmp/|/home/|/root/|site-packages|\bnan\b|np\.float(?:32|64)\(|:::|\b\d{6,}\.0\b"
)
PAGE_FAULTS = Path(__file__).with_name("page_faults.js").read_text("utf-8")
LAPTOP, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 700}
COURSE = list(read_contents(shipped("book"))[0])


@cache
def anchors_of(path):
    return {"", *re.findall(r'id="([^"]*)"', path.read_text(errors="replace"))}


def faults_on_both_screens(page):
    faults = []
    for size in (LAPTOP, PHONE):
        page.set_viewport_size(size)
        faults += [f"At {size['width']} pixels. {fault}" for fault in page.evaluate(PAGE_FAULTS)]
    return faults


def check_page(browser, path):
    page, faults = browser.new_page(), []
    page.route(re.compile("^https?:"), lambda route: route.abort())
    page.on("requestfailed", lambda request: faults.append(request.url))
    page.on("pageerror", lambda error: faults.append(error.message))
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.goto(path.as_uri())

    assert faults_on_both_screens(page) + faults == []
    page.add_style_tag(content=".cell_input { display: none !important }")  # Code may say nan. Its results may not.
    assert LEFTOVERS.findall(page.locator("article").inner_text()) == []
    assert page.locator("article .xref.myst").count() == 0  # That is how a link to no page is left.
    for link in map(urlparse, set(page.locator("a[href]").evaluate_all("links => links.map(link => link.href)"))):
        if link.scheme == "file":
            assert link.fragment in anchors_of(Path(unquote(link.path))), link.geturl()
    # Every table and figure is offered as a file, unless the reader's choices fill it.
    assert page.locator("article figure.ocd:not(:has(a.download-data, output)), article table.dataframe").count() == 0
    page.close()


@pytest.mark.parametrize("name", PAGES)
def test_a_page_is_whole_offline_and_fits_a_phone_and_a_laptop(browser, name):
    assert (HTML / "index.html").exists(), "Run `make book` first."
    check_page(browser, HTML / f"{name}.html")


def test_every_page_also_fits_both_screens_in_firefox(firefox):
    """One test for all pages, since Firefox takes longer to start than to check five of them."""
    faults = {}
    for name in PAGES:
        firefox.goto((HTML / f"{name}.html").as_uri())
        faults[name] = faults_on_both_screens(firefox) + firefox.errors
    assert {name: found for name, found in faults.items() if found} == {}


@pytest.mark.parametrize("name", COURSE)
def test_a_chapter_of_the_course_is_short_opens_with_a_figure_and_leads_to_the_next(browser, name):
    page = browser.new_page(viewport=LAPTOP)
    page.goto((HTML / f"{name}.html").as_uri())
    page.evaluate("async () => { await window.MathJax?.startup?.promise }")
    assert page.locator("article").bounding_box()["height"] <= 8 * LAPTOP["height"]
    assert page.locator("article figure.ocd img").first.bounding_box()["y"] <= 1.5 * LAPTOP["height"]
    assert not re.search(r"^(from|import) ", "\n".join(page.locator("article pre:visible").all_inner_texts()[:2]), re.M)
    for following in COURSE[COURSE.index(name) + 1 :][:1]:
        assert page.locator(".signpost a").first.get_attribute("href") == f"{following}.html"
    page.close()


def test_the_contents_scroll_to_the_open_page(browser):
    page = browser.new_page(viewport=LAPTOP | {"height": 500})
    for name in (PAGES[-1], PAGES[1]):
        page.goto((HTML / f"{name}.html").as_uri())
        expect(page.locator(".bd-sidebar-primary a.current")).to_be_in_viewport()


def test_a_folded_caption_opens_on_a_click(browser):
    page = browser.new_page(viewport=LAPTOP)
    page.goto((HTML / "primer.html").as_uri())
    code = page.locator("pre", has_text="The simulated model in two domains")
    assert code.inner_text().strip().endswith('show.table(table[["ece", "floor", "accuracy", "confidence"]])')
    code.get_by_role("button", name="Show the caption").click()
    assert 'name="scores"' in code.inner_text()


def test_the_page_of_a_rerun_has_no_dead_link_opens_with_its_answer_and_offers_the_notebook_that_ran(browser, tmp_path):
    executed, path = run_notebook("primer", {"shift": "0"}, tmp_path)
    check_page(browser, path)
    text = path.read_text()
    assert "You can try a temperature yourself on real models." in text
    assert text.index("Yes, under this shift") < text.index('id="a-hundred-predictions"')
    assert 'href="_sources/primer.ipynb"' in text
    assert (path.parent / "_sources" / "primer.ipynb").read_text() == executed.read_text()
    assert text.count('<details class="ocd-solution') == 0
    assert (tmp_path / "figures" / "reliability.pdf").read_bytes().startswith(b"%PDF")
    assert (path.parent / "data/primer/tables/scores.csv").read_text() == (tmp_path / "tables/scores.csv").read_text()
    written = pd.read_csv(tmp_path / "tables" / "scores.csv")
    pd.testing.assert_frame_equal(written, read_tables(executed)["scores"], rtol=1e-12, atol=0)


def phone_with(browser, markup):
    style, script = ((shipped("book") / "_static" / f"ocdlib.{kind}").read_text() for kind in ("css", "js"))
    page = browser.new_page(viewport=PHONE)
    page.set_content(f'<style>{style}</style><script>{script}</script><article class="bd-article">{markup}</article>')
    return page


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        ("th { position: static !important }", "A row's name scrolls away"),
        (".swipe { display: none }", "No hint to swipe"),
        (".stacked tr { display: table-row !important }", "A sentence has a word a line"),
        ("img { filter: none !important }", "A figure is a slab"),
        ("img { width: 200px }", "A figure's labels are too small"),
        ("[data-theme=dark] figcaption { color: #333 !important }", "Too little contrast"),
        ("img { min-width: 500px }", "The page scrolls sideways"),
    ],
)
def test_the_check_of_a_page_finds_each_kind_of_fault(browser, damage, fault):
    wide = pd.DataFrame(np.ones((2, 20)), ["TS", "TS on the target (oracle)"]).assign(Mean=12.5)
    claims = pd.DataFrame([["holds", *["−10.0000000000"] * 2]], ["A long claim that is made of many short words."])
    markup = table_html(wide, "Targets") + table_html(claims, "Claims") + figure_html(Figure((4, 1)), "None", "Empty")
    page = phone_with(browser, markup)
    page.add_style_tag(content="[data-theme=dark] body { color: #eee; --pst-color-background: #111; background: #111 }")
    assert page.evaluate(PAGE_FAULTS) == []
    page.add_style_tag(content=damage)
    assert any(found.startswith(fault) for found in page.evaluate(PAGE_FAULTS))


def test_a_tap_opens_a_figure_at_a_legible_size(browser):
    figure, _ = plt.subplots(figsize=(7.6, 3))
    page = phone_with(browser, figure_html(figure, "Axes", "Empty axes"))
    plt.close(figure)
    page.get_by_alt_text("Empty axes").click()
    assert page.locator("dialog img").bounding_box()["width"] >= 760
    page.get_by_role("button", name="Close").click()
    expect(page.locator("dialog")).to_have_count(0)


@pytest.mark.parametrize("value", [-123.4, "Auto"])
def test_a_cell_that_either_edge_cuts_is_not_shown_in_part(browser, value):
    page = phone_with(browser, table_html(pd.DataFrame(np.full((1, 20), value), ["TS"]), "Twenty targets"))
    frame, names = (page.locator(selector).bounding_box() for selector in (".scroll", "tbody th"))
    cell = page.locator("td").nth(10)
    for edge in (frame["x"] + frame["width"], names["x"] + names["width"], None):
        box = cell.bounding_box()
        distance = box["x"] + box["width"] / 2 - (edge or 250)
        page.locator(".scroll").evaluate("(frame, distance) => frame.scrollBy(distance, 0)", distance)
        (expect(cell).to_have_css if edge else expect(cell).not_to_have_css)(
            "-webkit-text-fill-color", "rgba(0, 0, 0, 0)"
        )
