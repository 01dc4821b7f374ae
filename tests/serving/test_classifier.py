"""`calibrate` makes a classifier of a fitted scikit-learn classifier, with the results of its calibrator."""

import subprocess
import sys
import tracemalloc

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.base import clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier, VotingClassifier
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, Perceptron, RidgeClassifier
from sklearn.metrics import get_scorer, log_loss
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, cross_val_predict
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier

import ocdlib
from ocdlib.serving.features import MAX_WIDTH, Features, count_sketch

RNG = np.random.default_rng(0)
LABELS = RNG.integers(3, size=1200)
Y = np.array(["ant", "bee", "cat"])[LABELS]
X = 1.6 * np.eye(6)[LABELS] + RNG.normal(size=(1200, 6))
X[800:] += [0.8, -0.5, 0, 1, 0, 0]
WORDS = (LABELS[:, None] * 20 + RNG.integers(70, size=(1200, 6))) % 100
TEXTS = np.array([" ".join(f"w{word}" for word in row) for row in WORDS], object)
FRAME = pd.DataFrame(X[:, :3], columns=list("abc")).mask(RNG.random((1200, 3)) < 0.1)
FRAME["kind"] = pd.Categorical(np.where(X[:, 0] > 1, "big", "small"), ["big", "small", "unseen"])
FRAME.loc[1150:1160, "kind"], FRAME.loc[::50, "kind"] = "unseen", None
TRAIN, VALIDATION, NEW, LABELLED = slice(400), slice(400, 800), slice(800, None), slice(800, 850)


class Boosted:
    """Has no base class and no decision values, and gives float32."""

    def fit(self, X, y):
        self.inner = LogisticRegression().fit(X, y)
        self.classes_ = self.inner.classes_
        return self

    def predict_proba(self, X):
        return self.inner.predict_proba(X).astype(np.float32)


class OnRecords(Boosted):
    """Takes dicts, among which there are no distances."""

    def fit(self, X, y):
        return super().fit([row["values"] for row in X], y)

    def predict_proba(self, X):
        return super().predict_proba([row["values"] for row in X])


def mixed_pipeline():
    encoder = OneHotEncoder(handle_unknown="ignore")
    parts = (SimpleImputer(), list("abc")), (encoder, ["kind"]), (TfidfVectorizer(), "text")
    return make_pipeline(make_column_transformer(*parts), LogisticRegression())


CASES = {
    "boosting on a frame with gaps": (HistGradientBoostingClassifier(max_iter=20), FRAME),
    "a frame with text": (mixed_pipeline(), FRAME.assign(text=TEXTS)),
    "a search": (GridSearchCV(make_pipeline(StandardScaler(), SVC()), {"svc__C": [0.5, 2]}, cv=2), X),
    "one against one": (SVC(decision_function_shape="ovo"), X),
    "a forest with zeros": (RandomForestClassifier(5, random_state=0), X),
    "a tree": (DecisionTreeClassifier(random_state=0), X),
    "neighbours on lists": (KNeighborsClassifier(), X.tolist()),
    "saturated": (GaussianNB(), np.tile(X, 120)),
    "no probabilities": (RidgeClassifier(), sparse.csr_matrix(X)),
    "huge decision values": (Perceptron(), 1e5 * X),
    "no base class": (Boosted(), X),
    "no features": (OnRecords(), [{"values": row} for row in X]),
    "hashed text": (make_pipeline(HashingVectorizer(n_features=2**18), LinearSVC()), TEXTS.tolist()),
    "a vote on text": (
        VotingClassifier([("a", make_pipeline(TfidfVectorizer(), MultinomialNB()))], voting="soft"),
        TEXTS,
    ),
    "calibrated before": (
        CalibratedClassifierCV(make_pipeline(TfidfVectorizer(), LinearSVC()), cv=2),
        pd.Series(TEXTS),
    ),
}


def logistic():
    return LogisticRegression().fit(X[TRAIN], Y[TRAIN])


