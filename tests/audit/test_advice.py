"""The audit's advice in each domain, against the true risks."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import ocdlib
from ocdlib.audit import apply, audit, trials

COLUMNS = {"label": "event", "domain": "site", "probabilities": "risk"}
UPDATES = ["intercept", "ts", "logistic", "own_intercept", "own_logistic"]


def simulate(sites, seed=0):
    """``sites`` maps each name to its rows, its mean log-odds, and its true intercept and slope."""
    rng, parts = np.random.default_rng(seed), []
    for site, (n, mean, intercept, slope) in sites.items():
        log_odds = rng.normal(mean, 1.1, n)
        true = expit(intercept + slope * log_odds)
        parts.append(pd.DataFrame({"site": site, "risk": expit(log_odds), "true": true, "event": rng.random(n) < true}))
    return pd.concat(parts, ignore_index=True).astype({"event": int})


def hospitals(count, *site):
    return {f"hospital {number}": site for number in range(count)}


def calibrated(report, table):
    return apply(report.calibrator, table).rename(columns={"calibrated_p_1": "new"})


@pytest.mark.parametrize(
    ("unit", "intercept", "seed", "methods"),
    [
        ((5000, -6, 1.4, 1), -0.7, 0, None),
        ((5000, -6, 1.4, 1), -0.7, 1, UPDATES),
        ((5000, -6, 1.4, 1), 0, 2, UPDATES),  # Only the unit is off.
        ((5000, -4, -1.4, 1), 0.7, 3, UPDATES),
        ((5000, 6, -1.4, 1), 0.7, 4, UPDATES),  # Its non-events are rare.
    ],
)
def test_a_unit_of_rare_events_gets_its_own_intercept_and_a_new_one_gets_none(unit, intercept, seed, methods):
    table = simulate(hospitals(3, 5000, -1.2, intercept, 1) | {"unit": unit}, seed)
    report = audit(table, **COLUMNS, methods=methods)
    assert (report.known_domains.choice, report.new_domains.choice) == ("own_intercept", "none")
    assert report.still_off == {}
    means = calibrated(report, table).groupby("site")[["new", "true"]].mean()
    np.testing.assert_allclose(means["new"], means["true"], rtol=0.3, atol=0)
    np.testing.assert_allclose(1 - means["new"], 1 - means["true"], rtol=0.3, atol=0)


def test_a_unit_of_rare_events_keeps_enough_rows_in_a_sample(monkeypatch):
    monkeypatch.setattr(trials, "MAX_BINARY_ROWS", 4000)
    table = simulate(hospitals(9, 1000, -1.2, -0.7, 1) | {"unit": (5000, -6, 1.4, 1)})
    report = audit(table, **COLUMNS, methods=["intercept", "own_intercept"])
    sizes = report.known_domains.by_domain.loc["none", "n"]
    assert 3990 <= sizes.sum() <= 4000
    assert sizes["unit"] > 3 * sizes["hospital 0"]
    assert (report.known_domains.choice, report.still_off) == ("own_intercept", {})


def test_a_domain_that_the_only_method_would_harm_is_left_alone_and_named(tmp_path):
    table = simulate(hospitals(3, 3000, -1.2, -0.7, 1) | {"unit": (5000, -6, 1.4, 1)})
    report = audit(table, **COLUMNS, methods="intercept")
    assert "use a new intercept, but leave 1 of the 4 alone. That leaves unit off." in report.verdict
    assert report.still_off == {"unit": report.by_domain.loc["unit", "reason"]}
    ocdlib.save(report.calibrator, tmp_path / "saved.npz")
    loaded = ocdlib.load(tmp_path / "saved.npz")
    assert (loaded.predict_proba(table) == table["risk"]).equals(table["site"] == "unit")
    assert list(loaded.formulas()) == ["hospital 0", "hospital 1", "hospital 2"]


def test_harm_that_only_all_rows_show_is_undone(monkeypatch):
    monkeypatch.setattr(trials, "MAX_BINARY_ROWS", 600)
    monkeypatch.setattr(trials, "MAX_OVERSAMPLING", 1)
    table = simulate(hospitals(3, 300, -1.2, -1.2, 1) | {"unit": (30_000, -7, 0, 1)})
    report = audit(table, **COLUMNS, methods="intercept")
    assert report.known_domains.unsupported == ()
    assert report.calibrator.unchanged_domains_ == ["unit"]


def test_a_calibrator_that_does_not_suffice_says_so():
    report = audit(simulate({"one": (5000, -1, 1, 0.3)}), **COLUMNS, methods="intercept")
    assert "use a new intercept. That leaves the probabilities off.\n" in report.verdict
    assert "Still off: Risks are too extreme" in report.verdict


def test_a_calibrator_for_new_domains_names_the_rare_one_that_it_harmed():
    table = simulate(hospitals(19, 500, -1.2, -0.9, 1) | {"unit": (5000, -6, 1.4, 1)})
    report = audit(table, **COLUMNS, methods="intercept")
    assert (report.new_domains.choice, report.new_domains.unsupported) == ("intercept", ("unit",))
    assert "but made unit worse" in report.verdict
    with pytest.raises(ValueError, match="no column named 'site'"):
        apply(report.calibrator, table[["risk"]])


@pytest.mark.parametrize("seed", range(4))
def test_a_small_calibrated_clinic_gets_no_fit_of_its_own(seed):
    sites = {"a": (2000, -1, -0.7, 0.6), "b": (2000, -1, 0.5, 0.5), "c": (2000, -1, 0, 1.5), "clinic": (90, -0.5, 0, 1)}
    table = simulate(sites, seed)
    report = audit(table, **COLUMNS, methods=["logistic", "own_logistic"])
    assert report.known_domains.choice == "own_logistic"
    assert (calibrated(report, table)["new"] == table["risk"]).equals(table["site"] == "clinic")
    assert "It is not applied to clinic" in report.verdict


def test_many_small_domains_that_differ_keep_their_own_fits():
    intercepts = np.random.default_rng(0).normal(0, 0.7, 30)
    table = simulate({f"site {k}": (100, -1, intercept, 1) for k, intercept in enumerate(intercepts)})
    report = audit(table, **COLUMNS, methods=["intercept", "own_intercept"])
    rows = calibrated(report, table)
    assert np.mean((rows["new"] - rows["true"]) ** 2) < np.mean((rows["risk"] - rows["true"]) ** 2) / 4
    assert "on the strength of the other domains, and may not help" in report.verdict


def test_of_many_classes_too_a_calibrated_domain_is_not_made_worse():
    rng, domain = np.random.default_rng(0), np.repeat(["a", "b", "c", "right"], [1000, 1000, 1000, 300])
    logits = 2 * rng.normal(size=(len(domain), 3))
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    given = np.where((domain == "right")[:, None], logits, 3 * logits)
    calibrator = audit(label=y, logits=given, domain=domain, methods=["ts", "own_temperature"]).calibrator
    errors = abs(calibrator.predict_proba(given, domain) - softmax(logits, axis=1)).max(axis=1)
    assert errors[domain == "right"].max() < 1e-12
    assert errors.mean() < 0.02


def test_the_worst_domain_comes_first_on_the_scale_that_judges_it(tmp_path):
    others = hospitals(11, 1500, -1, -0.8, 1) | {
        "flat": (8000, -3, -1.6, 0.1)
    }  # Its lowest risks are 18 times too low.
    table = simulate(others | {"unit": (2000, -6.5, np.log(7), 1)})
    report = audit(table, **COLUMNS, methods="none")
    assert report.by_domain["ece"].map(lambda ece: ece.mean).idxmin() == "unit"
    assert report.verdict.startswith("The probabilities are off in 13 of 13 domains: unit, ")
    report.write(tmp_path / "report.html")
    assert "<figcaption>unit: off" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("intercepts", "words"),
    [
        ([0, 1], "A prediction interval needs at least 3 domains"),
        ([-0.8, 0, 0.8], "These 3 domains are too few to tell"),
        ([0.4, 0.5, 0.6, 0.5, 0.4, 0.6], "a new domain may have 1."),
    ],
)
def test_a_range_for_a_new_domain_is_given_only_if_it_tells_something(intercepts, words):
    table = simulate({f"site {k}": (2000, -1.5, intercept, 1) for k, intercept in enumerate(intercepts)})
    report = audit(table, **COLUMNS, methods="none")
    assert words in report.verdict
    assert ("\nA new domain  " in str(report)) == (len(intercepts) > 3)


def test_no_row_reaches_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OCDLIB_CACHE", str(tmp_path / "cache"))
    table = simulate(hospitals(2, 200, -1, 1, 1))
    audit(table, **COLUMNS, methods=["intercept", "atc"]).calibrator.settle(table)
    assert not list(tmp_path.rglob("*"))
