"""Tables on which a verdict by the ECE alone, or by independent rows, goes wrong."""

import re
from base64 import b64decode
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import ocdlib
from ocdlib.audit import audit, trials
from ocdlib.calibrators import LogisticUpdate
from ocdlib.study.audit_errors import SETTINGS, load_audits, simulate

QUICK = {"methods": "none"}
COLUMNS = {"label": "event", "domain": "site", "probabilities": "risk"}


def judged(said, true, seed=0):
    """The verdict on rows whose probabilities are ``said``, and should be ``true``."""
    rng = np.random.default_rng(seed)
    if said.ndim == 1:
        y = (rng.random(len(said)) < true).astype(int)
    else:
        y = (np.log(true) + rng.gumbel(size=true.shape)).argmax(axis=1)
    return audit(label=y, probabilities=said, classes=range(max(2, said[0].size)), **QUICK).overall


@pytest.mark.parametrize("n", [10_000, 100_000])
def test_four_times_the_expected_events_are_off_however_rare(n):
    report = audit(label=np.arange(n) < 200, probabilities=np.full(n, 50 / n), methods=["intercept", "ts"])
    assert report.verdict.startswith("The probabilities are off.\nRisks are too low: 200 events where 50 were expected")
    assert report.known_domains.choice == "intercept"
    assert report.calibrator.predict_proba([50 / n]) == pytest.approx([200 / n])


RISKS = np.random.default_rng(1).random(30_000)
MIXED = np.repeat([0.005, 0.6], [10_000, 3000])


def rows_of(*rows):
    return np.repeat(rows, 10_000, axis=0)


@pytest.mark.parametrize(
    ("said", "true", "words"),
    [
        (np.full(10_000, 0.995), 0.98, "Risks are too high: .* non-events"),
        (0.02 * RISKS, 0.02 * (1 - RISKS), "furthest off at a risk of"),
        (MIXED, np.maximum(MIXED, 0.02), "Risks of 0.5% are too low"),
        (0.4 + RISKS / 10, 0.55 - RISKS / 5, "furthest off at a risk of"),
        (RISKS, 2 * np.floor(10 * RISKS) / 10 + 0.1 - RISKS, "furthest off at a risk of"),
        (rows_of([0.7, 0.2, 0.1], [0.2, 0.7, 0.1]), rows_of([0.9, 0.05, 0.05], [0.35, 0.5, 0.15]), "The class"),
        (rows_of([0.7, 0.2, 0.1], [0.7, 0.1, 0.2]), rows_of([0.7, 0.1, 0.2], [0.7, 0.2, 0.1]), "the class"),
        (rows_of([0.7, 0.295, 0.005]), rows_of([0.7, 0.28, 0.02]), 'The class "2" gets too little'),
        (rows_of([0.998, 0.001, 0.001]), rows_of([0.99, 0.005, 0.005]), "Over-confident: 99.8"),
    ],
    ids=range(9),
)
def test_errors_that_are_rare_or_cancel_are_off(said, true, words):
    verdict = judged(said, true)
    assert verdict.ece.mean < 0.02
    assert verdict.verdict == "off"
    assert re.search(words, verdict.reason)


@pytest.mark.parametrize("said", [RISKS, RISKS / 20, softmax(8 * RISKS.reshape(-1, 3), axis=1)], ids=range(3))
def test_many_rows_of_a_right_model_are_fine(said):
    assert judged(said, said).verdict == "fine"


def test_risks_that_are_too_extreme_are_described_as_risks():
    rng = np.random.default_rng(0)
    z = rng.normal(0, 1.6, 4000)
    y = rng.random(4000) < expit(z)
    report = audit(label=y, logits=3 * z, methods="logistic")
    assert report.overall.reason.startswith(
        f"Risks are too extreme: those up to 50% have {y[z <= 0].sum()} events where {expit(3 * z[z <= 0]).sum():.0f} "
    )
    assert not re.search("sure, right|accuracy", report.verdict)


def test_sites_too_small_to_judge_are_judged_together():
    rng = np.random.default_rng(0)
    report = audit(label=rng.random(600) < 0.3, probabilities=np.full(600, 0.2), domain=np.arange(600) % 40, **QUICK)
    assert report.verdict.startswith("The probabilities are off, though no domain alone shows it.\nAll rows together")


@pytest.mark.parametrize(("factors", "choice"), [([1.3, 1.5, 2.5], "none"), ([2, 2, 2], "ts")])
def test_a_new_domain_gets_a_calibrator_only_if_the_known_ones_agree(factors, choice):
    rng, domain = np.random.default_rng(0), np.repeat([0, 1, 2], 4000)
    z = rng.normal(0, 2, len(domain))
    y = rng.random(len(z)) < expit(z)
    report = audit(label=y, logits=z * np.array(factors)[domain], domain=domain, methods="ts")
    assert (report.known_domains.choice, report.new_domains.choice) == ("ts", choice)


