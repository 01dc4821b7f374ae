"""Every page of the built book, in a real browser."""

import re
import shutil
from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest
import yaml
from playwright.sync_api import sync_playwright
from scipy.special import softmax

from ocdlib.files import shipped
from ocdlib.metrics import ece
from ocdlib.study.cts.runs import load_runs

pytestmark = pytest.mark.slow
HTML = Path(__file__).parents[2] / "_build" / "html"
CONTENTS = yaml.safe_load((shipped("book") / "_toc.yml").read_text())
PAGES = [CONTENTS["root"], *(chapter["file"] for part in CONTENTS["parts"] for chapter in part["chapters"])]
LEFTOVERS = re.compile(r"Traceback|Warning:|\d(it|task)/s|s/task|/tmp/|/home/|/root/|site-packages|\bnan\b|np\.float")


@pytest.fixture(scope="module")
def browser():
    assert (HTML / "index.html").exists(), "Run `make book` first."
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.mark.parametrize("name", PAGES)
def test_a_page_is_whole_offline_and_fits_a_phone(browser, name):
    page, faults = browser.new_page(viewport={"width": 375, "height": 700}), []
    page.route(re.compile("^https?:"), lambda route: route.abort())
    page.on("requestfailed", lambda request: faults.append(request.url))
    # The theme declares this name twice on every page, to no effect.
    page.on("pageerror", lambda error: "THEBE_JS_URL" in error.message or faults.append(error.message))
    page.goto((HTML / f"{name}.html").as_uri())
    page.evaluate("async () => { await window.MathJax?.startup?.promise }")

    assert faults == []
    assert page.locator("article .math").count() == page.locator("article .math mjx-container").count()
    assert page.locator("mjx-merror, mjx-mtext[style*='red']").count() == 0
    assert page.locator("article img").evaluate_all("images => images.every(image => image.naturalWidth && image.alt)")
    assert LEFTOVERS.findall(page.locator("article").text_content()) == []
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    for link in map(urlparse, set(page.locator("a[href]").evaluate_all("links => links.map(link => link.href)"))):
        if link.scheme == "file":
            text = Path(unquote(link.path)).read_text()
            assert not link.fragment or f'id="{link.fragment}"' in text, link.geturl()
    page.close()


def test_the_explorer_follows_its_controls_and_agrees_with_the_library(browser):
    (run,) = (run for run in load_runs(["digits4"]) if (run.target, run.seed) == ("svhn", 0))
    page = browser.new_page()
    page.goto((HTML / "explorer.html").as_uri())
    page.select_option("[name=benchmark]", "Digits-4")
    page.select_option("[name=target]", "svhn")
    before = page.locator("#explorer svg").first.inner_html()
    page.locator("#explorer-slider").fill("60")
    assert page.locator("#explorer svg").first.inner_html() != before
    shown = re.fullmatch(r"T = 2\.00, ECE (.*)%", page.locator("#explorer output").text_content())[1]
    assert float(shown) == pytest.approx(100 * ece(run.test_labels, softmax(run.test.logits / 2, axis=1)), abs=0.06)
    page.get_by_role("button", name="Shift-aware").click()
    assert page.locator("#explorer output").text_content().startswith("A T for each image")
