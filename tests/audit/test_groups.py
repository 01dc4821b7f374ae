"""Tables in which a patient has several rows, and tables that only look so."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from ocdlib.audit import audit
from ocdlib.study.audit_errors import simulate

COLUMNS = {"label": "event", "domain": "site", "probabilities": "risk"}


def repeated(seed=0):
    """An exact model of 100 patients, each with 30 unequal rows, shuffled."""
    return simulate("shuffled", "right", np.random.default_rng(seed))


@pytest.mark.parametrize(("name", "seed"), [("patient_id", 0), ("MRN", 1), ("患者", 2), ("x7", 3)])
def test_a_column_that_repeats_as_an_identifier_is_used_as_if_it_were_named(name, seed):
    table = repeated(seed)
    table.insert(0, "age", np.random.default_rng(seed).integers(20, 90, 100)[table["patient"]])
    table = table.assign(sex=table["patient"] % 2, row=range(len(table))).rename(columns={"patient": name})
    found, named = (audit(table, **COLUMNS, group=group, methods=["logistic", "naive"]) for group in (None, name))
    assert (found.group_column, found.overall.verdict, found.known_domains.choice) == (name, "unclear", "none")
    assert found.overall.ece == pytest.approx(named.overall.ece)
    assert f"100 groups by {name}. That column repeats" in found.verdict
    assert "That column repeats" not in named.verdict


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_the_column_is_found_in_a_file_with_gaps_and_odd_columns(tmp_path, suffix):
    table = repeated().reset_index(drop=True)
    table = table.assign(patient=table["patient"].map("P{}".format).mask(table.index < 7), tags=[[1, 2]] * len(table))
    table = table.reindex([*range(10), -1, *range(10, 3000)])  # An empty row.
    path = tmp_path / f"table.{suffix}"
    if suffix == "jsonl":
        table.to_json(path, orient="records", lines=True)
    else:
        getattr(table, f"to_{suffix}")(path, index=False)
    assert "107 groups by patient" in audit(path, **COLUMNS, methods="none").verdict


def test_a_named_identifier_is_used_also_where_a_patients_outcomes_differ():
    rng = np.random.default_rng(0)
    patient = rng.permutation(np.repeat(np.arange(100), 30))
    log_odds = rng.normal(-1, 1, 3000)
    event = rng.random(3000) < expit(log_odds + rng.normal(0, 0.8, 100)[patient])
    table = pd.DataFrame({"Subject ID": patient, "site": 1, "risk": expit(log_odds), "event": event})
    assert audit(table, **COLUMNS, methods="none").group_column == "Subject ID"


def test_any_id_is_used_if_its_rows_share_their_outcome_though_their_risks_vary_widely():
    table = repeated().rename(columns={"patient": "animal_id"})
    table["risk"] = expit(np.random.default_rng(0).normal(logit(table["risk"]), 2))
    assert audit(table, **COLUMNS, methods="none").group_column == "animal_id"


@pytest.mark.parametrize("seed", range(3))
def test_no_other_column_is_taken_for_the_patient_even_if_the_model_errs_by_it(seed):
    rng, n = np.random.default_rng(seed), 6000
    age, ward, day, sex = (rng.integers(count, size=n) for count in (70, 25, 200, 2))
    log_odds = rng.normal(-3 + age / 20 + rng.normal(0, 1, 25)[ward], 0.3)
    omitted = np.sin(age / 5) / 2 + rng.normal(0, 0.7, 25)[ward] + np.sin(day / 20) + sex
    event = rng.random(n) < expit(log_odds + omitted)
    table = pd.DataFrame({"site": 1, "risk": expit(log_odds), "event": event, "patient_age": age, "ward_id": ward})
    table = table.assign(
        patient_sex=sex,
        date=pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D"),
        diagnosis_code=40 * event + rng.integers(40, size=n),  # It gives the outcome away.
        date_of_death=np.where(event, day.astype(str), ""),
        risk_band=table["risk"].round(2),
        id=np.arange(n) % 500,  # Each export counts its rows anew.
        patient_id=np.arange(n),
    )
    report = audit(table, **COLUMNS, methods="none")
    assert (report.group_column, report.predictions.groups, report.overall.verdict) == (None, None, "off")


@pytest.mark.parametrize("seed", range(2))
def test_copies_of_a_row_are_found_by_their_scores(seed):
    table = simulate("equal", "right", np.random.default_rng(seed)).drop(columns="patient")
    report = audit(table, **COLUMNS, methods=["logistic", "naive"])
    assert (report.overall.verdict, report.known_domains.choice) == ("unclear", "none")
    assert "count as about" in report.verdict


@pytest.mark.parametrize("decimals", [1, 9])
@pytest.mark.parametrize("order", [["month", "event"], ["event"], ["risk", "event"], ["month", "risk", "event"]])
def test_the_order_of_independent_rows_does_not_matter(order, decimals):
    table = simulate("common", "far_off", np.random.default_rng(0))[:6000].round({"risk": decimals})
    table = table.assign(month=np.arange(6000) % 12)
    in_order, shuffled = (audit(each, **COLUMNS, methods="none") for each in (table.sort_values(order), table))
    assert in_order.predictions.groups is None
    assert (in_order.overall.verdict, in_order.overall.reason) == ("off", shuffled.overall.reason)


class Spy:
    """It knows each row's patient by the risk, and fails on one that it was fitted on."""

    def fit(self, outputs, y):
        self.seen = set(outputs.logits[:, 1])

    def predict_proba(self, outputs):
        assert self.seen.isdisjoint(outputs.logits[:, 1])
        return np.full(outputs.shape, 0.5)


def test_a_patient_is_never_on_both_sides_even_across_domains():
    table = simulate("equal", "right", np.random.default_rng(0)).assign(site=np.arange(3000) % 3)
    report = audit(table, **COLUMNS, group="patient", methods=Spy())
    for trial in (report.known_domains, report.new_domains):
        assert trial.summary.loc["Spy", "brier"] == pytest.approx(0.25)