@pytest.mark.parametrize("scores", [{"probabilities": "risk"}, {"probabilities": ["no", "risk"]}, {"logits": "z"}])
@pytest.mark.parametrize("method", ["ts", "logistic", "own_logistic"])
def test_the_printed_formula_gives_the_calibrators_probabilities(scores, method):
    rng = np.random.default_rng(0)
    z, site = rng.normal(0, 4, 2000), np.resize(["a", "b"], 2000)
    table = pd.DataFrame({"z": z, "risk": expit(z), "no": expit(-z), "site": site})
    table["event"] = 1 * (rng.random(2000) < expit(z / 3 - 0.5 * (site == "b")))
    report = audit(table, label="event", domain="site", classes=[0, 1], methods=method, **scores)
    formula = report.calibrator.formulas()["b"]
    assert formula in report.verdict
    typed = eval(formula, {"exp": np.exp, "ln": np.log, **dict(table.items())})
    np.testing.assert_allclose(
        typed, report.calibrator.predict_proba(table, ["b"] * 2000).reshape(2000, -1)[:, -1], atol=1e-4
    )


def test_a_calibrator_of_your_own_can_be_chosen():
    table = simulate("common", "far_off", np.random.default_rng(0))
    report = audit(table, **COLUMNS, methods={"mine": LogisticUpdate(slope=False)})
    assert list(report.known_domains.summary.index) == ["none", "mine"]
    assert "use mine" in str(report)
    assert report.calibrator.predict_proba(table).mean() == pytest.approx(table["event"].mean())


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ("cts", "cannot try 'cts': it needs"),
        ("oracle", "fitted on the rows that score it"),
        ("cross_domain", "refits the model"),
        ("atc", "only on a domain that it leaves out"),
        ("plat", "Did you mean 'platt'"),
        ({"none": ocdlib.TemperatureScaling()}, "stands for no calibration"),
    ],
)
def test_a_method_that_an_audit_cannot_carry_out_is_refused(methods, message):
    with pytest.raises(ValueError, match=message):
        audit(label=[0, 1], probabilities=[0.2, 0.7], methods=methods)


def test_periods_keep_their_order_and_get_a_plot_over_time(tmp_path):
    table, months = (
        simulate("small", "right", np.random.default_rng(0)),
        ["Nov 2023", "Dec 2023", "Jan 2024", "Feb 2024"],
    )
    report = audit(table.assign(site=np.array(months)[table["site"]]), **COLUMNS, **QUICK)
    assert re.findall(r"^\w+ 202\d(?=  )", str(report), re.MULTILINE)[:4] == list(report.by_domain.index) == months
    report.write(tmp_path / "report.html")
    assert "Observed / expected over time" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("column", "names", "are_times"),
    [
        ("hospital", [1987, 2001, 2014], False),
        ("domain", [1987, 2001, 2014], False),
        ("site_code", [2001, 2002, 2003], False),
        ("hospital", [200103, 201011, 201207], False),
        ("year", [1987, 2001, 2014], True),
        ("cohort", [2019, 2020, 2021], True),
        ("site", ["2021-01", "2021-02", "2021-07"], True),
    ],
)
def test_codes_that_look_like_years_get_no_trend(column, names, are_times):
    table = pd.DataFrame({column: names, "event": [0, 1, 1], "risk": [0.2, 0.7, 0.6]})
    report = audit(table, label="event", domain=column, probabilities="risk", **QUICK)
    assert report.predictions.domains_are_times == are_times


def test_the_figures_hold_each_name_whole_and_as_text(tmp_path):
    names = [
        "The Royal London North Teaching Hospital",
        "The Royal London South Teaching Hospital",
        "東京大学病院",
        "<b>",
    ]
    table = simulate("small", "right", np.random.default_rng(0))
    audit(table.assign(site=np.array(names)[table["site"]]), **COLUMNS, **QUICK).write(tmp_path / "report.html")
    images = re.findall(r'svg\+xml;base64,([^"]+)', (tmp_path / "report.html").read_text("utf-8"))
    assert len(images) == 3
    words = " ".join(" ".join(ElementTree.fromstring(b64decode(images[0])).itertext()).split())
    assert all(name in words for name in names)


@pytest.mark.parametrize("columns", [["risk"], ["no", "risk"]])
def test_the_formula_takes_percentages_as_they_are_written(columns):
    table = simulate("common", "far_off", np.random.default_rng(0))[:1000]
    percent = (100 * table["risk"]).round(2)
    table = table.assign(risk=percent.map("{:.2f}%".format), no=(100 - percent).map("{:.2f}%".format))
    calibrator = audit(
        table, label="event", probabilities=columns, classes=[False, True], methods="logistic"
    ).calibrator
    typed = eval(calibrator.formulas()["All rows"], {"exp": np.exp, "ln": np.log, "risk": percent, "no": 100 - percent})
    np.testing.assert_allclose(typed, calibrator.predict_proba(table).reshape(1000, -1)[:, -1], atol=1e-4)


def test_many_domains_are_left_out_in_batches(monkeypatch):
    monkeypatch.setattr(trials, "MAX_LEFT_OUT", 3)
    report = audit(simulate("many", "far_off", np.random.default_rng(0)), **COLUMNS, methods="intercept")
    assert report.new_domains.choice == "intercept"
    assert report.new_domains.summary.loc["intercept", "helps"] > 25


def test_the_recorded_verdicts_seldom_err_where_the_patients_can_be_told_apart():
    rates = load_audits([name for name in SETTINGS if name != "hidden"]).groupby(["truth", "setting"]).mean()
    assert rates.loc["right", "off"].max() <= 0.05
    assert rates.loc[["just_off", "far_off"], "fine"].max() <= 0.05
