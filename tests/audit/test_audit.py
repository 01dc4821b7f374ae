import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import brier_score_loss

import ocdlib
from ocdlib import metrics
from ocdlib.audit import audit, trials
from ocdlib.cli import main

CLASSES = ["cat", "dog", "fox"]
COLUMNS = {"label": "truth", "domain": "site", "logits": CLASSES}


def simulate(sites, seed=0, offsets=0):
    """``sites`` maps each name to its rows and its true temperature."""
    rng, parts = np.random.default_rng(seed), []
    for site, (n, temperature) in sites.items():
        logits = 2 * rng.normal(size=(n, 3))
        truth = np.array(CLASSES)[(logits + offsets + rng.gumbel(size=(n, 3))).argmax(axis=1)]
        parts.append(pd.DataFrame(temperature * logits, columns=CLASSES).assign(truth=truth, site=site))
    return pd.concat(parts, ignore_index=True)


def test_a_domain_left_out_is_scored_by_a_fit_on_the_others():
    table = simulate({"east": (40, 2), "north": (30, 1), "west": (30, 3)})
    report, east, logits, y = audit(table, **COLUMNS), table["site"] == "east", table[CLASSES], table["truth"]
    proba = ocdlib.TemperatureScaling().fit(logits[~east], y[~east], CLASSES).predict_proba(logits[east])
    assert report.new_domains.by_domain.loc[("ts", "east"), "ece"] == pytest.approx(
        metrics.ece(y[east], proba, classes=CLASSES)
    )
    assert report.by_domain.loc["east", "ece"].mean == pytest.approx(
        metrics.ece(y[east], softmax(logits[east], axis=1), classes=CLASSES)
    )


def test_twelve_classes_that_the_model_sorted_as_text_are_refused_with_their_order():
    rng = np.random.default_rng(0)
    logits, names = 3 * rng.normal(size=(600, 12)), sorted(map(str, range(12)))
    labels = np.array(names)[(logits + rng.gumbel(size=logits.shape)).argmax(axis=1)]
    with pytest.raises(ValueError, match=f"If that is their order, say --classes {','.join(names)}[.]"):
        audit(label=labels, logits=logits)
    assert audit(label=labels, logits=logits, classes=names, methods="none").overall.verdict != "off"
    assert audit(label=labels, logits=logits, classes=range(12), methods="none").overall.verdict == "off"


def test_a_shared_error_gets_one_temperature_whose_promised_gain_comes_true():
    sites = {"east": (700, 2.5), "west": (700, 2.5)}
    report, fresh = audit(simulate(sites), **COLUMNS), simulate({"south": (20_000, 2.5)}, seed=1)
    assert (report.known_domains.choice, report.new_domains.choice) == ("ts", "ts")
    assert report.calibrator.fits_["ts"].temperature_ == pytest.approx(2.5, rel=0.1)
    before, after = softmax(fresh[CLASSES], axis=1), report.calibrator.predict_proba(fresh)
    gain = report.known_domains.summary.loc["ts", "gain"]
    assert gain.low < brier_score_loss(fresh["truth"], before) - brier_score_loss(fresh["truth"], after) < gain.high


def test_opposite_errors_get_a_temperature_each_and_nothing_for_a_new_domain():
    report = audit(simulate({"bold": (600, 3), "timid": (600, 0.4)}), **COLUMNS)
    assert (report.known_domains.choice, report.new_domains.choice) == ("own_temperature", "none")
    row, calibrate = [[3.0, 0.0, -3.0]], report.calibrator.predict_proba
    np.testing.assert_allclose(calibrate(row, [" Bold"]), softmax(np.divide(row, 3), axis=1), atol=0.04)
    np.testing.assert_allclose(calibrate(row, ["timid"]), softmax(np.divide(row, 0.4), axis=1), atol=0.01)
    np.testing.assert_allclose(calibrate(row, ["other"]), softmax(row, axis=1))


def test_a_shift_of_the_class_shares_gets_offsets_and_the_verdict_says_that_predictions_change():
    report = audit(simulate({"one": (600, 1)}, offsets=[2, 0, 0]), label="truth", logits=CLASSES)
    assert report.known_domains.choice == "vector"  # It has an offset for each class.
    assert "% of the predictions, and accuracy goes" in report.verdict
    assert report.new_domains is None


def test_a_calibrated_model_is_left_alone():
    for seed in range(8):
        report = audit(simulate({"a": (150, 1), "b": (60, 1)}, seed), **COLUMNS)
        assert (report.known_domains.choice, report.new_domains.choice) == ("none", "none")
        assert "off" not in set(report.by_domain["verdict"])


def test_a_flexible_map_gains_nothing_from_memorising_its_rows():
    rng = np.random.default_rng(0)
    p = rng.random(100)
    summary = audit(label=rng.random(100) < p, probabilities=p).known_domains.summary
    assert summary.loc["naive", "gain"].mean < 0  # On its own rows, an isotonic fit always gains.


