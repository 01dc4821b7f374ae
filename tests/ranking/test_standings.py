"""The leaderboard's arithmetic, tests and figures, on scores made by hand."""

from dataclasses import replace
from itertools import pairwise

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ocdlib import ranking
from ocdlib.evaluation import METHODS

NO_GAPS = pd.DataFrame(columns=["benchmark", "profile", "method", "status"])
LEADS = {"ts": 0, "none": -0.05, "oracle": 0.2, "vector": 0.01, "mdts": 0.03, "cross_domain": 0.1, "cot": 0.05}


def board_of(rows, gaps=NO_GAPS):
    table = pd.DataFrame(rows).assign(role="yours", data="text", floor=0.01)
    table["model"] = table["profile"].map({"p": "head", "q": "network"})
    names = list(table["method"].unique())
    return ranking.Leaderboard(table, gaps, {name: METHODS[name] for name in names}, names, "brier")


def made_up(n_benchmarks, n_targets=4):
    """Each method has its lead in `LEADS`, and noise. The lead of "cot" comes only where the accuracy fell."""
    rng = np.random.default_rng(0)
    rows = []
    for benchmark, target in np.ndindex(n_benchmarks, n_targets):
        keys = {"benchmark": f"b{benchmark}", "profile": "p", "target": f"t{target}"}
        shifts = {"share_shift": rng.random(), "accuracy_drop": target / 10, "separability": 1.0}
        level = rng.uniform(0.1, 0.4)
        for name, lead in LEADS.items():
            lead = lead * target if name == "cot" else lead + rng.normal(0, 0.05) * (name != "ts")
            rows.append(keys | shifts | {"method": name, "brier": level * (1 - lead), "ece": 0.1, "accuracy": 0.5})
    return board_of(rows)


def mean_brier(board, by="benchmark"):
    return board.scores.pivot_table("brier", by, "method")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture
def by_hand():
    """Benchmark a has two models and three targets in all, and b has one of each. "vector" skips b."""
    targets = [("a", "p", "x"), ("a", "p", "y"), ("a", "q", "x"), ("b", "p", "x")]
    values = {
        "ts": [0.10, 0.10, 0.10, 0.20],
        "oracle": [0.02, 0.02, 0.02, 0.04],
        "none": [0.00, 0.20, 0.02, 0.22],
        "vector": [0.02, 0.02, 0.02],
        "cot": [0.30, 0.30, 0.30, 0.30],
    }
    rows = [
        dict(zip(["benchmark", "profile", "target"], keys, strict=True), method=name, ece=value, brier=2 * value)
        for name, of_method in values.items()
        for keys, value in zip(targets, of_method, strict=False)
    ]
    rows = [row | {"home_ece": row["ece"] / 10, "home_brier": row["ece"] + 0.1, "accuracy": row["ece"]} for row in rows]
    return board_of(rows, pd.DataFrame([{"benchmark": "b", "profile": "p", "method": "vector", "status": "failed"}]))


def test_each_benchmark_counts_once(by_hand):
    table = by_hand.to_frame()
    low, high = stats.ttest_1samp([-0.08, 0.04], 0).confidence_interval()
    expected = {"ece": 0.14, "brier": 0.28, "change": -0.02, "low": low, "high": high, "gap_closed": 0.01 / 0.12}
    expected |= {"wins": 0.5, "harmed": 0.5, "worst_benchmark": 0.02, "worst_target": 0.1, "home_cost": -0.001}
    expected |= dict(
        zip(["gain_low", "gain_high"], stats.ttest_1samp([0.4, -0.1], 0).confidence_interval(), strict=True)
    )
    expected |= {"gain": 0.15, "home_gain": (0.04 / 0.2 - 0.02 / 0.4) / 2, "accuracy_change": -0.01}
    assert table.loc["none", list(expected)].to_dict() == pytest.approx(expected)
    assert table.loc["floor", "ece"] == pytest.approx(0.01)
    assert table["rank"].dropna().to_dict() == {"none": 1, "ts": 2, "cot": 1}


