"""Fit a scikit-learn classifier, and learn how much to soften it from how its source domains fail each other."""

import warnings
from collections.abc import Iterable, Iterator
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import check_cv
from sklearn.utils import Tags, check_random_state, get_tags
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from ocdlib.calibrators.method import GREEN, INFORMED, Method
from ocdlib.calibrators.saving import SavedEstimator
from ocdlib.calibrators.softening import SIGNALS, Home, Scored, fit_softening, pooled, ratio
from ocdlib.calibrators.solver import softmax
from ocdlib.calibrators.sources import ENOUGH_ROWS, Sources, fitted_copy, last_step, read_model
from ocdlib.core.checks import check_count

MAX_TRIALS = 5  # More domains than this are left out in groups.


class CrossDomainCalibrator(ClassifierMixin, MetaEstimatorMixin, SavedEstimator):
    """Fit a classifier on several domains, with probabilities that are meant to hold in a new one.

    Each source domain in turn plays the new one: a copy of the classifier is fitted without it, and scored on it. These
    trials teach a temperature for each row, whose logarithm is linear in three signals:

    - *remoteness*: how much further than usual the row is from the training rows of its predicted class;
    - *ambiguity*: how near the rows of other classes are, compared with those;
    - *margin*: how far the predicted class's logit stands above the others.

    The classifier is then fitted on all rows, and its predicted classes never change. It needs no target data.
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
        as it is given. In a ``Pipeline``, distances are measured on the input of the last step. Probabilities are
        mixed with 1% of the uniform distribution, so that a 0 has a logarithm.
    cv
        How rows are held out within the domains: a number of random folds, a scikit-learn splitter, or a list of
        (train, test) rows. Pass such a list if several rows are of one person.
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
        self, X: Any, y: ArrayLike, domains: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Fit the classifier and its calibration. ``domains`` names the domain of each row.

        With one domain, or none given, it warns and falls back to temperature scaling on held-out rows.
        ``sample_weight`` goes to the calibration, and to each step of the classifier that takes it.
        """
        self._check_parameters()
        data = Sources.checked(X, y, domains, sample_weight, check_random_state(self.random_state))
        if data.weights is not None and not has_fit_parameter(last_step(self.estimator), "sample_weight"):
            warnings.warn("The classifier takes no sample_weight, so only its calibration is weighted.", stacklevel=2)
        model = fitted_copy(self.estimator, data.X, data.y, data.weights)
        splits = self._splits(data)
        trials = list(self._trials(data, splits))
        if not trials:
            warnings.warn(
                f"{_why_no_trial(data, domains)}, so nothing shows how the classifier fails in a new domain. "
                "It falls back to temperature scaling on held-out rows.",
                stacklevel=2,
            )
        home = Home.of(self._held_out(data, splits, model.classes_))
        coefficients = fit_softening(trials) if trials else np.zeros(len(SIGNALS))

        self.estimator_, self.classes_ = model, np.asarray(model.classes_)
        self.source_temperature_ = home.temperature
        self.home_: list[Any] = list(home)
        self.coefficients_ = dict(zip(SIGNALS, coefficients.tolist(), strict=True))
        # As many rows as in the folds, or every distance would seem shorter than is usual at home.
        self.neighbours_ = data.neighbours(model, splits[0][0], self.max_reference) if trials else None
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Calibrated probabilities, (n, K), in the order of ``classes_``."""
        return softmax(*self._logits_and_temperature(X))

    def predict_temperature(self, X: Any) -> np.ndarray:
        """The temperature of each row, (n,)."""
        return self._logits_and_temperature(X)[1]

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class, which calibration does not change."""
        check_is_fitted(self)
        return self.classes_[read_model(self.estimator_, X)[0].argmax(axis=1)]

    @property
    def n_features_in_(self) -> int:
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        return self.estimator_.feature_names_in_

    def _logits_and_temperature(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        check_is_fitted(self)
        logits, features = read_model(self.estimator_, X)
        if self.neighbours_ is None:
            return logits, np.full(len(logits), self.source_temperature_)
        signals = Home(*self.home_).signals(logits, *self.neighbours_.distances(features, logits.argmax(axis=1)))
        coefficients = np.array([self.coefficients_[name] for name in SIGNALS])
        return logits, self.source_temperature_ * ratio(signals, coefficients)

    def _check_parameters(self) -> None:
        check_count(self.max_reference, "max_reference", 10)
        if isinstance(self.estimator, type) or not hasattr(self.estimator, "fit"):
            raise TypeError(f"estimator must be a classifier, such as LogisticRegression(), but is {self.estimator!r}.")
        if isinstance(last_step(self.estimator), FrozenEstimator):
            raise ValueError(
                "A FrozenEstimator cannot be refitted. For a fitted classifier, use MultiDomainCalibrator."
            )
        if not (hasattr(self.estimator, "decision_function") or hasattr(self.estimator, "predict_proba")):
            raise TypeError(f"{self.estimator!r} has neither decision_function nor predict_proba.")
        if get_tags(self.estimator).input_tags.pairwise:
            raise ValueError("The classifier must take rows of features, and not a precomputed kernel or distances.")

    def _splits(self, data: Sources) -> list[tuple[np.ndarray, np.ndarray]]:
        """The (train, test) rows of each fold, in random order, and without the rows that have no weight."""
        splits: Iterable[tuple[np.ndarray, np.ndarray]]
        if isinstance(self.cv, Integral):
            check_count(self.cv, "cv", 2)
            dealt = data.rows[np.lexsort((data.labels[data.rows], data.domains[data.rows]))]
            folds = [dealt[start :: int(self.cv)] for start in range(int(self.cv))]  # Even in each domain and class.
            splits = [(np.delete(np.arange(len(data.y)), fold), fold) for fold in folds]
        else:
            splits = check_cv(self.cv, data.y, classifier=True).split(data.X, data.y)
        return [(data.among(train), data.among(test)) for train, test in splits]

    def _trials(self, data: Sources, splits: list[tuple[np.ndarray, np.ndarray]]) -> Iterator[tuple[Scored, Scored]]:
        """For each group of domains, the home and away rows of a copy that never saw the group."""
        largest_first = pd.Series(data.domains[data.rows]).value_counts().index
        for group in range(min(len(largest_first), MAX_TRIALS)):
            is_away = np.isin(data.domains, largest_first[group::MAX_TRIALS])
            train, home = (rows[~is_away[rows]] for rows in splits[group % len(splits)])
            away = data.rows[is_away[data.rows]]
            home, away = data.scorable(home, train), data.scorable(away, train)
            if len(home) and len(away):
                model = data.fit(self.estimator, train)
                neighbours = data.neighbours(model, train, self.max_reference)
                yield data.score(model, neighbours, home), data.score(model, neighbours, away)

    def _held_out(self, data: Sources, splits: list[tuple[np.ndarray, np.ndarray]], classes: np.ndarray) -> Scored:
        """Rows of all domains, each scored by a copy that never saw the row."""
        parts: list[Scored] = []
        for train, test in splits:
            if len(test := data.scorable(test, train)) and sum(len(part.labels) for part in parts) < ENOUGH_ROWS:
                model = data.fit(self.estimator, train)
                scored = data.score(model, data.neighbours(model, train, self.max_reference), test)
                parts.append(_widened(scored, np.searchsorted(classes, model.classes_), len(classes)))
        if not parts:
            raise ValueError("There are too few rows, or only one class: every fold leaves fewer than two to fit on.")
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
        restored = super()._restore(state | {"parameters": {"estimator": clone(model), **state["parameters"]}}, model)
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


METHODS = {"cross_domain": Method(CrossDomainCalibrator(None), "Cross-domain", GREEN, INFORMED, "training")}
