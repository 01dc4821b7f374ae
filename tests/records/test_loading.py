"""The runs that ship with ocdlib, and how they are found."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.base import clone

from ocdlib import load_runs
from ocdlib.core.files import shipped
from ocdlib.records import frozen
from ocdlib.records.benchmarks import BENCHMARKS, CALIBRATING_LOSSES, FURTHER, OUTPUTS, TABLE
from ocdlib.records.catalogue import entries, fingerprint, recorded_benchmarks, recorded_profiles


def test_a_benchmark_without_fine_tuned_models_gives_its_heads():
    runs = load_runs(["office_caltech10", "sentiment3"], seeds=0)
    assert {(run.benchmark, run.profile) for run in runs} == {("office_caltech10", "cpu"), ("sentiment3", "frozen")}


def test_every_head_ships_that_is_tuned_or_that_a_user_could_not_fit(tmp_path):
    for name in recorded_benchmarks("frozen", further=True):
        kind = load_runs(name, "frozen,head=tuned")[0].header["details"]["input"]
        assert kind == BENCHMARKS[name].data.replace(TABLE, "features")
        heads = ["tuned_trees"] if kind == "features" else []
        if name not in FURTHER or not BENCHMARKS[name].ships_features:
            heads += ["logistic", "trees"] if kind == "features" else ["logistic"]
        assert all(load_runs(name, f"frozen,head={head}") for head in heads)
    assert not (tmp_path / "results").exists()


def test_an_untuned_head_that_does_not_ship_is_fitted_on_first_use(tmp_path):
    assert [run.profile for run in load_runs("census_income")] == ["frozen"] * 6
    assert len(list((tmp_path / "results").rglob("*.npz"))) == 1


def test_the_further_benchmarks_come_only_by_name():
    assert set(FURTHER) <= {entry.keys["benchmark"] for entry in entries()}
    for profile in ("cpu", "frozen", "LLaMa3-8B"):
        assert not set(recorded_benchmarks(profile)) & set(FURTHER)
    with pytest.raises(ValueError, match="no records"):
        load_runs(profile="LLaMa3-8B")
    assert len(load_runs("mmlu", "LLaMa3-8B")) == 56


def test_rows_and_vectors_ship_only_where_the_terms_allow_it():
    for name, path, training in {(e.keys["benchmark"], e.path, e.keys.get("augmentation")) for e in entries()}:
        with np.load(path) as archive:
            has_features = any(array.endswith("features") for array in archive)
        holds_only_logits = BENCHMARKS[name].data == OUTPUTS or training in CALIBRATING_LOSSES
        assert has_features == (BENCHMARKS[name].ships_features and not holds_only_logits), path


@pytest.mark.parametrize(
    ("name", "profile"),
    [
        ("sentiment3", "frozen"),
        ("gas_drift", "frozen,head=trees"),
        ("pacs", "frozen,head=tuned"),
        ("oulad", "frozen,head=tuned_trees"),
    ],
)
def test_a_refitted_head_gives_the_shipped_probabilities(name, profile):
    run = load_runs(name, profile)[1]
    head = clone(run.training.estimator).fit(run.training.features, run.training.labels)
    bound = 0.02 if "trees" in profile else 0.005  # Versions of scikit-learn grow slightly different trees.
    assert abs(head.predict_proba(run.test.features) - softmax(run.test.logits, axis=1)).mean() < bound


def test_both_profiles_of_a_benchmark_come_from_the_same_images():
    for name in set(recorded_benchmarks("cpu", further=True)) & set(recorded_benchmarks("frozen", further=True)):
        assert fingerprint(name, "cpu") == fingerprint(name, "frozen")
    assert fingerprint("gas_drift") == load_runs("gas_drift")[0].header["fingerprint"] != fingerprint("pacs")


def test_the_data_page_has_the_counts_of_the_records():
    page = (shipped("book") / "data.md").read_text(encoding="utf-8")
    rows = [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in page.splitlines() if line[:3] == "| `"]
    counts = {row[0]: [*row[3:6], row[7]] for row in rows if len(row) == 8}
    for record in frozen.EXPERIMENT.search("benchmark"):
        details, n_kept = record.header["details"], len(record.arrays["labels"])
        expected = [details["n_examples"], len(np.unique(record.arrays["domains"])), len(details["classes"])]
        kept = "all" if n_kept == details["n_examples"] else f"{n_kept:,}"
        assert counts[record.parameters["benchmark"]] == [*(f"{count:,}" for count in expected), kept]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"profile": "cpu"}, r"It has records of the profiles \['frozen'\]"),
        ({"profile": "frozen,head=tree"}, "must be one of 'logistic', 'trees'"),
        ({"profile": "frozen,rows=100"}, "ocdlib train BENCHMARK --data PATH --profile frozen,rows=100"),
        ({"augmentations": "dsu"}, "no augmented or single-source models"),
        ({"augmentations": ["plain", "dus"]}, "augmentation is 'dus'"),
        ({"seeds": -1}, "A seed is -1"),
    ],
)
def test_runs_that_cannot_be_had_are_explained(arguments, message):
    assert recorded_profiles("gas_drift") == ["frozen"]
    with pytest.raises(ValueError, match=message):
        load_runs("gas_drift", **arguments)
