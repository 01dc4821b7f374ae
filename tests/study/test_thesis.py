"""The thesis's summaries, on scores whose answers are known."""

import re
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.naive_bayes import GaussianNB
from statsmodels.stats.multitest import multipletests

from ocdlib.evaluation.verdicts import FAILS, HOLDS, IN_PART, UNDECIDED
from ocdlib.records.store import Result
from ocdlib.stats import Estimate, bootstrap_mean
from ocdlib.study import papers, thesis
from ocdlib.study.thesis import claims, common, domain_count, ece_selection, robust_calibration


def test_scores_are_averaged_over_domains_and_ties_count_half():
    rng = np.random.default_rng(0)
    y, scores, domains = rng.integers(2, size=90), rng.random(90).round(1), np.repeat([0, 1], [70, 20])
    expected = np.mean([roc_auc_score(y[domains == d], scores[domains == d]) for d in (0, 1)])
    assert common.domain_scores(y, scores, domains)["auroc"] == pytest.approx(expected)


def test_changes_are_paired_and_corrected():
    rng = np.random.default_rng(0)
    gains = {"helped": 0.05, "indifferent": 0}
    scores = pd.DataFrame(
        {
            "classifier": name,
            "dataset": dataset,
            "arm": arm,
            "auroc": dataset + gains[name] * step + rng.normal(0, 0.005),
        }
        for name, dataset, (step, arm) in product(gains, range(30), enumerate(["before", "refit"]))
    )
    changes = thesis.paired_changes(scores.sample(frac=1, random_state=0), "auroc", "before", "refit").loc[list(gains)]
    np.testing.assert_allclose([change.mean for change in changes["change"]], [0.05, 0], atol=0.003)
    wide = scores.pivot(index=["classifier", "dataset"], columns="arm", values="auroc")
    raw = [bootstrap_mean((wide["refit"] - wide["before"])[name])[1] for name in gains]
    np.testing.assert_allclose(changes["p"], multipletests(raw, method="holm")[1])


def test_the_regressions_recover_planted_effects():
    rng = np.random.default_rng(0)
    scores = pd.DataFrame(
        {"dataset": dataset, "design": name, "k": k, "n_domains": design(k)[0], "size": design(k)[1]}
        for dataset, (name, design), k in product(range(6), domain_count.DESIGNS.items(), domain_count.STEPS)
    ).assign(classifier="logistic", order=0)
    smooth = scores["dataset"] / 10 + 0.04 * np.log2(scores["n_domains"]) - 0.01 * np.log2(scores["size"])
    smooth += rng.normal(0, 1e-3, len(scores))
    effects = thesis.doubling_effects(scores.assign(accuracy=smooth)).loc["logistic"]
    assert [effects["domains"].mean, effects["rows"].mean] == pytest.approx([0.04, -0.01], abs=5e-4)
    assert all(effect.low < effect.mean < effect.high for effect in effects)
    stepped = scores.assign(accuracy=smooth + 0.1 * (scores["k"] > 4)).query("design == 'fixed_total'")
    assert thesis.regress(stepped, jump="k > 4", trend="log(k)")["jump"].mean == pytest.approx(0.1, abs=2e-3)


def test_each_rule_picks_from_validation_scores_alone():
    networks = pd.DataFrame(
        {"validation": [0.9, 0.8, 0.8, 0.5], "unseen": [0.1, 0.2, 0.3, 0.4], "shape": "A", "dataset": 1}
    )
    for name in ece_selection.ERRORS:
        networks[f"{name}_mean"], networks[f"{name}_worst"] = [4, 2, 3, 1], [6, 7, 5, 1]
    picks = thesis.picks(networks).iloc[0]
    assert picks[["random", "validation", "ece_mean", "ece_worst", "oracle"]].tolist() == [0.25, 0.1, 0.2, 0.3, 0.4]
    assert thesis.picks(networks, accuracy_quantile=0)["ece_mean"].item() == 0.4


def test_the_correlations_of_experiment_b_are_those_of_the_mean_curves():
    scores = thesis.experiment_b(classifiers=["bayes"])
    curves = scores.pivot_table("accuracy", "k", "design")
    ours = thesis.curve_correlations(scores).loc["bayes"]
    for column, design in {"domains": "growing", "rows": "one_domain"}.items():
        assert ours[column].mean == pytest.approx(np.corrcoef(curves.index, curves[design])[0, 1])
        assert -1 <= ours[column].low < ours[column].mean < ours[column].high <= 1


def test_the_invariant_rows_of_experiment_b_are_those_that_the_thesis_stored():
    """The first two rows of DataSet1/E1.csv in its repository, both of class 0."""
    X, y = domain_count.invariant_task()
    for row in [[2.0303275395, -1.6632130782, -1.5606173067], [-1.4171575704, -1.2815545626, -1.5487462683]]:
        assert y[abs(X - row).max(axis=1) < 1e-8].tolist() == [0]


def planted(mean, half_width, columns):
    estimate = Estimate(mean, mean - half_width, mean + half_width, 10)
    return pd.DataFrame({column: [estimate] * 7 for column in columns}, papers.THESIS_DOMAINS.index)


