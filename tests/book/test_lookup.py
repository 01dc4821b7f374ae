"""The page to look things up in, in Chromium, against the library's tables."""

from dataclasses import replace

import pytest

import ocdlib
from ocdlib.book.lookup import lookup_html
from ocdlib.records.benchmarks import BENCHMARKS

pytestmark = pytest.mark.slow
CELLS = "rows => rows.map(row => [row.dataset.method, ...[...row.querySelectorAll('td')].map(td => td.textContent)])"


@pytest.fixture(scope="module")
def board():
    return ocdlib.leaderboard()


@pytest.fixture(scope="module")
def markup(board):
    return lookup_html(board)


def opened(browser, markup, folder):
    """As in the book, where the page's address holds the choices."""
    (path := folder / "page.html").write_text(f'<meta charset="utf-8"><div class="bd-article">{markup}</div>', "utf-8")
    page = browser.new_context(offline=True).new_page()
    page.on("pageerror", lambda error: pytest.fail(str(error)))
    page.goto(path.as_uri())
    return page


def seen(page):
    return {name: cells for name, *cells in page.locator("tr[data-method]").evaluate_all(CELLS)}


def expected(board):
    table, text = board.to_frame(), board.to_text()
    text["Rank"] = text["Rank"].str.replace(r"ran on (\d+ of \d+).*", r"\1 cases", regex=True)
    rows = text.loc[:, "Rank":"Accuracy"].set_axis(table.index)[table["cases"] > 0].drop(index="floor")
    return {name: list(row) for name, row in rows.iterrows()}


@pytest.mark.parametrize(
    ("choices", "options"),
    [
        ({}, {}),
        ({"data": "kind:text", "role": "design"}, {"data": "text", "role": "design"}),
        ({"data": "kind:images", "model": "network"}, {"data": "images", "model": "network"}),
        ({"data": "one:llm_stated"}, {"benchmark": "llm_stated"}),
        ({"data": "one:pacs", "model": "head"}, {"benchmark": "pacs", "model": "head"}),
        ({"methods": "logits"}, {"reads": "logits"}),
        ({"methods": "keep", "data": "kind:table"}, {"changes_predictions": False, "data": "table"}),
    ],
)
def test_every_rank_and_number_is_the_librarys(browser, board, markup, tmp_path, choices, options):
    page = opened(browser, markup, tmp_path)
    for name, value in choices.items():
        page.select_option(f"[name={name}]", value)
    rows = expected(board.filter(**options))
    assert seen(page) == {name: row for name, row in rows.items() if not row[0].endswith("cases")}
    page.check("[name=unranked]")
    assert seen(page) == rows
    gains = [rows[name][1] for name in seen(page)]
    assert gains == [row[1] for row in rows.values()]  # In the same order, but for ties.


def test_a_track_keeps_the_plain_choices_in_view_and_the_address_keeps_the_choices(browser, board, markup, tmp_path):
    page = opened(browser, markup, tmp_path)
    everything = seen(page)
    page.select_option("[name=track]", "25 labels")
    page.select_option("[name=role]", "design")
    chosen = seen(page)
    assert set(chosen) == {"none", "ts", "oracle", *board.to_frame().query("track == '25 labels'").index}
    page.reload()
    assert seen(page) == chosen
    page.go_back()
    page.go_back()
    assert seen(page) == everything
    page.goto(f"{page.url.partition('?')[0]}?data=one:constructor&model=__proto__&methods=toString")
    assert seen(page) == everything


def test_a_users_names_stay_text(browser, tmp_path):
    name = "</script><i>$x$\"'"
    board = ocdlib.leaderboard({name: ocdlib.FixedTemperature(2)}, "heart_disease")
    board = replace(board, scores=board.scores.assign(benchmark=name))
    assert name not in BENCHMARKS
    page = opened(browser, lookup_html(board), tmp_path)
    assert page.locator("output").text_content().startswith(name)
    assert page.locator("tbody").text_content().count(name) == 1
    assert page.locator("i").count() == 0
