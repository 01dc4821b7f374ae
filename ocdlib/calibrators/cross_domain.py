"""Fit a scikit-learn classifier, and learn how much to soften it from how its source domains fail each other."""

import warnings
from collections.abc import Iterable, Iterator
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, MetaEstimatorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import check_cv
from sklearn.utils import Tags, _safe_indexing, check_random_state, get_tags, indexable
from sklearn.utils.validation import _num_samples, check_is_fitted

from ocdlib.calibrators._classifiers.routing import FIT_IT_YOURSELF, fit_clone, needs_groups
from ocdlib.calibrators._classifiers.softening import (
    SIGNALS,
    Home,
    Scored,
    Trial,
    class_offsets,
    fit_softening,
    pooled,
    ratio,
)
from ocdlib.calibrators._classifiers.sources import ENOUGH_ROWS, Sources, fold_template, read_model
from ocdlib.calibrators._classifiers.wrapped import (
    faithful_response,
    last_step,
    scoring_part,
)
from ocdlib.calibrators._numerics.settling import ScaledLogits, Settling, class_prior_variation, subsample_rows
from ocdlib.calibrators.saving import SavedEstimator
from ocdlib.core.checks import check_count
from ocdlib.core.logits import softmax

Splits = list[tuple[np.ndarray, np.ndarray]]
MAX_TRIALS = 5  # More domains than this are left out several at a time.
CHECKED_ROWS = 500