def test_a_method_that_skips_a_case_has_no_rank_until_that_case_is_left_out(by_hand):
    row = by_hand.to_frame().loc["vector"]
    assert row[["rank", "ece", "brier"]].isna().all()
    assert row[["gain", "change", "gap_closed"]].tolist() == pytest.approx([0.8, -0.16, 1])
    assert by_hand.to_text()["Rank"]["Nothing", "Vector scaling"] == "ran on 2 of 3, failed on 1"
    for fewer in [by_hand.filter(ran="vector"), by_hand.filter(benchmark="a")]:
        assert fewer.to_frame().loc["vector", ["rank", "rivals", "failed"]].tolist() == [1, 3, 0]
    assert by_hand.filter(model="network").to_frame().loc["none", "ece"] == pytest.approx(0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "networks"}, "network"),
        ({"data": "images"}, "No case"),
        ({"ran": "t"}, "ts"),
        ({"reads": "training"}, "'refit'"),
        ({"changes_predictions": "no"}, "True, False"),
        ({"shift": "drop > 0"}, "a condition on share_shift"),
        ({"shift": "share_shift"}, "such as"),
    ],
)
def test_a_wrong_filter_is_explained(options, message):
    with pytest.raises(ValueError, match=message):
        made_up(2).filter(**options)


def test_the_gain_ranks_and_not_the_mean_score():
    """No calibration halves a small score, and adds a tenth to a large one."""
    values = {"a": {"ts": 0.02, "none": 0.01, "oracle": 0.01}, "b": {"ts": 0.5, "none": 0.55, "oracle": 0.4}}
    rows = [
        {"benchmark": benchmark, "profile": "p", "target": "x", "method": name, "brier": value, "ece": value}
        for benchmark, scores in values.items()
        for name, value in scores.items()
    ]
    table = board_of(rows).to_frame()
    assert table.loc["none", "brier"] > table.loc["ts", "brier"]
    assert table.loc["none", ["gain", "rank"]].tolist() == [pytest.approx(0.2), 1]
    assert board_of([*rows[:3], *(row | {"brier": 0.0} for row in rows[3:])]).to_frame().loc["none", "gain"] == 0.5


def test_a_refit_is_ranked_apart():
    board = made_up(12)
    table = board.to_frame()
    assert table.loc["cross_domain", "gain"] > table.loc["mdts", "gain"]
    assert table.loc[["mdts", "cross_domain"], ["rank", "rivals"]].to_numpy().tolist() == [[1, 4], [1, 1]]
    assert board.to_text().loc[("Nothing, with a refit", "Cross-domain*"), "Reads"] == "refit"


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"reads": "logits"}, {"vector", "cot"}),
        ({"reads": ["features", "views"]}, {"vector", "cot", "mdts"}),
        ({"reads": "refit"}, {"vector", "cot", "cross_domain"}),
        ({"changes_predictions": False}, {"mdts", "cot"}),
        ({"changes_predictions": True, "reads": "logits"}, {"vector"}),
    ],
)
def test_methods_are_filtered_by_what_they_may_do_and_ranked_anew(options, kept):
    table = made_up(3).filter(**options).to_frame()
    assert set(table.index) == {"none", "ts", "oracle", "floor", *kept}
    assert table.loc["ts", "rivals"] == 2 + len(kept & {"vector", "mdts"})


@pytest.mark.parametrize("test", ["t", "wilcoxon"])
def test_the_tests_against_a_rival_are_scipys_with_holms_steps(test):
    board = made_up(12)
    table, means = board.against("vector", test=test), mean_brier(board)
    relative = means.div(means["ts"], axis=0)
    assert list(table.index) == ["mdts", "ts", "none", "cross_domain", "cot"]
    for name, row in table.iterrows():
        paired = stats.ttest_rel(relative["vector"], relative[name])
        differences = relative["vector"] - relative[name]
        p = paired.pvalue if test == "t" else stats.wilcoxon(differences).pvalue
        expected = [differences.mean(), *paired.confidence_interval(), (differences > 0).sum(), differences.min(), p]
        assert row[["difference", "low", "high", "wins", "worst", "p_value"]].tolist() == pytest.approx(expected)
    ordered = table.sort_values("p_value")
    np.testing.assert_allclose(ordered["p_holm"], (ordered["p_value"] * [5, 4, 3, 2, 1]).cummax().clip(upper=1))


def test_on_one_benchmark_the_interval_and_the_test_are_over_its_domains():
    board = made_up(1, n_targets=8)
    means = mean_brier(board, "target")
    paired = stats.ttest_rel(means["ts"], means["mdts"])
    interval = np.array(paired.confidence_interval()) / means["ts"].mean()
    assert board.to_frame().loc["mdts", ["gain_low", "gain_high"]].tolist() == pytest.approx(interval)
    assert board.against("ts").loc["mdts", ["n", "p_value"]].tolist() == pytest.approx([8, paired.pvalue])
    assert "over the 8 domains of b0" in board.against("ts").to_latex()


