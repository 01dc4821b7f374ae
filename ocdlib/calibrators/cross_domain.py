"""Fit a scikit-learn classifier, and learn a temperature for each row by leaving its source domains out in turn."""

import warnings
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, MetaEstimatorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags, _safe_indexing, check_random_state, get_tags, indexable
from sklearn.utils.validation import _num_samples, check_is_fitted

from ocdlib.calibrators._classifiers.cross_validation import CrossValidation, TrainingData
from ocdlib.calibrators._classifiers.routing import FIT_IT_YOURSELF, fit_clone
from ocdlib.calibrators._classifiers.temperature_model import (
    SIGNALS,
    InDomainStatistics,
    class_offsets,
    fit_coefficients,
    temperature_ratio,
)
from ocdlib.calibrators._classifiers.wrapped import (
    inner_estimator,
    last_step,
    logits_and_features,
    logits_of,
    select_response_method,
    with_classifier,
)
from ocdlib.calibrators._numerics.settling import ScaledLogits, Settling, class_prior_variation, subsample_rows
from ocdlib.calibrators.saving import SavedEstimator
from ocdlib.calibrators.upgrades import unwrap_as_version_1
from ocdlib.core.checks import check_count
from ocdlib.core.logits import softmax

CHECKED_ROWS = 500  # On which the classifier's scores must agree with its predictions.


