"""What commit 0e41059 stored opens whole, and its scores stand. 0e41059/write.py shows how the files were made."""

import shutil
from functools import cache
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from packaging.version import parse as parse_version

import ocdlib
from ocdlib.audit import apply
from ocdlib.records.store import Record, user_results

FOLDER = Path(__file__).parent / "0e41059"
SCORES = ["accuracy", "ece", "nll", "brier"]
PINNED = pd.read_csv(FOLDER / "scores.csv").groupby(["benchmark", "profile", "target"])
# Since 0.3.0, settle takes no change of case mix for errors, and the prior of "few_labels" starts from settle's result.
# With a refit, "auto_unlabelled" is today's "cross_domain_unlabelled". On the other cases they score as they did.
SETTLING_IDS = ["auto_unlabelled", "few_labels"]
CASES_OF_CHANGED_MIX = [
    ("heart_disease", "frozen"),
    ("heart_disease", "frozen,head=trees"),
    ("office_caltech10", "cpu"),
    ("soccer", "FiveThirtyEight_SPI"),
]
pytestmark = pytest.mark.filterwarnings("ignore:Trying to unpickle estimator", "ignore:.*new domains")


@cache
def pickled(kind):
    return joblib.load(FOLDER / f"{kind}.joblib")


def saved(*kinds):
    return [(kind, path.stem) for kind in kinds for path in sorted((FOLDER / kind).glob("*.npz"))]


@pytest.mark.parametrize(("kind", "name"), saved("outputs", "probabilities", "classifiers", "audits"))
def test_a_calibrator_from_its_file_and_from_its_pickle(kind, name, tmp_path):
    given, results = pickled(kind)
    unpickled, expected = results[name]
    model = getattr(unpickled, "estimator_", getattr(unpickled, "estimator", None))
    loaded = ocdlib.load(FOLDER / kind / f"{name}.npz", model)
    ocdlib.save(loaded, tmp_path / "saved")
    joblib.dump(unpickled, tmp_path / "pickled")
    for each in [loaded, unpickled, ocdlib.load(tmp_path / "saved", model), joblib.load(tmp_path / "pickled")]:
        found = apply(each, FOLDER / given) if kind == "audits" else each.predict_proba(given)
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-7)


@pytest.mark.parametrize("name", ["auto", "auto_unlabelled", "auto_on_logits"])
def test_a_saved_auto_takes_the_further_steps(name):
    given, results = pickled("outputs")
    auto = ocdlib.load(FOLDER / "outputs" / f"{name}.npz").settle(given)
    assert auto.accuracy_.mean == pytest.approx(auto.predict_proba(given).max(axis=1).mean())
    predicted = results[name][0].predict(given)
    np.testing.assert_array_equal(auto.learn(given, predicted).predict(given), predicted)


def test_a_users_records():
    shutil.copytree(FOLDER / "records", user_results())
    assert all(Record.read(path).arrays for path in user_results().rglob("*.npz"))
    runs = ocdlib.load_runs("pets", "cpu,backbone=small_cnn,size=12,epochs=10")
    runs += ocdlib.load_runs(["sensors", "exams", "cameras"])
    expected = pd.read_csv(FOLDER / "records.csv")
    np.testing.assert_allclose(ocdlib.evaluate(runs, "none")[SCORES], expected[SCORES], atol=1e-6)


@pytest.mark.parametrize("case", PINNED.groups, ids="-".join)
def test_every_method_scores_as_it_did(case):
    (benchmark, profile, target), pinned = case, PINNED.get_group(case)
    (run,) = [run for run in ocdlib.load_runs(benchmark, profile, seeds=0) if run.target == target]
    if parse_version(sklearn.__version__) >= parse_version("1.10"):  # That changed scikit-learn's own sigmoid method.
        pinned = pinned[pinned["method"] != "sklearn_random"]
    if "trees" in profile:  # Fitted again, the trees differ between versions of scikit-learn.
        pinned = pinned[~pinned["refits"]]
    if (benchmark, profile) in CASES_OF_CHANGED_MIX:
        pinned = pinned[~pinned["method"].isin(SETTLING_IDS)]
    ids = pinned["method"].mask(pinned["refits"], pinned["method"].str.replace("auto", "cross_domain"))
    methods = dict(enumerate(ids.replace("few_labels", "few_labels_logits")))
    # On another processor, rounding can move one row into the next bin.
    np.testing.assert_allclose(ocdlib.evaluate(run, methods)[SCORES], pinned[SCORES], atol=5e-4)