def verdicts_on_domains(correlation, effect, half_width):
    tables = planted(correlation, half_width, ["domains", "rows", "partial"]), planted(effect, half_width, ["rows"])
    return [claim.verdict for claim in claims.about_domains(*tables)]


def test_each_claim_about_domains_can_hold_fail_or_stay_open():
    assert verdicts_on_domains(0.9, 0, 0.001) == [HOLDS] * 4 + [FAILS, HOLDS, HOLDS]
    assert verdicts_on_domains(-0.9, 0.05, 0.001) == [FAILS] * 4 + [HOLDS, FAILS, FAILS]
    assert verdicts_on_domains(0, 0, 0.9) == [UNDECIDED] * 7


@pytest.mark.parametrize(
    ("gain", "noise", "expected"),
    [
        (0.05, 0.001, [HOLDS, HOLDS, HOLDS, FAILS, HOLDS]),
        (-0.05, 0.001, [FAILS, FAILS, FAILS, HOLDS, FAILS]),
        (0, 0.3, [UNDECIDED] * 5),
    ],
)
def test_each_claim_about_calibration_can_hold_fail_or_stay_open(gain, noise, expected):
    scores = pd.DataFrame(
        {
            "classifier": name,
            "dataset": dataset,
            "arm": arm,
            "auroc": (arm != "before") * (gain + noise * (-1) ** dataset),
        }
        for name, dataset, arm in product(thesis.CLASSIFIERS, range(8), ["before", "frozen", "refit"])
    )
    assert [claim.verdict for claim in claims.about_calibration(scores.eval("accuracy = auroc"))] == 2 * expected


@pytest.mark.parametrize(("error", "validation", "verdict"), [(-0.9, 0.3, HOLDS), (0.1, -0.5, FAILS)])
def test_each_claim_about_selection_can_hold_or_fail(error, validation, verdict):
    noise = np.random.default_rng(0).normal(0, 0.01, (10, 3))
    correlations = pd.DataFrame(
        noise + np.array([error, validation, error]), columns=["error", "validation", "partial"]
    )
    picks = pd.DataFrame(noise + np.array([0.7, 0.7 + error / 5, 0]), columns=["thesis_mean", "validation", "random"])
    assert {claim.verdict for claim in claims.about_selection(correlations, picks)} == {verdict}


def test_every_claim_leads_to_a_heading_of_its_chapter_and_released_verdicts_stand():
    rows = {claim.text: claim for part in claims.claims().values() for claim in part}
    for claim in rows.values():
        chapter, anchor = claim.chapter.split("#")
        text = (Path(__file__).parents[2] / "notebooks" / f"{chapter}.ipynb").read_text()
        titles = re.findall(r'"#+ ([^\\"]+)', text)
        assert anchor in [re.sub(r"\W+", "-", title.lower()).strip("-") for title in titles]
    released = {
        "Calibration, as its code does it, raises the accuracy of logistic regression, the SVM, the network and "
        "AdaBoost.": IN_PART,
        "Calibration alone, as its text describes it, raises the accuracy of logistic regression, the SVM, the "
        "network and AdaBoost.": FAILS,
        "A low mean ECE goes with high accuracy (a correlation).": HOLDS,
        "The correlation is strong: on average, as strong as the weakest of the thesis's three.": FAILS,
        "Picking by mean ECE beats picking by validation accuracy.": HOLDS,
        "Picking by mean ECE beats picking at random.": UNDECIDED,
    }
    assert {text: rows[text].verdict for text in released} == released


def test_records_of_two_versions_of_a_table_are_not_mixed():
    tasks = [{"table": "mine", "seed": 0, "data": version} for version in "ab"]
    robust_calibration.EXPERIMENT.run(lambda task: Result({"ece": np.ones(1)}, task["data"]), tasks, workers=1)
    with pytest.raises(ValueError, match="several versions"):
        thesis.maps_on_table("mine")


def test_a_readers_classifier_meets_the_data_and_splits_of_the_shipped_ones(tmp_path, monkeypatch):
    monkeypatch.setenv("OCDLIB_RESULTS", str(tmp_path))
    thesis.experiment_a(2, classifiers={"logistic": LogisticRegression(class_weight="balanced")})
    assert not list(tmp_path.rglob("*.npz"))

    scores = thesis.experiment_a(2, classifiers={"bayes": GaussianNB(), "Mine": GaussianNB()})
    scores = scores.pivot_table("brier", ["dataset", "arm"], "classifier")
    np.testing.assert_allclose(scores["Mine"], scores["bayes"], atol=1e-4)
    changed = thesis.experiment_a(2, classifiers={"bayes": GaussianNB(var_smoothing=1)})
    assert abs(changed["brier"].mean() - scores["bayes"].mean()) > 1e-3

    task = {"dataset": 0, "order": 0, "n_rows": 500, "n_spurious": 2}
    named = domain_count.compute(task | {"classifier": "bayes"})
    own = domain_count.compute(task | {"classifier": "Mine"}, GaussianNB())
    np.testing.assert_array_equal(own.arrays["accuracy"], named.arrays["accuracy"])