@pytest.mark.parametrize("method", ["auto", "pool"])
@pytest.mark.parametrize("case", CASES)
def test_any_classifier_takes_three_steps_and_is_saved_after_each(case, method, tmp_path):
    classifier, rows = CASES[case]
    classifier.fit(rows[TRAIN], Y[TRAIN])
    scores = getattr(classifier, "predict_proba", None) or classifier.decision_function
    before = scores(rows)
    model = ocdlib.calibrate(classifier, (rows[VALIDATION], Y[VALIDATION]), domains=np.arange(400) % 2, method=method)
    reads_features = method == "pool" and case != "no features"
    assert (model.features_ is not None) == bool(model.calibrator.needs(fitting=False)) == reads_features
    for step in [lambda: model, lambda: model.settle(rows[NEW]), lambda: model.learn(rows[LABELLED], Y[LABELLED])]:
        proba = step().predict_proba(rows[NEW])
        assert proba.min() > 0
        assert log_loss(Y[NEW], proba) < np.log(3)
        np.testing.assert_array_equal(model.predict(rows[NEW]), model.classes_[proba.argmax(axis=1)])
        np.testing.assert_allclose(model.predict_proba(rows[-1:]), proba[-1:], atol=1e-5)
        ocdlib.save(model, tmp_path / "saved.npz")
        np.testing.assert_array_equal(ocdlib.load(tmp_path / "saved.npz", classifier).predict_proba(rows[NEW]), proba)
    assert abs(model.accuracy_.mean - model.score(rows[NEW], Y[NEW])) < 0.15
    np.testing.assert_array_equal(scores(rows), before)


@pytest.mark.parametrize(("method", "kind"), [("auto", ocdlib.AutoCalibrator), ("pool", ocdlib.PooledCalibrator)])
def test_it_is_its_calibrator_on_the_decision_values_and_the_last_steps_input(method, kind):
    pipeline = make_pipeline(StandardScaler(), LogisticRegression()).fit(X[TRAIN], Y[TRAIN])
    features = StandardScaler().fit(X[VALIDATION]).transform(X)
    outputs = ocdlib.Outputs(pipeline.decision_function(X), features=features)
    auto = kind().fit(outputs[VALIDATION], Y[VALIDATION], classes=pipeline.classes_)
    auto.settle(outputs[NEW]).learn(outputs[LABELLED], Y[LABELLED])
    model = ocdlib.calibrate(pipeline, (X[VALIDATION], Y[VALIDATION]), method=method, unlabelled=X[NEW])
    model.learn(X[LABELLED], Y[LABELLED])
    np.testing.assert_allclose(model.predict_proba(X), auto.predict_proba(outputs), atol=1e-3)
    assert model.method == f"{method}_unlabelled"
    assert model.changed_ == pytest.approx(auto.changed_, abs=0.01)
    assert model.expected_threshold(0.8) == pytest.approx(auto.expected_threshold(0.8), abs=0.01)
    assert model.expected_precision().shape == auto.expected_precision().shape
    assert model.certificate(0.5).certified
    assert model.threshold(0.5) == pytest.approx(auto.threshold(0.5), abs=0.01)


def test_a_temperature_is_scikit_learns():
    data = X[VALIDATION], Y[VALIDATION]
    theirs = CalibratedClassifierCV(FrozenEstimator(logistic()), method="temperature").fit(*data)
    ours = ocdlib.calibrate(logistic(), data, method="ts_published")
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-4)


def test_a_rare_risk_is_not_smoothed():
    classifier = Boosted().fit(X, LABELS == 0)
    classifier.inner.intercept_ -= 8
    model = ocdlib.calibrate(classifier, (X[:300], np.arange(300) == 0), method="none")
    np.testing.assert_allclose(model.predict_proba(X), classifier.predict_proba(X), rtol=1e-5)


def test_it_is_a_frozen_classifier(tmp_path):
    model = ocdlib.calibrate(logistic(), (X[VALIDATION], Y[VALIDATION]), method="pool").settle(X[NEW])
    proba = model.predict_proba(X)
    assert is_classifier(model)
    assert clone(model).n_features_in_ == 6
    np.testing.assert_allclose(cross_val_predict(model, X, Y, method="predict_proba"), proba, atol=1e-5)
    assert get_scorer("neg_log_loss")(model, X, Y) == pytest.approx(-log_loss(Y, proba))
    np.testing.assert_array_equal(make_pipeline("passthrough", model).fit(X[:9], Y[:9]).predict_proba(X), proba)
    joblib.dump(model, tmp_path / "model.joblib")
    np.testing.assert_array_equal(joblib.load(tmp_path / "model.joblib").predict_proba(X), proba)
    assert "LogisticRegression" in model._repr_html_()


