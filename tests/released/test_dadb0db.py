"""What commit dadb0db stored opens whole, and its scores stand. dadb0db/write.py shows how the files were made."""

import shutil
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import ocdlib
from ocdlib.audit import apply
from ocdlib.records.store import Record, user_results

FOLDER = Path(__file__).parent / "dadb0db"
PROFILE = "cpu,backbone=small_cnn,size=12,epochs=10"
SCORES = ["accuracy", "ece", "nll", "brier", "floor"]
PINNED = pd.read_csv(FOLDER / "scores.csv").groupby(["benchmark", "profile", "target"])


def scores_as_then(runs, methods):
    """dadb0db summed the Brier score over both of two classes."""
    doubled = {run.benchmark: 2 if len(run.classes) == 2 else 1 for run in runs}
    scores = ocdlib.evaluate(runs, methods)
    return scores.assign(brier=scores["brier"] * scores["benchmark"].map(doubled))[SCORES]


def names(kind):
    return sorted(f"{kind}/{path.stem}" for path in (FOLDER / kind).glob("*.npz"))


def loaded_and_saved_again(name, folder, model=None):
    loaded = ocdlib.load(FOLDER / f"{name}.npz", model)
    ocdlib.save(loaded, folder / "again")
    return loaded, ocdlib.load(folder / "again", model)


@pytest.mark.parametrize("name", names("outputs"))
def test_a_calibrator_of_outputs(name, tmp_path):
    arrays = dict(np.load(FOLDER / "outputs.npz"))
    views, distances = (
        {key.removeprefix(kind): array for key, array in arrays.items() if key.startswith(kind)}
        for kind in ["views/", "distances/"]
    )
    outputs = ocdlib.Outputs(arrays["logits"], None, arrays["features"], views, distances)
    for calibrator in loaded_and_saved_again(name, tmp_path):
        np.testing.assert_allclose(calibrator.predict_proba(outputs), arrays[name], rtol=0, atol=1e-7)
        assert calibrator.predict(outputs).tolist() == [["cat", "dog", "née"][k] for k in arrays[name].argmax(axis=1)]


@pytest.mark.parametrize("name", names("classifiers"))
def test_a_calibrator_of_a_classifier(name, tmp_path):
    arrays = np.load(FOLDER / "classifiers.npz")
    classifier = LogisticRegression().fit(np.eye(3), ["cat", "dog", "née"])
    classifier.coef_, classifier.intercept_ = arrays["coef"], arrays["intercept"]
    for calibrator in loaded_and_saved_again(name, tmp_path, classifier):
        np.testing.assert_allclose(calibrator.predict_proba(arrays["X"]), arrays[name], rtol=0, atol=1e-7)


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
def test_calibrators_that_joblib_wrote(tmp_path):
    """The file holds some rows, and four fitted calibrators with what each said about them."""
    X, pickled = joblib.load(FOLDER / "pickled.joblib")
    joblib.dump(pickled, tmp_path / "again")
    for calibrator, expected in pickled + joblib.load(tmp_path / "again"):
        np.testing.assert_allclose(calibrator.predict_proba(X), expected, rtol=0, atol=1e-7)


@pytest.mark.filterwarnings("ignore:.*new domains")
@pytest.mark.parametrize("name", names("audits"))
def test_the_calibrator_of_an_audit(name, tmp_path):
    for calibrator in loaded_and_saved_again(name, tmp_path):
        found = apply(calibrator, FOLDER / "audits.csv")
        np.testing.assert_allclose(found, np.load(FOLDER / "audits.npz")[name], rtol=0, atol=1e-7)


@pytest.mark.parametrize("release", ["0709000", "dadb0db"])
def test_a_users_records(release):
    shutil.copytree(FOLDER.parent / release / "records", user_results())
    assert all(Record.read(path).arrays for path in user_results().rglob("*.npz"))
    runs = ocdlib.load_runs("pets", PROFILE)
    assert [(run.target, run.classes, len(run.test)) for run in runs] == [
        ("art", ["cat", "dog"], 20),
        ("photo", ["cat", "dog"], 20),
    ]
    if release == "dadb0db":
        runs += ocdlib.load_runs("pets", "frozen,size=28") + ocdlib.load_runs("sensors")
        expected = pd.read_csv(FOLDER / "records.csv")
        np.testing.assert_allclose(scores_as_then(runs, "none"), expected[SCORES], atol=1e-6)


@pytest.mark.filterwarnings("ignore:Some runs are not recorded")
@pytest.mark.parametrize("case", PINNED.groups, ids="-".join)
def test_every_method_scores_as_it_did(case):
    (benchmark, profile, target), pinned = case, PINNED.get_group(case)
    (run,) = [run for run in ocdlib.load_runs(benchmark, profile, seeds=0) if run.target == target]
    # On another processor, rounding can move one row into the next bin.
    np.testing.assert_allclose(scores_as_then([run], pinned["method"].tolist()), pinned[SCORES], atol=5e-4)