class CrossDomainCalibrator(Settling, ClassifierMixin, MetaEstimatorMixin, SavedEstimator):
    """Fit a classifier on several domains, with probabilities that are meant to hold in a new one.

    It is leave-one-domain-out cross-validation: a copy of the classifier is fitted without each source domain in turn,
    and scored on it. These folds teach a temperature for each row, whose logarithm is linear in three signals:

    - *remoteness*: how much further than usual the row is from the training rows of its predicted class;
    - *ambiguity*: how near the rows of other classes are, compared with those;
    - *margin*: how far the predicted class's logit stands above the others.

    The classifier is also fitted on all rows, and `predict` is always its own. If it expects other shares of the
    classes than there are, as after class weights or resampling, or if one class has over 80% of the rows, the
    probabilities get an offset for each class. The predicted class may then not be the most probable one.

    It needs no target data: this is the method ``"cross_domain"``. With unlabelled rows of the new domain, `settle`
    makes it ``"cross_domain_unlabelled"``. For a classifier that is fitted already, or whose ``fit`` needs more than
    weights and groups, such as an ``eval_set`` for early stopping, use `MultiDomainCalibrator`.

    Fitting costs at most 11 fits of the classifier, and at most 7 from 10,000 rows on. Predicting costs one pass, and a
    search among ``max_reference`` rows.

    It expects a new domain to differ about as much as the sources do. It cannot see a change in the shares of the
    classes, or in what a feature means. Those need labels from the new domain: see `ocdlib.FewLabelCalibrator`.

    `ocdlib.save` writes the calibration without pickle, and ``ocdlib.load(path, model=calibrator.estimator_)`` puts it
    back on the fitted classifier. ``joblib.dump`` keeps both in one file. Either file holds the reference rows, so
    treat it like the training data.

    Parameters
    ----------
    estimator : classifier with ``decision_function`` or ``predict_proba``
        Only copies of it are fitted, and they get ``X`` as it is given. In a ``Pipeline``, distances are measured on
        the input of the last step. A search runs once, and the folds' copies have its best parameters. In those copies,
        an encoder accepts a category that only the held-out rows have. Probabilities are mixed with 1% of the uniform
        distribution, so that a 0 has a logarithm.
    cv : int, scikit-learn splitter, or iterable of (train, test) rows, default=5
        How rows are held out within the domains. An int is a number of random folds. A group is never parted.
    max_reference : int, default=5000
        The most training rows that are kept for the search. The time to predict is about proportional to it.
    random_state : int, RandomState or None, default=0
        Decides the folds and the reference rows. The classifier has its own.

    Attributes
    ----------
    estimator_ : classifier
        The classifier, fitted on all rows.
    classes_ : ndarray of shape (n_classes,)
        The classifier's classes.
    source_temperature_ : float
        The temperature that suits held-out rows of the source domains.
    offsets_ : ndarray of shape (n_classes,)
        What is added to each class's logit, after the division by T.
    coefficients_ : dict of str to float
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
        """Fit the classifier and its calibration.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), or whatever the classifier takes
            The training rows.
        y : array-like of shape (n_samples,)
            Their labels.
        domains : array-like of shape (n_samples,), default=None
            The domain of each row. With one domain, or none given, it warns and falls back to temperature scaling on
            held-out rows.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights for the classifier and the calibration. They are refused unless they can reach every step that
            classifies. The other steps of a pipeline get them if they take them, and so does a search's scorer, unless
            it is a plain function or the model holds a part without metadata routing, such as AdaBoost. Weights that
            even out the classes count as class weights do: the probabilities keep the shares that the rows have.
        groups : array-like of shape (n_samples,), default=None
            Names the rows that belong together, such as those of one person. They are held out together, and any
            splitter in the classifier that needs groups gets them. By default, near-duplicate rows are a group.
        **fit_params : dict
            Refused: the folds' copies could not use them.

        Returns
        -------
        self : CrossDomainCalibrator
        """
        if fit_params:
            raise TypeError(
                f"fit got {', '.join(fit_params)}, but the classifier's copies get only sample_weight and groups. "
                f"If it needs more, {FIT_IT_YOURSELF}."
            )
        self._check_parameters()
        data = TrainingData.checked(X, y, domains, groups, sample_weight, check_random_state(self.random_state))
        model = fit_clone(self.estimator, data.X, data.y, data.weights, data.groups)
        response_method = select_response_method(model, _safe_indexing(data.X, data.rows[:CHECKED_ROWS]))
        validation = CrossValidation(data, model, response_method, self.cv, self.max_reference)
        folds = validation.leave_domains_out()
        if not folds:
            warnings.warn(
                f"{_why_no_fold(data, domains)}, so nothing shows how the classifier fails in a new domain. "
                "It falls back to temperature scaling on held-out rows.",
                stacklevel=2,
            )
        held_out = validation.out_of_fold()
        offsets = class_offsets(held_out, np.bincount(data.labels, data.counts))
        statistics = InDomainStatistics.fit(held_out, offsets)
        coefficients = fit_coefficients(folds, offsets) if folds else np.zeros(len(SIGNALS))

        self.estimator_ = model
        self.classes_ = np.asarray(model.classes_)
        self.response_ = response_method
        self.source_temperature_ = statistics.temperature
        self.offsets_ = offsets
        self.home_: list[Any] = list(statistics)
        self.coefficients_ = dict(zip(SIGNALS, coefficients.tolist(), strict=True))
        self.neighbours_ = validation.reference_set(model) if folds else None
        temperature = self._temperature(held_out.logits, held_out.own_distance, held_out.other_distance)
        scaled = self._scaled_logits(held_out.logits, temperature)
        self._record_source(
            scaled, held_out.labels, held_out.weights, class_prior_variation(data.labels, data.domains, data.counts)
        )
        return self

    def settle(self, X: Any) -> Self:
        """Adapt to unlabelled rows of the new domain, and estimate ``accuracy_`` there, as `AutoCalibrator` does.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows of one new domain.

        Returns
        -------
        self : CrossDomainCalibrator
        """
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
        """Calibrated probabilities.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows, in the form that `fit` got.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The columns are in the order of ``classes_``.
        """
        logits, temperature = self._logits_and_temperature(X)
        return softmax(logits / temperature[:, None] + self.offsets_, self.factor_)

    def predict_temperature(self, X: Any) -> np.ndarray:
        """The temperature of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows, in the form that `fit` got.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return self.factor_ * self._logits_and_temperature(X)[1]

    def predict(self, X: Any) -> np.ndarray:
        """The classifier's own predictions.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows, in the form that `fit` got.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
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
        if self.response_ is None:
            classifier, features, response_method = unwrap_as_version_1(self.estimator_, X)
            logits = logits_of(classifier, features, response_method)
        else:
            logits, features = logits_and_features(self.estimator_, X, self.response_)
        distances = self.neighbours_.distances(features, logits.argmax(axis=1)) if self.neighbours_ else ()
        return logits, self._temperature(logits, *distances)

    def _temperature(self, logits: np.ndarray, *distances: np.ndarray) -> np.ndarray:
        if self.neighbours_ is None:
            return np.full(len(logits), self.source_temperature_)
        coefficients = np.array([self.coefficients_[name] for name in SIGNALS])
        signals = InDomainStatistics(*self.home_).signals(logits, *distances)
        return self.source_temperature_ * temperature_ratio(signals, coefficients)

    def _scaled_logits(self, logits: np.ndarray, temperature: np.ndarray) -> ScaledLogits:
        return ScaledLogits(
            *(logits / each + self.offsets_ for each in (temperature[:, None], self.source_temperature_))
        )

    def _check_parameters(self) -> None:
        check_count(self.max_reference, "max_reference", 10)
        if isinstance(self.cv, Integral):
            check_count(self.cv, "cv", 2)
        if isinstance(self.estimator, type) or not hasattr(self.estimator, "fit"):
            raise TypeError(f"estimator must be a classifier, such as LogisticRegression(), but is {self.estimator!r}.")
        if isinstance(last_step(inner_estimator(self.estimator)), FrozenEstimator):
            raise ValueError(
                "A FrozenEstimator cannot be refitted. For a fitted classifier, use MultiDomainCalibrator."
            )
        if get_tags(self.estimator).input_tags.pairwise:
            raise ValueError("The classifier must take rows of features, and not a precomputed kernel or distances.")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inner = get_tags(self.estimator)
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
        restored = super()._restore(with_classifier(state, model), model)
        restored.estimator_ = model
        return restored


def _why_no_fold(data: TrainingData, domains: Any) -> str:
    if domains is None:
        return "fit got no domains=..."
    if len(np.unique(data.domains[data.rows])) == 1:
        return "There is only one source domain"
    return "No domain can be left out, because the others then lack its classes or have only one"