def test_a_benchmarks_rows_are_those_of_its_own_leaderboard(by_hand):
    rows = by_hand.to_benchmark_frame()
    assert ("b", "vector") not in rows.index
    for name in "ab":
        alone = by_hand.filter(benchmark=name).to_frame().loc[rows.loc[name].index, rows.columns]
        pd.testing.assert_frame_equal(rows.loc[name], alone)


def test_a_rival_is_met_on_the_cases_that_both_have(by_hand):
    row = by_hand.against("vector").loc["none"]
    assert row[["difference", "n", "losses"]].tolist() == pytest.approx([-0.4, 1, 1])
    assert row[["low", "p_holm"]].isna().all()
    assert by_hand.filter(benchmark="a").to_frame().loc["none", "gain"] == pytest.approx(0.4)  # Its cases differ.


@pytest.mark.parametrize(("rival", "message"), [("Auto", "Did you mean 'auto'"), ("auto", "Name it among the methods")])
def test_a_rival_that_the_board_lacks_is_explained(by_hand, rival, message):
    with pytest.raises(ValueError, match=message):
        by_hand.against(rival)


def test_equal_methods_neither_win_nor_lose():
    board = made_up(5)
    twin = board.scores.query("method == 'ts'").assign(method="twin_1")
    board = replace(board, scores=pd.concat([board.scores, twin]), methods=board.methods | {"twin_1": METHODS["ts"]})
    table = board.against("ts", "twin_1")
    assert table.loc["twin_1", ["wins", "losses", "p_holm"]].tolist() == [0, 0, 1]
    assert r"twin\_1 & +0.0" in table.sort_values("difference").to_latex()
    assert "wins" in table[["wins"]].to_latex()


def test_the_gain_is_tabled_by_the_size_of_the_shift():
    board = made_up(6)
    table = board.by_shift("accuracy_drop", "cot", bins=4).loc["cot"]
    np.testing.assert_allclose(
        table[["gain", "median", "n"]], [[0.05 * step, step / 10, 6] for step in range(4)], atol=1e-9
    )
    upper = board.by_shift("accuracy_drop", bins=[0.15, 1]).loc["mdts"].iloc[0]
    filtered = board.filter(shift="accuracy_drop > 0.15").to_frame().loc["mdts"]
    assert upper[["gain", "low"]].tolist() == pytest.approx(filtered[["gain", "gain_low"]].tolist())
    assert len(board.by_shift("separability", "cot")) == 1  # It is the same everywhere.


def test_a_panel_that_shares_its_rows_can_be_drawn_in():
    _, (left, right) = plt.subplots(1, 2, sharey=True)
    made_up(3).plot("cot", kind="means", ax=right)
    assert [label.get_text() for label in left.get_yticklabels()] == ["Unlabelled rows", "COT"]


def test_the_figures_draw_the_numbers_where_they_are_asked_to():
    board = made_up(6)
    figure, (left, middle, right) = plt.subplots(1, 3)
    assert board.plot("cot", against="mdts", ax=left, title="Mine") is figure
    expected = 100 * board.gains("mdts")["cot"].sort_values(ascending=False)
    np.testing.assert_allclose(left.lines[0].get_xdata(), expected)
    assert [label.get_text() for label in left.get_yticklabels()] == ["Mean", *expected.index]
    assert left.get_title() == "Mine"
    board.plot("cot", kind="means", ax=middle)
    np.testing.assert_allclose(
        middle.lines[0].get_xdata(), 100 * board.against("ts").loc["cot", ["low", "high"]].astype(float)
    )
    board.plot_shifts("cot", "accuracy_drop", bins=4, ax=right)
    np.testing.assert_allclose(
        right.lines[0].get_xydata().astype(float), [[0, 0], [10, 5], [20, 10], [30, 15]], atol=1e-9
    )
    assert tuple(board.plot_shifts(figsize=(9, 2)).get_size_inches()) == (9, 2)
    with pytest.raises(ValueError, match="3 panels"):
        board.plot_shifts(ax=left)


@pytest.mark.parametrize("methods", [None, "cot"])
def test_the_names_of_55_benchmarks_do_not_overlap(methods):
    figure = made_up(55, n_targets=2).plot(methods)
    figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in figure.axes[0].get_yticklabels()]
    assert len(boxes) == 56
    assert not any(upper.overlaps(lower) for upper, lower in pairwise(boxes[1:]))
