"""`CrossDomainCalibrator` with its defaults, on the classifiers and tables that people have."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.base import BaseEstimator, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_blobs
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier, StackingClassifier, VotingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score, log_loss
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    GroupKFold,
    KFold,
    RandomizedSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.naive_bayes import CategoricalNB, GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.utils.class_weight import compute_sample_weight

import ocdlib
from ocdlib import CrossDomainCalibrator, MultiDomainCalibrator
from ocdlib.calibrators._classifiers import neighbours
from ocdlib.calibrators._classifiers.neighbours import duplicate_groups, duplicates_leak_labels, infer_groups
from ocdlib.metrics import ece

pytestmark = pytest.mark.filterwarnings("error")


def risks(n, intercept=-3.6, seed=0):
    """Rows, labels, three domains that are alike, and the true risks: about 5% by default."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 5))
    risk = expit(intercept + X[:, 0] + 0.8 * X[:, 1])
    return X, (rng.random(n) < risk).astype(int), np.arange(n) % 3, risk


def people(n, noise=0.1, intercept=0.0, seed=0, visits=8):
    """Each person has one label, and rows that nearly repeat."""
    rng = np.random.default_rng(seed)
    centres, person = rng.normal(size=(n, 10)), np.repeat(np.arange(n), visits)
    y = (rng.random(n) < expit(intercept + 1.5 * centres[:, 0])).astype(int)
    return centres[person] + noise * rng.normal(size=(len(person), 10)), y[person], person % 3, person


def searched(estimator):
    return GridSearchCV(estimator, {}, cv=2)


def three_classes():
    return *make_blobs(300, 4, centers=3, cluster_std=4, random_state=0), np.arange(300) % 4


