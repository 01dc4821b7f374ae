"""Every page of the built book, and a page of `ocdlib run`, in a real browser."""

import re
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlparse

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from ocdlib.book import read_tables
from ocdlib.book.builder.contents import listed_pages
from ocdlib.book.builder.runs import run_notebook
from ocdlib.core.files import shipped
from ocdlib.core.markup import figure_html, table_html

pytestmark = pytest.mark.slow
HTML = Path(__file__).parents[2] / "_build" / "html"
PAGES = ["index", *listed_pages(shipped("book"))]
LEFTOVERS = re.compile(
    r"Traceback|Warning:|\d(?:it|task)/s|s/task|/tmp/|/home/|/root/|site-packages|\bnan\b|np\.float(?:32|64)\(|:::"
)
# The text of each cell that has to be in view and is not: the answers at first, and the row names after scrolling.
OUT_OF_VIEW = """() => [...document.querySelectorAll("figure.ocd .scroll")].flatMap(table => {
    const hidden = selector => [...table.querySelectorAll(selector)].filter(cell => {
        const box = cell.getBoundingClientRect(), frame = table.getBoundingClientRect();
        return box.left < frame.left - 1 || box.right > Math.min(frame.right, innerWidth) + 1;
    });
    table.scrollLeft = 0;
    const answers = hidden(".answer");
    table.scrollLeft = table.scrollWidth;
    return [...answers, ...hidden("tbody th")].map(cell => cell.textContent);
})"""


@cache
def anchors_of(path):
    return {"", *re.findall(r'id="([^"]*)"', path.read_text(errors="replace"))}


def check_page(browser, path):
    page, faults = browser.new_page(), []
    page.route(re.compile("^https?:"), lambda route: route.abort())
    page.on("requestfailed", lambda request: faults.append(request.url))
    page.on("pageerror", lambda error: faults.append(error.message))
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.goto(path.as_uri())
    page.evaluate("async () => { await window.MathJax?.startup?.promise }")

    assert faults == []
    assert page.locator("article .math").count() == page.locator("article .math mjx-container").count()
    assert page.locator("mjx-merror, mjx-mtext[style*='red']").count() == 0
    assert page.locator("article img").evaluate_all("images => images.every(image => image.naturalWidth && image.alt)")
    page.locator("article details").evaluate_all("folds => folds.forEach(fold => fold.open = true)")
    assert LEFTOVERS.findall(page.locator("article").inner_text()) == []
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert page.evaluate(OUT_OF_VIEW) == []
    assert page.locator("article .xref.myst").count() == 0  # That is how a link to no page is left.
    for link in map(urlparse, set(page.locator("a[href]").evaluate_all("links => links.map(link => link.href)"))):
        if link.scheme == "file":
            assert link.fragment in anchors_of(Path(unquote(link.path))), link.geturl()
    assert page.locator("article figure.ocd:not(:has(a.download-data)), article table.dataframe").count() == 0
    page.close()


@pytest.mark.parametrize("name", PAGES)
def test_a_page_is_whole_offline_and_fits_a_phone_and_a_laptop(browser, name):
    assert (HTML / "index.html").exists(), "Run `make book` first."
    check_page(browser, HTML / f"{name}.html")


def test_the_page_of_a_rerun_has_no_dead_link_opens_with_its_answer_and_offers_the_notebook_that_ran(browser, tmp_path):
    executed, path = run_notebook("primer", {"shift": "0"}, tmp_path)
    check_page(browser, path)
    text = path.read_text()
    assert "Next, try a temperature yourself on real models." in text
    assert text.index("Yes, under this shift") < text.index('id="a-hundred-predictions"')
    assert 'href="_sources/primer.ipynb"' in text
    assert (path.parent / "_sources" / "primer.ipynb").read_text() == executed.read_text()
    assert text.count('<details class="ocd-solution') == 0
    assert (tmp_path / "figures" / "reliability.pdf").read_bytes().startswith(b"%PDF")
    assert (path.parent / "data/primer/tables/scores.csv").read_text() == (tmp_path / "tables/scores.csv").read_text()
    written = pd.read_csv(tmp_path / "tables" / "scores.csv")
    pd.testing.assert_frame_equal(written, read_tables(executed)["scores"], rtol=1e-12, atol=0)


def test_a_wide_table_keeps_its_answer_and_row_names_in_view_on_a_phone(browser):
    table = pd.DataFrame(np.ones((2, 20)), ["TS", "TS on the target (oracle)"]).assign(Mean=12.5)
    page = browser.new_page(viewport={"width": 390, "height": 700})
    page.set_content(table_html(table, "Twenty targets"))
    assert page.evaluate(OUT_OF_VIEW) == []
    assert page.locator(".scroll").evaluate("table => table.scrollLeft") > 0
    page.add_style_tag(content="th { position: static !important }")
    assert page.evaluate(OUT_OF_VIEW) == list(table.index)


def phone_with(browser, markup):
    style, script = ((shipped("book") / "_static" / f"ocdlib.{kind}").read_text() for kind in ("css", "js"))
    page = browser.new_page(viewport={"width": 390, "height": 700})
    page.set_content(f'<style>{style}</style><script>{script}</script><article class="bd-article">{markup}</article>')
    return page


def test_a_tap_opens_a_figure_at_a_legible_size(browser):
    figure, _ = plt.subplots(figsize=(7.6, 3))
    page = phone_with(browser, figure_html(figure, "Axes", "Empty axes"))
    plt.close(figure)
    page.get_by_alt_text("Empty axes").click()
    assert page.locator("dialog img").bounding_box()["width"] >= 760
    page.get_by_role("button", name="Close").click()
    expect(page.locator("dialog")).to_have_count(0)


def test_a_number_that_either_edge_cuts_is_not_shown_in_part(browser):
    page = phone_with(browser, table_html(pd.DataFrame(np.full((1, 20), -123.4), ["TS"]), "Twenty targets"))
    frame, names = (page.locator(selector).bounding_box() for selector in (".scroll", "tbody th"))
    cell = page.locator("td").nth(10)
    for edge in (frame["x"] + frame["width"], names["x"] + names["width"], None):
        box = cell.bounding_box()
        distance = box["x"] + box["width"] / 2 - (edge or 250)
        page.locator(".scroll").evaluate("(frame, distance) => frame.scrollBy(distance, 0)", distance)
        (expect(cell).to_have_css if edge else expect(cell).not_to_have_css)(
            "-webkit-text-fill-color", "rgba(0, 0, 0, 0)"
        )
