import re
from html import unescape

import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import ocdlib
from ocdlib.book import figures, show
from ocdlib.book.chapters import describe_parameters, shipped_notebooks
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
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(show, "display", (displayed := []).append)
        function(*arguments, **options)
    return displayed[0].data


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
        ["Benchmark", "gap", "T"],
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


@pytest.mark.parametrize("name", shipped_notebooks())
def test_a_text_typed_for_a_list_of_one_of_the_books_chapters_is_a_list(name):
    defaults = {key: default for key, default, _ in describe_parameters(shipped_notebooks()[name])}
    edits = {key: ", ".join(map(str, default)) for key, default in defaults.items() if isinstance(default, list)}
    show.begin(namespace := defaults | edits)
    assert namespace == defaults


@pytest.mark.parametrize("name", ["rivals", "benchmarks", "tables", "jobs", "positive", "bin_counts"])
@pytest.mark.parametrize("text", ["Smith, Jones", "Smith", "[see below", "5", ""])
def test_a_text_in_a_readers_own_chapter_is_left_alone(name, text):
    show.begin(namespace := {name: text, "n_bins": 10})
    assert namespace == {name: text, "n_bins": 10}


def test_the_names_of_benchmarks_are_a_list_in_any_chapter():
    show.begin(namespace := {"benchmarks": "pacs, gas_drift", "rivals": "ts", "profile": "cpu,epochs=2"})
    assert namespace == {"benchmarks": ["pacs", "gas_drift"], "rivals": "ts", "profile": "cpu,epochs=2"}


def test_the_figure_of_methods_draws_means_targets_and_the_floor_in_percent():
    (ax,) = figures.by_method(SCORES).axes
    assert ax.patches[0].get_width() == pytest.approx(0.2)
    assert ax.collections[0].get_offsets()[:, 0].tolist() == [0.1, 0.3]
    assert ax.lines[-1].get_xdata()[0] == pytest.approx(0.015)
    assert (ax.get_title(), ax.get_xlabel(), ax.xaxis.get_major_formatter()(0.15)) == ("PACS", "ECE (%)", "15")
