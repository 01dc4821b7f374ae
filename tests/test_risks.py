"""The figures of an external validation, against statsmodels used by hand."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from scipy import stats
from scipy.special import expit, logit
from statsmodels.stats.meta_analysis import combine_effects

from ocdlib import Outputs, metrics, plots
from ocdlib.calibrators import LogisticUpdate, PerDomainCalibrator


def sites(n_sites=5, n=800, middle=-1.5, seed=0):
    rng = np.random.default_rng(seed)
    site, x = np.repeat(np.arange(n_sites), n), rng.normal(middle, 0.6, n * n_sites)
    return (rng.random(len(x)) < expit(0.7 * x + rng.normal(-0.4, 0.5, n_sites)[site])).astype(int), expit(x), site


@pytest.mark.parametrize("is_grouped", [False, True])
def test_the_intercept_and_the_slope_equal_those_of_statsmodels(is_grouped):
    y, risk, _ = sites(1, 20_000)
    groups = np.argsort(np.argsort(y + risk)) // 7 if is_grouped else None
    options = {"cov_type": "cluster", "cov_kwds": {"groups": groups}} if is_grouped else {}
    row, x = metrics.risk_table(y, risk, groups=groups).iloc[0], logit(risk)
    for name, design, offset in [("intercept", np.ones(len(y)), x), ("slope", sm.add_constant(x), None)]:
        fit = sm.GLM(y, design, sm.families.Binomial(), offset=offset).fit(**options)
        assert row[name][:3] == pytest.approx([fit.params[-1], *fit.conf_int()[-1]], rel=1e-4)


def test_the_ratio_and_its_meta_analysis_equal_those_of_statsmodels():
    y, risk, site = sites()
    table, events, expected = metrics.risk_table(y, risk, site), np.bincount(site, y), np.bincount(site, risk)
    logs, variances = np.log(events / expected), 1 / events - 1 / 800
    assert table["oe_ratio"][0][:3] == pytest.approx(
        np.exp(logs[0] + np.array([0, -1.96, 1.96]) * variances[0] ** 0.5), rel=1e-4
    )
    fit, pooled = combine_effects(logs, variances, method_re="pm"), metrics.across_domains(table).loc["oe_ratio"]
    assert np.log(pooled["summary"][:3]) == pytest.approx([fit.mean_effect_re, *fit.conf_int(use_t=True)[1]], abs=1e-3)
    reach = stats.t.ppf(0.975, 3) * np.sqrt(fit.tau2 + fit.var_eff_w_re)
    assert np.log(pooled["new_domain"].high) == pytest.approx(fit.mean_effect_re + reach, abs=1e-3)


def test_repeating_each_patient_narrows_no_interval():
    y, risk, _ = sites(1)
    rows = np.repeat(np.arange(len(y)), 10)
    once, repeated = metrics.risk_table(y, risk).iloc[0], metrics.risk_table(y[rows], risk[rows], groups=rows).iloc[0]
    for name in ("oe_ratio", "intercept", "slope"):
        assert repeated[name][:3] == pytest.approx(once[name][:3], abs=0.02)
    assert metrics.ece_interval(y[rows], risk[rows], groups=rows)[:3] == pytest.approx(
        metrics.ece_interval(y, risk)[:3], abs=1e-3
    )


def test_what_the_rows_do_not_determine_is_nan():
    y, risk = [0, 0, 0, 1, 0, 1, 0, 1, 1, 0], [0.1, 0.3, 0.2, 0.6, 0.4, 0.4, 0, 0, 1, 1]
    table = metrics.risk_table(y, risk, ["no events"] * 2 + ["split"] * 2 + ["one risk"] * 2 + ["sure"] * 4)
    is_known = table[["oe_ratio", "intercept", "slope"]].map(lambda each: np.isfinite(each.mean))
    assert is_known.sum(axis=1).to_dict() == {"no events": 1, "one risk": 2, "split": 2, "sure": 3}
    assert table.loc["no events", "oe_ratio"][:3] == pytest.approx([0, 0, 2 * (1 - 0.025**0.5) / 0.4])
    assert np.isnan(metrics.across_domains(table).loc["oe_ratio", "summary"].mean)
    assert metrics.calibration_curve([0, 0], [0.1, 0.3]).empty


def test_the_band_holds_a_bent_curve_and_the_plot_zooms_in_on_rare_events():
    rng = np.random.default_rng(0)
    risk = rng.uniform(0.002, 0.03, 200_000)
    y = rng.random(len(risk)) < 0.004 + 30 * risk**2
    curve = metrics.calibration_curve(y, risk)
    assert (0.004 + 30 * curve["risk"] ** 2).between(curve["low"], curve["high"]).mean() > 0.9
    assert (curve["high"] / curve["low"]).median() < 1.3
    ax = plots.calibration_plot(y, risk, ax=Figure().subplots())
    assert 0.03 < ax.get_xlim()[1] == ax.get_ylim()[1] < 0.04


def test_the_forest_names_each_domain_and_the_time_plot_keeps_their_order():
    y, risk, site = sites(3)
    table = metrics.risk_table(y, risk, site).set_axis(["May", "$x^$", "April"])
    forest, time = (plot(table, "slope", ax=Figure().subplots()) for plot in (plots.forest_plot, plots.time_plot))
    assert [label.get_text() for label in forest.get_yticklabels()] == [*table.index, "Summary", "A new domain"]
    assert [label.get_text() for label in time.get_xticklabels()] == list(table.index)
    assert (
        list(forest.lines[1].get_xdata()) == list(time.lines[1].get_ydata()) == [each.mean for each in table["slope"]]
    )


def test_a_logistic_update_is_the_regression_of_statsmodels_in_each_domain():
    y, risk, site = sites(2)
    update = LogisticUpdate(per_domain=True).fit(Outputs.from_probabilities(risk, domains=site), y)
    for domain, rows in [(0, site == 0), (1, site == 1), (9, site >= 0)]:
        fit = sm.Logit(y[rows], sm.add_constant(logit(risk[rows]))).fit(disp=0)
        outputs = Outputs.from_probabilities(risk[rows], domains=np.full(rows.sum(), domain))
        np.testing.assert_allclose(update.predict_proba(outputs)[:, 1], fit.predict(), atol=1e-6)


@pytest.mark.parametrize("calibrator", [LogisticUpdate(per_domain=True), PerDomainCalibrator()], ids=repr)
def test_a_domain_is_known_in_whichever_type_its_number_comes(calibrator):
    y, risk, site = sites(2, n=200)
    spellings = [site, site.astype(object), site.astype(float), site.astype(float).astype(object), site.astype(str)]
    tables = [Outputs.from_probabilities(risk, domains=domains) for domains in spellings]
    expected = calibrator.fit(tables[0], y).predict_proba(tables[0])
    assert not np.allclose(calibrator.predict_proba(Outputs.from_probabilities(risk, domains=site + 2)), expected)
    for fitted_on in tables:
        calibrator.fit(fitted_on, y)
        for asked in tables:
            np.testing.assert_allclose(calibrator.predict_proba(asked), expected)


@pytest.mark.parametrize("events", [lambda risk: risk > 0.2, lambda risk: risk > 1], ids=["split", "none"])
def test_a_logistic_update_never_becomes_certain(events):
    risk = pd.Series(sites(1, 100)[1])
    update = LogisticUpdate().fit(Outputs.from_probabilities(risk), events(risk))
    assert update.predict_proba(Outputs.from_probabilities([0.1, 0.3])).min() > 0.005