@pytest.mark.parametrize(
    "estimator",
    [
        SVC(decision_function_shape="ovo"),
        RandomizedSearchCV(make_pipeline(StandardScaler(), SVC()), {"svc__decision_function_shape": ["ovo"]}, n_iter=1),
        BaggingClassifier(SVC(), 3, random_state=0),
        OneVsOneClassifier(LinearSVC()),
        StackingClassifier([("bayes", GaussianNB())]),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_the_probabilities_bear_out_the_classifiers_predictions(estimator):
    X, y, domains = three_classes()
    own = clone(estimator).fit(X, y)
    fitted = CrossDomainCalibrator(estimator).fit(X, y, domains)
    np.testing.assert_array_equal(fitted.predict(X), own.predict(X))
    for each in (fitted, MultiDomainCalibrator(own).fit(X, y)):
        assert (each.predict_proba(X).argmax(axis=1) == own.predict(X)).mean() > 0.9


class ByPairs(GaussianNB):
    def decision_function(self, X):
        scores = self.predict_joint_log_proba(X)
        return scores[:, [0, 0, 1]] - scores[:, [1, 2, 2]]


def test_scores_that_belie_the_predictions_are_passed_over_or_refused():
    X, y, domains = three_classes()
    found, expected = (CrossDomainCalibrator(each).fit(X, y, domains) for each in (ByPairs(), GaussianNB()))
    np.testing.assert_allclose(found.predict_proba(X), expected.predict_proba(X))

    class OnlyPairs(ByPairs):
        predict_proba = property()

    for calibrator in (CrossDomainCalibrator(OnlyPairs()), MultiDomainCalibrator(OnlyPairs().fit(X, y))):
        with pytest.raises(ValueError, match="highest for the predicted class"):
            calibrator.fit(X, y, domains)


@pytest.mark.parametrize(
    "estimator",
    [
        FixedThresholdClassifier(LogisticRegression(), threshold=0.05),
        make_pipeline(StandardScaler(), TunedThresholdClassifierCV(LogisticRegression(), cv=2, thresholds=9)),
    ],
)
def test_a_chosen_threshold_decides(estimator):
    X, y, domains, risk = risks(1500)
    own = clone(estimator).fit(X, y)
    for fitted in (CrossDomainCalibrator(estimator).fit(X, y, domains), MultiDomainCalibrator(own).fit(X, y)):
        np.testing.assert_array_equal(fitted.predict(X), own.predict(X))
        assert abs(fitted.predict_proba(X)[:, 1] - risk).mean() < 0.02


class Undersampler(BaseEstimator):
    def fit_resample(self, X, y):
        rows = np.r_[np.flatnonzero(y), np.flatnonzero(y == 0)[: y.sum()]]
        return X[rows], y[rows]


class SamplingPipeline(Pipeline):
    """As in imbalanced-learn, its first step acts only in fit."""

    def fit(self, X, y):
        self[-1].fit(*self[0].fit_resample(X, y))
        return self

    def predict(self, X):
        return self[-1].predict(X)


@pytest.mark.parametrize(
    ("estimator", "weigh"),
    [
        (LogisticRegression(class_weight="balanced"), None),
        (searched(make_pipeline(StandardScaler(), LinearSVC(class_weight={1: 5}))), None),
        (SamplingPipeline([("sample", Undersampler()), ("classify", LogisticRegression())]), None),
        (LogisticRegression(), lambda y: compute_sample_weight("balanced", y)),
        (LogisticRegression(), lambda y: 1 + 4 * y),
    ],
)
def test_reweighted_classes_get_their_true_risks(estimator, weigh, tmp_path):
    (X, y, domains, _), (new, _, _, risk) = risks(4000), risks(2000, seed=1)
    fitted = CrossDomainCalibrator(estimator).fit(X, y, domains, weigh and weigh(y))
    proba = fitted.predict_proba(new)
    assert proba[:, 1].mean() == pytest.approx(risk.mean(), abs=0.01)
    assert abs(proba[:, 1] - risk).mean() < 0.015
    np.testing.assert_array_equal(fitted.predict(new), fitted.estimator_.predict(new))
    ocdlib.save(fitted, tmp_path / "saved")
    np.testing.assert_array_equal(ocdlib.load(tmp_path / "saved", fitted.estimator_).predict_proba(new), proba)


def test_a_very_rare_class_gets_its_true_risk():
    X, y, domains, risk = risks(30_000, intercept=-7)
    fitted = CrossDomainCalibrator(LogisticRegression(class_weight="balanced"), max_reference=300).fit(X, y, domains)
    assert fitted.predict_proba(X)[:, 1].mean() == pytest.approx(risk.mean(), rel=0.3)


def test_weights_that_undo_a_sampling_are_believed():
    X, y, domains, risk = risks(8000)
    kept = (y == 1) | (np.arange(8000) % 10 == 0)
    fitted = CrossDomainCalibrator(LogisticRegression()).fit(X[kept], y[kept], domains[kept], 10 - 9 * y[kept])
    assert fitted.predict_proba(X)[:, 1].mean() == pytest.approx(risk.mean(), abs=0.01)


def test_a_model_with_the_right_shares_gets_no_offsets():
    assert not CrossDomainCalibrator(LogisticRegression()).fit(*risks(2000, intercept=-1)[:3]).offsets_.any()


@pytest.mark.parametrize("intercept", [-3.6, -5])
def test_a_rare_class_keeps_its_share(intercept):
    X, y, domains, _ = risks(2000, intercept)
    proba = CrossDomainCalibrator(LogisticRegression()).fit(X, y, domains).predict_proba(risks(5000, seed=1)[0])
    assert proba[:, 1].mean() == pytest.approx(y.mean(), rel=0.15)


@pytest.mark.parametrize(
    "wrap",
    [
        searched,
        lambda model: make_pipeline(searched(model)),
        lambda model: VotingClassifier([("a", model)], voting="soft"),
    ],
)
def test_a_wrapped_pipeline_is_read_as_the_bare_one(wrap):
    X, y, domains, _ = risks(300, intercept=0)
    texts = [" ".join(f"word{column}{round(value)}" for column, value in enumerate(row + 9)) for row in X]
    frame = pd.DataFrame(X, columns=list("abcde"))
    by_name = make_column_transformer((StandardScaler(), ["a", "b"]))
    for first, given, new in ((TfidfVectorizer(), texts, texts), (by_name, frame, frame.iloc[:, ::-1])):
        model = make_pipeline(first, KNeighborsClassifier(30))
        bare, wrapped = (CrossDomainCalibrator(each).fit(given, y, domains) for each in (model, wrap(model)))
        np.testing.assert_allclose(wrapped.predict_proba(new), bare.predict_proba(given), atol=1e-6)


@pytest.mark.parametrize(
    "wrap", [lambda model: BaggingClassifier(model, 2), CalibratedClassifierCV, OneVsRestClassifier]
)
def test_ensembles_of_pipelines_are_fitted(wrap):
    X, y, domains = three_classes()
    assert (
        CrossDomainCalibrator(wrap(make_pipeline(StandardScaler(), GaussianNB()))).fit(X, y, domains).score(X, y) > 0.6
    )


@pytest.mark.parametrize(
    ("cv", "is_named", "noise"),
    [
        (5, True, 0.1),
        (GroupKFold(5), True, 0.1),
        (KFold(5, shuffle=True, random_state=0), True, 0.1),
        (5, False, 0),
        (5, False, 0.1),
        (5, False, 0.3),
    ],
)
def test_several_rows_a_person_do_no_harm(cv, is_named, noise):
    (X, y, domains, person), (new, truth, _, _) = people(150, noise), people(3000, noise, seed=1, visits=1)
    forest = RandomForestClassifier(15, random_state=0)
    fitted = CrossDomainCalibrator(forest, cv=cv).fit(X, y, domains, groups=person if is_named else None)
    proba, own = fitted.predict_proba(new), fitted.estimator_.predict_proba(new)
    assert ece(truth, proba) < min(0.08, ece(truth, own))
    assert log_loss(truth, proba) < min(np.log(2), log_loss(truth, own))


def test_people_who_are_in_every_domain_are_held_out_of_all():
    (X, y, _, person), (new, truth, _, _) = people(150), people(3000, seed=1, visits=1)
    fitted = CrossDomainCalibrator(KNeighborsClassifier()).fit(X, y, np.arange(1200) % 4, groups=person)
    assert ece(truth, fitted.predict_proba(new)) < 0.08


def test_near_duplicates_are_found_and_unrelated_rows_are_not():
    X, _, _, person = people(100)
    np.testing.assert_array_equal(duplicate_groups(X), person)
    for seed in range(5):
        points, labels, _, _ = risks(1000, intercept=0, seed=seed)
        for each in (points, points[:, :1], points[:, :2], points.round()):
            assert not duplicates_leak_labels(each, labels)


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_among_many_rows_the_groups_are_found_leaf_by_leaf(container, monkeypatch):
    monkeypatch.setattr(neighbours, "MAX_EXACT_ROWS", 1000)
    monkeypatch.setattr(neighbours, "LEAF_SIZE", 250)
    X, _, _, person = people(250)
    assert {len(leaf) for leaf in neighbours._leaves(container(X))} == {250}
    assert adjusted_rand_score(person, duplicate_groups(container(X))) > 0.98


def test_two_rows_a_person_are_found_among_very_many(monkeypatch):
    """A sample of the rows would hold few pairs."""
    monkeypatch.setattr(neighbours, "duplicate_groups", lambda points: np.zeros(len(points), int))
    X, y, _, _ = people(50_000, noise=0.05, visits=2)
    assert not infer_groups(GaussianNB(), X, y, np.random.default_rng(0).permutation(len(y))).any()


class CountsFromZero(GaussianNB):
    """As XGBoost does, it refuses labels with a gap."""

    def fit(self, X, y):
        if y.max() >= len(np.unique(y)):
            raise ValueError("Invalid classes inferred from unique values of y.")
        return super().fit(X, y)


def test_a_class_of_one_domain_leaves_no_gap_in_the_labels():
    X, y, domains = three_classes()
    domains[y == 1] = 0
    found, expected = (CrossDomainCalibrator(each).fit(X, y, domains) for each in (CountsFromZero(), GaussianNB()))
    np.testing.assert_array_equal(found.predict_proba(X), expected.predict_proba(X))


class LikeCatBoost(GaussianNB):
    """It predicts a column, and ``get_params`` copies a list, which ``clone`` does not accept."""

    def __init__(self, cat_features):
        super().__init__()
        self.cat_features = cat_features

    def get_params(self, deep=True):
        return {"cat_features": list(self.cat_features)}

    def predict(self, X):
        return super().predict(X)[:, None]


@pytest.mark.parametrize("wrap", [lambda model: model, make_pipeline])
def test_a_classifier_that_cannot_be_cloned_and_predicts_a_column(wrap, tmp_path):
    X, y, domains = three_classes()
    given = wrap(LikeCatBoost([0]))
    with pytest.raises(RuntimeError, match="Cannot clone"):
        clone(given)
    found, expected = (CrossDomainCalibrator(each).fit(X, y, domains).settle(X + 1) for each in (given, GaussianNB()))
    assert not hasattr(given, "classes_")
    assert found.accuracy_ == expected.accuracy_
    np.testing.assert_array_equal(found.predict(X), expected.predict(X), strict=True)
    ocdlib.save(found, tmp_path / "saved")
    loaded = ocdlib.load(tmp_path / "saved", found.estimator_)
    np.testing.assert_array_equal(loaded.predict_proba(X), expected.predict_proba(X))
    assert clone(MultiDomainCalibrator(found.estimator_)).fit(X, y).predict(X).shape == y.shape


def wards():
    """The ward "rare" is in one domain alone."""
    X, y, domains, _ = risks(300, intercept=0)
    ward = np.where((domains == 0) & (X[:, 3] > 0), "rare", np.where(X[:, 4] > 0, "a", "b"))
    return pd.DataFrame({"age": X[:, 0], "ward": ward}), y, domains


@pytest.mark.parametrize(
    "wrap", [lambda model: model, searched, lambda model: VotingClassifier([("a", model)], voting="soft")]
)
@pytest.mark.parametrize("encoder", [OneHotEncoder(), OneHotEncoder(drop="first"), OrdinalEncoder()], ids=repr)
def test_a_category_that_one_domain_alone_has(encoder, wrap):
    X, y, domains = wards()
    model = wrap(
        make_pipeline(make_column_transformer((encoder, ["ward"]), remainder="passthrough"), LogisticRegression())
    )
    fitted = CrossDomainCalibrator(model, cv=2).fit(X, y, domains)
    assert abs(fitted.predict_proba(X) - clone(model).fit(X, y).predict_proba(X)).mean() < 0.1
    with pytest.raises(ValueError, match="unknown categories"):  # The final model is as the user made it.
        fitted.predict_proba(X.assign(ward="new"))


def test_a_classifier_that_fails_on_a_new_category_is_told_the_way_on():
    X, y, domains = wards()
    codes = OrdinalEncoder().fit_transform(X[["ward"]])
    with pytest.raises(ValueError, match="handle_unknown or min_categories"):
        CrossDomainCalibrator(CategoricalNB()).fit(codes, y, domains)
    assert CrossDomainCalibrator(CategoricalNB(min_categories=3)).fit(codes, y, domains).predict_proba(codes).all()


def test_several_labels_a_row_are_called_that():
    X, y, _ = three_classes()
    several = X[:, :3] > X[:, :3].mean(axis=0)
    for calibrator in (
        CrossDomainCalibrator(KNeighborsClassifier()),
        MultiDomainCalibrator(KNeighborsClassifier().fit(X, several)),
        ocdlib.TemperatureScaling(),
    ):
        with pytest.raises(ValueError, match=r"multi-label\. Calibrate each column"):
            calibrator.fit(X[:, :3], several)
    with pytest.raises(ValueError, match="argmax"):
        ocdlib.TemperatureScaling().fit(X[:, :3], np.eye(3)[y])


def clinic(n, seed):
    X, y, site, patient = people(n, intercept=-3, seed=seed, visits=4)
    table = pd.DataFrame(X, columns=list("abcdefghij")).assign(ward=np.array(list("xyzw"))[patient % 4])
    return table, np.array(["well", "ill"])[y], site, patient


@pytest.mark.parametrize("folds", [3, GroupKFold(3)])
def test_the_readmes_recipes_on_an_imbalanced_table_with_several_rows_a_person(folds):
    (X, y, d, patients), (held_out, labels, _, others), (new, truth, _, _) = map(clinic, (600, 300, 2000), range(3))
    prepare = make_column_transformer((OneHotEncoder(), ["ward"]), remainder=StandardScaler())
    pipeline = make_pipeline(prepare, RandomForestClassifier(15, class_weight="balanced", random_state=0))
    classifier = GridSearchCV(pipeline, {"randomforestclassifier__max_depth": [3, None]}, cv=folds)

    fitted = ocdlib.CrossDomainCalibrator(classifier).fit(X, y, domains=d, groups=patients)
    mapped = ocdlib.MultiDomainCalibrator(fitted.estimator_).fit(held_out, labels, groups=others)

    is_ill = truth == "ill"
    for each in (fitted, mapped):
        risk = each.predict_proba(new.iloc[:, ::-1])[:, 0]
        assert risk.mean() == pytest.approx(is_ill.mean(), abs=0.025)
        assert ocdlib.metrics.positive_class_ece(is_ill, risk) < 0.035
        assert log_loss(is_ill, risk) < log_loss(is_ill, np.full(len(risk), is_ill.mean()))