def test_predictions_are_kept_on_request_and_under_a_threshold_of_the_users():
    keeping = ocdlib.PooledCalibrator(keep_predictions=True)
    model = ocdlib.calibrate(logistic(), (X[VALIDATION], Y[VALIDATION]), method=keeping, unlabelled=X[NEW])
    np.testing.assert_array_equal(model.predict(X), logistic().predict(X))
    cautious = FixedThresholdClassifier(LogisticRegression(), threshold=0.1).fit(X[TRAIN], LABELS[TRAIN] == 0)
    model = ocdlib.calibrate(FrozenEstimator(cautious), (X[VALIDATION], LABELS[VALIDATION] == 0))
    np.testing.assert_array_equal(model.predict(X), cautious.predict(X))
    assert model.predict(X).mean() > model.predict_proba(X).argmax(axis=1).mean() + 0.1


def test_the_sketch_keeps_distances_and_takes_little_memory():
    wide = RNG.normal(size=(30, 5000)) * (RNG.random((30, 5000)) < 0.1)
    sketched = count_sketch(wide)
    np.testing.assert_allclose(pdist(sketched), pdist(wide), rtol=0.15)
    np.testing.assert_allclose(count_sketch(sparse.csr_array(wide)), sketched, atol=1e-5)
    huge = sparse.csr_array((np.ones(1000), (np.arange(1000), RNG.integers(10**9, size=1000))), (1000, 10**9))
    tracemalloc.start()
    features = Features().fit(huge).transform(huge)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert features.shape == (1000, MAX_WIDTH)
    assert peak < 1e7


def test_it_loads_no_torch():
    script = """
import sys, ocdlib
from sklearn.datasets import load_iris
from sklearn.naive_bayes import GaussianNB

X, y = load_iris(return_X_y=True)
ocdlib.calibrate(GaussianNB().fit(X[::2], y[::2]), (X[1::2], y[1::2])).settle(X).predict(X)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ocdlib.calibrate(LogisticRegression(), (X, Y)), "Pass a fitted classifier"),
        (lambda: ocdlib.calibrate(LinearRegression().fit(X, LABELS), (X, Y)), "Pass a fitted classifier"),
        (lambda: ocdlib.calibrate(KNeighborsClassifier().fit(X, X > 0), (X, Y)), "one of two classes or more"),
        (lambda: ocdlib.calibrate(logistic(), X), r"the pair \(X, y\)"),
        (lambda: ocdlib.calibrate(logistic(), (X, Y[:5])), "y has 5 rows where 1200"),
        (lambda: ocdlib.calibrate(logistic(), (X, LABELS)), "none of the classes"),
        (lambda: ocdlib.calibrate(logistic(), (X, Y), domains=[1, 2]), "domains has 2 rows"),
        (lambda: ocdlib.calibrate(logistic(), (X, Y), method="cts"), "more than a classifier's logits and features"),
        (lambda: ocdlib.calibrate(logistic(), (X, Y), method="mdts"), "pass domains="),
        (lambda: ocdlib.calibrate(logistic(), (X, Y), method="few_labels"), "then call learn"),
        (lambda: ocdlib.calibrate(logistic(), (X, Y), layer="stem"), "for torch models"),
        (lambda: ocdlib.calibrate(logistic(), (X, Y), method="ts").settle(X), "TemperatureScaling cannot settle"),
        (lambda: ocdlib.calibrate(logistic(), (X, Y)).learn(X), "needs the labels"),
    ],
)
def test_mistakes_are_explained(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_a_file_needs_its_classifier(tmp_path):
    ocdlib.save(ocdlib.calibrate(logistic(), (X, Y), method="ts"), tmp_path / "saved.npz")
    for other in [None, LogisticRegression().fit(X, LABELS)]:
        with pytest.raises(ValueError, match="calibrates a fitted classifier of the classes"):
            ocdlib.load(tmp_path / "saved.npz", other)
