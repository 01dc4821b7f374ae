import re
from html import unescape

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from ocdlib.core.markup import Link, figure_html, table_html
from ocdlib.stats import Estimate


def rows_of(html):
    """The text of each cell, as a browser shows it."""
    return [
        [unescape(re.sub("<.*?>", "", cell)).strip() for cell in re.findall(r"<t[hd]\b.*?>(.*?)</t[hd]>", row)]
        for row in re.findall("<tr>(.*?)</tr>", html)
    ]


def test_names_stay_text():
    name = "<script>"
    table = pd.DataFrame({name: [name, Estimate(1, -1, 3, 5), np.nan]}, pd.Index([name, "=1+1", "c"], name=name))
    html = table_html(table, name) + figure_html(Figure(figsize=(1, 1)), name, f'"{name}')
    assert name not in html
    assert html.count("&lt;script&gt;") == 7
    assert rows_of(html) == [[name, name], [name, name], ["=1+1", "1.0 [−1.0, 3.0]"], ["c", "–"]]


@pytest.mark.parametrize(("page", "href"), [("primer", "primer.html"), ("primer#rerun-it", "primer.html#rerun-it")])
def test_a_link_leads_to_its_page_and_its_text_stays_text(page, href):
    table = pd.DataFrame({"": [1.0]}, [Link("a < b", page)])
    assert f'<a href="{href}">a &lt; b</a>' in table_html(table, "")


def test_the_answer_comes_first_and_each_column_has_its_format():
    table = pd.DataFrame({"n": [3, 3], "nll": np.float32([0.25, -0.0001]), "Mean": [1.26, 2.0]}, ["a", "a"])
    assert rows_of(table_html(table, "", {"nll": ".3f"})) == [
        ["", "Mean", "n", "nll"],
        ["a", "1.3", "3", "0.250"],
        ["a", "2.0", "3", "0.000"],
    ]
    assert rows_of(table_html(table, "", answer="nll"))[0] == ["", "nll", "n", "Mean"]
    with pytest.raises(ValueError, match=r"\['ECE'\] is not among"):
        table_html(table, "", answer="ECE")


def test_outer_levels_become_headings():
    labels = pd.MultiIndex.from_tuples([("A", "x"), ("A", "y"), ("B", "x")])
    html = table_html(pd.DataFrame(np.eye(3, dtype=int), labels, labels), "")
    assert 'colspan="2"' in html
    assert rows_of(html) == [
        ["", "A", "B"],
        ["", "x", "y", "x"],
        ["A", "", "", ""],
        ["x", "1", "0", "0"],
        ["y", "0", "1", "0"],
        ["B", "", "", ""],
        ["x", "0", "0", "1"],
    ]