class CrossDomainCalibrator(Settling, ClassifierMixin, MetaEstimatorMixin, SavedEstimator):
    """Fit a classifier on several domains, with probabilities that are meant to hold in a new one.

    Each source domain in turn plays the new one: a copy of the classifier is fitted without it, and scored on it. These
    trials teach a temperature for each row, whose logarithm is linear in three signals:

    - *remoteness*: how much further than usual the row is from the training rows of its predicted class;
    - *ambiguity*: how near the rows of other classes are, compared with those;
    - *margin*: how far the predicted class's logit stands above the others.

    The classifier is then fitted on all rows, and `predict` is always its own. If it expects other shares of the
    classes than there are, as after class weights or resampling, or if one class has over 80% of the rows, the
    probabilities get an offset for each class. The predicted class may then not be the most probable one.

    It needs no target data: this is the method ``"auto"``. With unlabelled rows of the new domain, `settle` makes it
    ``"auto_unlabelled"``.

    Fitting costs at most 11 fits of the classifier, and at most 7 from 10,000 rows on. Predicting costs one pass, and a
    search among ``max_reference`` rows.

    It expects a new domain to differ about as much as the sources do. It cannot see a change in the shares of the
    classes, or in what a feature means. Those need labels from the new domain: see `ocdlib.FewLabelCalibrator`.

    `ocdlib.save` writes the calibration without pickle, and ``ocdlib.load(path, model=calibrator.estimator_)`` puts it
    back on the fitted classifier. ``joblib.dump`` keeps both in one file. Either file holds the reference rows, so
    treat it like the training data.

    Parameters
    ----------
    estimator
        A classifier with ``decision_function`` or ``predict_proba``. Only copies of it are fitted, and they get ``X``
        as it is given. In a ``Pipeline``, distances are measured on the input of the last step. A search runs once, and
        the copies have its best parameters. Probabilities are mixed with 1% of the uniform distribution, so that a 0
        has a logarithm.
    cv
        How rows are held out within the domains: a number of random folds, a scikit-learn splitter, or a list of
        (train, test) rows. A group is never parted.
    max_reference
        The most training rows that are kept for the search.
    random_state
        Decides the folds and the reference rows. The classifier has its own.

    Attributes
    ----------
    estimator_
        The classifier, fitted on all rows.
    source_temperature_ : float
        The temperature that suits held-out rows of the source domains.
    offsets_ : array of shape (K,)
        What is added to each class's logit, after the division by T.
    coefficients_ : dict
        What a unit of each signal adds to log T. With one source domain all are 0.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from ocdlib.tabular import make_domains
    >>> data = make_domains(4, 200, random_state=0)
    >>> X, y, domains = data.invariant, data.y, data.domains
    >>> is_new = domains == domains[0]
    >>> calibrated = CrossDomainCalibrator(LogisticRegression()).fit(X[~is_new], y[~is_new], domains=domains[~is_new])
    >>> calibrated.predict_proba(X[is_new]).shape
    (200, 2)
    """

    def __init__(self, estimator: Any, *, cv: Any = 5, max_reference: int = 5000, random_state: Any = 0) -> None:
        self.estimator = estimator
        self.cv = cv
        self.max_reference = max_reference
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        domains: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        **fit_params: Any,
    ) -> Self:
        """Fit the classifier and its calibration. ``domains`` names the domain of each row.

        With one domain, or none given, it warns and falls back to temperature scaling on held-out rows.

        ``groups`` names the rows that belong together, such as those of one person. They are held out together, and
        a search whose ``cv`` asks for groups gets them. By default, rows that nearly repeat are taken for a group.

        ``sample_weight`` goes to each step of the classifier that takes it, and to the calibration. Weights that even
        out the classes count as class weights do: the probabilities keep the shares that the rows have.
        """
        if fit_params:
            raise TypeError(
                f"fit got {', '.join(fit_params)}, but the classifier's copies get only sample_weight and groups. "
                f"If it needs more, {FIT_IT_YOURSELF}."
            )
        self._check_parameters()
        data = Sources.checked(X, y, domains, groups, sample_weight, check_random_state(self.random_state))
        model = fit_clone(self.estimator, data.X, data.y, data.weights, data.groups)
        response = faithful_response(model, _safe_indexing(data.X, data.rows[:CHECKED_ROWS]))
        data = data.grouped(model)
        template = fold_template(model)
        splits = self._splits(data)
        trials = list(self._trials(template, response, data, splits))
        if not trials:
            warnings.warn(
                f"{_why_no_trial(data, domains)}, so nothing shows how the classifier fails in a new domain. "
                "It falls back to temperature scaling on held-out rows.",
                stacklevel=2,
            )
        totals = np.bincount(data.labels, data.counts)
        held_out = self._held_out(template, response, data, splits)
        offsets = class_offsets(held_out, totals)
        home = Home.of(held_out, offsets)
        coefficients = fit_softening(trials, offsets) if trials else np.zeros(len(SIGNALS))

        self.estimator_, self.classes_, self.response_ = model, np.asarray(model.classes_), response
        self.source_temperature_, self.offsets_ = home.temperature, offsets
        self.home_: list[Any] = list(home)
        self.coefficients_ = dict(zip(SIGNALS, coefficients.tolist(), strict=True))
        # As many rows as in the folds, or every distance would seem shorter than is usual at home.
        classes = np.arange(len(totals))
        self.neighbours_ = data.neighbours(model, splits[0][0], self.max_reference, classes) if trials else None
        scaled = self._scaled_logits(held_out.logits, self._temperature(held_out.logits, held_out.own, held_out.other))
        self._record_source(
            scaled, held_out.labels, held_out.weights, class_prior_variation(data.labels, data.domains, data.counts)
        )
        return self

    def settle(self, X: Any) -> Self:
        """Adapt to unlabelled rows of the new domain, and estimate ``accuracy_`` there, as `AutoCalibrator` does."""
        check_is_fitted(self)
        n_rows = _num_samples(X)
        rows = _safe_indexing(*indexable(X), subsample_rows(n_rows, len(self.classes_)))
        scaled = self._scaled_logits(*self._logits_and_temperature(rows))
        self._settle_on(scaled, n_rows)
        # That estimate is for the most probable class. After class weights or a threshold, `predict` may name another.
        proba = softmax(scaled.calibrated, self.factor_)
        of_predicted = proba[self.predict(rows)[:, None] == self.classes_]
        self.estimate_[:3] = np.clip(self.estimate_[:3] + of_predicted.mean() - proba.max(axis=1).mean(), 0, 1)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Calibrated probabilities, (n, K), in the order of ``classes_``."""
        logits, temperature = self._logits_and_temperature(X)
        return softmax(logits / temperature[:, None] + self.offsets_, self.factor_)

    def predict_temperature(self, X: Any) -> np.ndarray:
        """The temperature of each row, (n,)."""
        return self.factor_ * self._logits_and_temperature(X)[1]

    def predict(self, X: Any) -> np.ndarray:
        """The classifier's own predictions."""
        check_is_fitted(self)
        return np.ravel(self.estimator_.predict(X))  # CatBoost's are a column.

    @property
    def n_features_in_(self) -> int:
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        return self.estimator_.feature_names_in_

    def _logits_and_temperature(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        check_is_fitted(self)
        logits, features = read_model(self.estimator_, X, self.response_)
        distances = self.neighbours_.distances(features, logits.argmax(axis=1)) if self.neighbours_ else ()
        return logits, self._temperature(logits, *distances)

    def _temperature(self, logits: np.ndarray, *distances: np.ndarray) -> np.ndarray:
        if self.neighbours_ is None:
            return np.full(len(logits), self.source_temperature_)
        coefficients = np.array([self.coefficients_[name] for name in SIGNALS])
        return self.source_temperature_ * ratio(Home(*self.home_).signals(logits, *distances), coefficients)

    def _scaled_logits(self, logits: np.ndarray, temperature: np.ndarray) -> ScaledLogits:
        return ScaledLogits(
            *(logits / each + self.offsets_ for each in (temperature[:, None], self.source_temperature_))
        )

    def _check_parameters(self) -> None:
        check_count(self.max_reference, "max_reference", 10)
        if isinstance(self.estimator, type) or not hasattr(self.estimator, "fit"):
            raise TypeError(f"estimator must be a classifier, such as LogisticRegression(), but is {self.estimator!r}.")
        if isinstance(last_step(scoring_part(self.estimator)), FrozenEstimator):
            raise ValueError(
                "A FrozenEstimator cannot be refitted. For a fitted classifier, use MultiDomainCalibrator."
            )
        if get_tags(self.estimator).input_tags.pairwise:
            raise ValueError("The classifier must take rows of features, and not a precomputed kernel or distances.")

    def _splits(self, data: Sources) -> Splits:
        """The (train, test) rows of each fold, in random order, and without the rows that have no weight."""
        splits: Iterable[tuple[np.ndarray, np.ndarray]]
        if isinstance(self.cv, Integral):
            check_count(self.cv, "cv", 2)
            leaders = data.rows[data.leaders()[data.rows] == data.rows]
            dealt = leaders[np.lexsort((data.labels[leaders], data.domains[leaders]))]
            folds = [dealt[start :: int(self.cv)] for start in range(int(self.cv))]  # Even in each domain and class.
            splits = [(np.delete(np.arange(len(data.y)), fold), fold) for fold in folds]
        else:
            splitter = check_cv(self.cv, data.y, classifier=True)
            arguments = {"groups": data.groups} if needs_groups(splitter) else {}
            splits = splitter.split(data.X, data.y, **arguments)
        return [(data.among(train), data.among(test)) for train, test in splits]

    def _trials(self, template: Any, response: str, data: Sources, splits: Splits) -> Iterator[Trial]:
        """For each domain, or several if there are many, the home and away rows of a copy that never saw it."""
        largest_first = pd.Series(data.domains[data.rows]).value_counts().index
        for turn in range(min(len(largest_first), MAX_TRIALS)):
            is_away = np.isin(data.domains, largest_first[turn::MAX_TRIALS])
            train, home = (rows[~is_away[rows]] for rows in splits[turn % len(splits)])
            away = data.rows[is_away[data.rows]]
            home, away = data.scorable(home, train), data.scorable(away, train)
            if len(home) and len(away):
                copy = data.fit(template, train, self.max_reference)
                yield Trial(data.score(copy, home, response), data.score(copy, away, response), copy.classes)

    def _held_out(self, template: Any, response: str, data: Sources, splits: Splits) -> Scored:
        """Rows of all domains, each scored by a copy that never saw its group."""
        parts: list[Scored] = []
        for train, test in splits:
            if len(test := data.scorable(test, train)) and sum(len(part.labels) for part in parts) < ENOUGH_ROWS:
                copy = data.fit(template, train, self.max_reference)
                parts.append(_widened(data.score(copy, test, response), copy.classes, data.labels.max() + 1))
        if not parts:
            raise ValueError("There are too few rows or groups, or only one class: no fold leaves two to fit on.")
        return pooled(parts)

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.input_tags = inner.input_tags
        if inner.classifier_tags is not None:
            tags.classifier_tags.poor_score = inner.classifier_tags.poor_score
            tags.classifier_tags.multi_class = inner.classifier_tags.multi_class
        return tags

    def _state(self) -> dict[str, Any]:
        learned = super()._state()["learned"]
        del learned["estimator_"]
        return {"parameters": {"max_reference": self.max_reference}, "learned": learned}

    @classmethod
    def _restore(cls, state: dict[str, Any], model: Any) -> Self:
        if list(getattr(model, "classes_", [])) != list(classes := state["learned"]["classes_"]):
            raise ValueError(
                f"This file calibrates a fitted classifier of the classes {classes.tolist()}. "
                "Pass the calibrator's estimator_: ocdlib.load(path, model=classifier)."
            )
        restored = super()._restore(state | {"parameters": {"estimator": model, **state["parameters"]}}, model)
        restored.estimator_ = model
        return restored


def _why_no_trial(data: Sources, domains: Any) -> str:
    if domains is None:
        return "fit got no domains=..."
    if len(np.unique(data.domains[data.rows])) == 1:
        return "There is only one source domain"
    return "No domain can be left out, because the others then lack its classes or have only one"


def _widened(scored: Scored, columns: np.ndarray, n_classes: int) -> Scored:
    """With a column for every class. One that a fold's model never saw gets each row's lowest logit."""
    logits = np.repeat(scored.logits.min(axis=1, keepdims=True), n_classes, axis=1)
    logits[:, columns] = scored.logits
    return scored._replace(logits=logits, labels=columns[scored.labels])