@pytest.mark.parametrize("n", [1, 2, 20, 300])
def test_a_run_of_right_answers_never_gets_a_temperature_of_zero(n):
    report = audit(label=[0] * n, logits=[[2.0, 0.0, 0.0]] * n)
    assert report.calibrator.predict_proba([[2.0, 0.0, 0.0]]).max() < 1 - 1e-6
    assert n > 20 or report.known_domains.choice == "none"


def test_six_rows_take_neither_the_headline_nor_a_share_of_the_means():
    table = simulate({"large": (1500, 2), "tiny": (6, 1)})
    table.loc[table["site"] == "tiny", [*CLASSES, "truth"]] = [[3.0, 0.0, 0.0, truth] for truth in CLASSES[:2] * 3]
    report = audit(table, **COLUMNS)
    large, tiny = report.by_domain["ece"]
    assert tiny.mean > 2 * large.mean
    assert report.verdict.startswith("The probabilities are off in 1 of 2 domains: large.")
    assert report.known_domains.summary.loc["none", "ece"] == pytest.approx((1500 * large.mean + 6 * tiny.mean) / 1506)


def test_with_two_classes_the_positive_class_and_its_base_rate_come_first():
    y, p = np.arange(1000) < 90, np.full(1000, 0.31)
    report = audit(label=y, probabilities=p)
    assert report.verdict.splitlines()[1].startswith(
        "Risks are too high: 90 events where 310 were expected. ECE 22.0 ["
    )
    assert report.calibrator.predict_proba([0.31]) == pytest.approx([0.09], abs=0.005)


def test_a_prediction_with_its_confidence_has_the_top_label_ece():
    table = simulate({"a": (400, 3), "b": (400, 3)})
    proba = softmax(table[CLASSES], axis=1)
    table = table.assign(said=table[CLASSES].idxmax(axis=1).str.upper(), sure=proba.max(axis=1))
    report = audit(table, label="truth", domain="site", prediction="said", confidence="sure")
    assert report.by_domain.loc["a", "ece"].mean == pytest.approx(
        metrics.ece(table["truth"][:400], proba[:400], classes=CLASSES)
    )
    accuracy = (table["said"].str.lower() == table["truth"]).mean()
    assert report.calibrator.predict_proba(table).mean() == pytest.approx(accuracy, abs=0.02)
    assert report.known_domains.summary["accuracy"].tolist() == pytest.approx([accuracy] * 8)
    with pytest.raises(ValueError, match="Write the classes in the same way"):
        audit(table.assign(said=1), label="truth", prediction="said", confidence="sure")


def test_probabilities_given_as_logits_are_refused():
    table = simulate({"a": (30, 1)})
    calibrator = audit(table, **COLUMNS).calibrator
    with pytest.raises(ValueError, match="probabilities and not logits"):
        audit(label=table["truth"] == "cat", logits=expit(table["cat"]))
    table[CLASSES] = softmax(table[CLASSES], axis=1)
    with pytest.raises(ValueError, match="probabilities and not logits"):
        audit(table, **COLUMNS)
    with pytest.raises(ValueError, match="probabilities and not logits"):
        calibrator.predict_proba(table)


def test_a_sample_cuts_only_the_large_domains(monkeypatch):
    monkeypatch.setattr(trials, "MAX_ROWS", 100)
    report = audit(simulate({"a": (200, 1), "b": (10, 1), "c": (90, 1)}), **COLUMNS)
    assert report.known_domains.by_domain.loc["none", "n"].tolist() == [45, 10, 45]
    assert report.by_domain["n"].tolist() == [200, 10, 90]
    assert "sample of 100 rows" in str(report)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"label": [0, 1]}, "exactly one of logits, probabilities, confidence"),
        ({"label": [0, 1], "confidence": [0.5, 0.5]}, "go together"),
        ({"label": "y", "logits": "z"}, "there is no table"),
        ({"label": [0, 1, 1], "logits": [0.5, 2]}, "label has 3 rows where 2"),
        ({"table": pd.DataFrame({"z": [1, 2]}), "label": [0, 1], "logits": "z"}, "give the names of its columns"),
        ({"label": [0, 1], "logits": [0.5, 2], "tolerance": 2}, "tolerance is 2"),
    ],
)
def test_a_wrong_call_is_explained(arguments, message):
    with pytest.raises(ValueError, match=message):
        audit(**arguments)


@pytest.mark.parametrize("sites", [["<script>alert(1)</script>", "=1+1", "$x^$"], ["only"]])
def test_the_command_prints_each_domain_and_writes_one_page_where_names_stay_text(tmp_path, capsys, sites):
    simulate(dict.fromkeys(sites, (30, 9))).to_csv(tmp_path / "p.csv")
    arguments = ["audit", str(tmp_path / "p.csv"), "--label", "truth", "--domain", "site", "--logits", "cat,dog,fox"]
    assert main([*arguments, "--output", str(tmp_path / "report.html")]) == 0
    printed, page = capsys.readouterr().out, (tmp_path / "report.html").read_text("utf-8")
    assert all(site in printed for site in sites)
    assert "<script" not in page
    assert page.count('src="data:image/png') == page.count("src=") == len(sites) + (len(sites) > 1)
