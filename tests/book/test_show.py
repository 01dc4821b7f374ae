import re
from html import unescape
from urllib.request import urlopen

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import ocdlib
from ocdlib.book import figures, show
from ocdlib.stats import Estimate

SCORES = pd.DataFrame(
    {
        "benchmark": "pacs",
        "target": ["a", "b"],
        "method": "ts",
        "n": 40,
        "ece": [0.1, 0.3],
        "floor": [0.01, 0.02],
        "nll": 0.5,
    }
)


def shown(function, *arguments, **options):
    displayed = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(show, "display", lambda bundle, raw: displayed.append(bundle))
        function(*arguments, **options)
    return displayed[0]["text/html"]


def rows(*arguments, **options):
    return [
        [unescape(re.sub("<.*?>", "", cell)).strip() for cell in re.findall(r"<t[hd]\b.*?>(.*?)</t[hd]>", row)]
        for row in re.findall("<tr>(.*?)</tr>", shown(show.table, *arguments, **options))
    ]


def test_a_table_of_scores_shows_titles_and_percent_and_leaves_its_frame_alone():
    before = SCORES.copy()
    assert rows(SCORES.head(1), "", percent=True, answer="ece") == [
        ["", "ECE (%)", "Benchmark", "Target", "Method", "Rows", "Floor (%)", "NLL"],
        ["0", "10.0", "PACS", "a", "TS", "40", "1.0", "0.500"],
    ]
    pd.testing.assert_frame_equal(SCORES, before)


def test_percent_and_formats_go_by_column():
    table = pd.DataFrame({"gap": [Estimate(-0.01, -0.02, 0.005, 3)], "T": 1.234}, pd.Index(["pacs"], name="benchmark"))
    assert rows(table, "", {"T": ".2f"}, percent=["gap"]) == [
        ["Benchmark", "Gap", "T"],
        ["PACS", "−1.0 [−2.0, 0.5]", "1.23"],
    ]
    assert rows(table["T"], "", ".3f")[1] == ["PACS", "1.234"]
    with pytest.raises(ValueError, match=r"percent names \['ece'\]"):
        show.table(table, "", percent=["ece"])


def test_a_summary_shows_its_mean_first_and_its_floor():
    assert rows(ocdlib.summarise(SCORES.assign(seed=0, access="source only")), "")[::2] == [
        ["Method", "Mean", "a", "b"],
        ["TS", "20.0", "10.0", "30.0"],
        ["Floor", "1.5", "1.0", "2.0"],
    ]


def test_a_method_has_one_colour_by_id_and_by_title():
    for name, method in ocdlib.evaluation.METHODS.items():
        assert figures.colour(name) == figures.colour(method.title) == method.colour
    assert figures.colour("CTS style only") == figures.colour("cts")


@given(st.text("a1 *_`\\&#;<>[]()!.-+~=$", min_size=1).filter(str.strip))
@example("1. *art* &amp; <b> -1")
def test_a_users_name_stays_plain_text_in_a_sentence(name):
    markup = re.search("<p>(.*)</p>", shown(show.say, f"{show.named(name)} wins"))[1]
    assert "<" not in markup
    assert unescape(markup).replace("−", "-") == " ".join([*name.split(), "wins"])


def test_a_text_becomes_a_list_only_where_the_chapter_says_so():
    typed = {"benchmarks": "pacs, mine", "rivals": "ts", "tables": "Smith, Jones", "profile": "cpu,epochs=2"}
    show.begin(namespace := dict(typed), lists="rivals")
    assert namespace == typed | {"benchmarks": ["pacs", "mine"], "rivals": ["ts"]}


def test_the_figure_of_methods_draws_means_targets_and_the_floor_in_percent():
    (ax,) = figures.by_method(SCORES).axes
    assert ax.patches[0].get_width() == pytest.approx(0.2)
    assert ax.collections[0].get_offsets()[:, 0].tolist() == [0.1, 0.3]
    assert ax.lines[-1].get_xdata()[0] == pytest.approx(0.015)
    assert (ax.get_title(), ax.get_xlabel(), ax.xaxis.get_major_formatter()(0.15)) == ("PACS", "ECE (%)", "15")


def test_ids_become_headings_but_a_users_names_stay():
    table = pd.DataFrame({"n_domains": [1], "worst_case": 2, "k": 3}, pd.Index(["a"], name="classifier"))
    assert rows(table, "")[0] == ["Classifier", "Domains", "Worst case", "k"]
    assert rows(table.rename_axis(columns="column"), "")[0][1:] == list(table)
    summary = ocdlib.summarise(SCORES.assign(seed=0, access="source only", target=["usps", "mnist_m"]))
    assert rows(summary, "")[0][2:] == ["usps", "mnist_m"]


def test_a_phone_gets_the_panels_stacked_with_the_labels_that_they_shared():
    figure, axes = figures.panels(3, sharey=True)
    for ax in axes:
        ax.barh(["Uncalibrated", "TS"], [2, 1], label="A rather long name of a method")
    axes[0].set_ylabel("Method")
    figures.legend_above(figure, axes[0])
    markup = shown(show.figure, figure, "", "")
    narrow, wide = (plt.imread(urlopen(source)).shape for source in re.findall(r'src(?:set)?="(data:.*?)"', markup))
    assert (narrow[0] > 2 * narrow[1], wide[1] > 2 * wide[0]) == (True, True)
    assert [ax.get_ylabel() for ax in axes] == ["Method"] * 3
    assert all([label.get_text() for label in ax.get_yticklabels()] == ["Uncalibrated", "TS"] for ax in axes)
    assert len(figure.legends) == 1


def test_dark_mode_may_invert_a_chart_but_no_photograph():
    assert 'class="dark-light chart"' in shown(show.figure, figures.by_method(SCORES), "", "")
    assert 'class="dark-light photo"' in shown(show.figure, figures.image_grid({"a": np.ones((2, 4, 4))}), "", "")
