import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ocdlib.markup import Link, figure_html, table_html
from ocdlib.plots import reliability_diagram
from ocdlib.stats import Estimate


def test_the_diagram_draws_each_bin_with_its_count_and_interval():
    ax = reliability_diagram([0] * 5 + [0, 1], [[0.9, 0.1]] * 5 + [[0.6, 0.4]] * 2, ax=Figure().subplots())
    points, _, (whiskers,) = ax.containers[-1]
    np.testing.assert_allclose(points.get_xydata(), [[0.6, 0.5], [0.9, 1]])
    np.testing.assert_allclose(whiskers.get_segments()[1][:, 1], [0.478, 1], atol=1e-3)
    assert [text.get_text() for text in ax.texts] == ["2", "5"]


def test_names_stay_text():
    name = "<script>"
    table = pd.DataFrame({name: [name, Estimate(1, -1, 3, 5), np.nan]}, pd.Index([name, "=1+1", "c"], name=name))
    html = table_html(table, name) + figure_html(Figure(figsize=(1, 1)), name, f'"{name}')
    assert name not in html
    assert html.count("&lt;script&gt;") == 7
    assert "1.0 [−1.0, 3.0]" in html
    assert "=1+1" in html


def test_a_link_leads_to_its_page_and_its_text_stays_text():
    table = pd.DataFrame({"": [1.0]}, [Link("a < b", "primer")])
    assert '<th><a href="primer.html">a &lt; b</a></th>' in table_html(table, "")
