"""Choose among fitted classifiers by how well each is calibrated in every source domain."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ocdlib.calibrators._classifiers.wrapped import class_probabilities
from ocdlib.core.checks import as_domains, as_labels, check_choice
from ocdlib.metrics import density_ece, positive_class_ece

Measure = Callable[[np.ndarray, np.ndarray], float]
MEASURES: dict[str, Measure] = {
    "ece": positive_class_ece,
    "rms": partial(positive_class_ece, n_bins=15, binning="mass", norm="rms"),
    "density": density_ece,
}
RULES = ("mean", "worst", "accuracy")
MIN_Z_SCORE = 1.64  # By which the best classifier must beat guessing: a one-sided test at 5%.
MAX_SLOPE = 10  # Where outcomes vary this many times as much as the probabilities say, those are all but constant.


def select_model(
    classifiers: Sequence[Any],
    X: Any,
    y: ArrayLike,
    domains: ArrayLike,
    *,
    rule: str = "mean",
    min_accuracy: float | None = None,
    measure: str = "ece",
) -> int:
    """The index of the best-calibrated classifier among those that are accurate enough (Wald et al. 2021).

    A classifier that always answers the base rate is perfectly calibrated, and of no use. So only those take part whose
    probabilities follow the labels at least half as closely as the best one's do.

    Parameters
    ----------
    classifiers : sequence of fitted classifiers
        Of any number of classes, each with ``predict_proba`` or ``decision_function``.
    X : array-like of shape (n_samples, n_features), or whatever the classifiers take
        Validation rows from the source domains.
    y : array-like of shape (n_samples,)
        Their labels.
    domains : array-like of shape (n_samples,)
        The domain of each row.
    rule : {"mean", "worst", "accuracy"}, default="mean"
        ``"mean"`` or ``"worst"`` minimises that summary of the domains' calibration errors. ``"accuracy"`` takes the
        most accurate classifier, and is the baseline.
    min_accuracy : float, default=None
        The validation accuracy that a candidate needs; by default the median of those that take part.
    measure : {"ece", "rms", "density"}, default="ece"
        ``"ece"`` is the positive-class ECE in 10 equal-width bins, ``"rms"`` its root mean square in 15 equal-mass
        bins, and ``"density"`` is `ocdlib.metrics.density_ece`. With more than two classes, each measures the
        probability of the predicted class instead.

    Returns
    -------
    int
        The index of the selected one in ``classifiers``.

    Examples
    --------
    >>> from sklearn.dummy import DummyClassifier
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from ocdlib.tabular import make_domains
    >>> data = make_domains(3, 200, random_state=0)
    >>> models = [model.fit(data.X[::2], data.y[::2]) for model in (DummyClassifier(), GaussianNB())]
    >>> select_model(models, data.X[1::2], data.y[1::2], data.domains[1::2])
    1
    """
    check_choice(measure, "measure", MEASURES)
    if not len(classifiers):
        raise ValueError("classifiers is empty.")
    accuracies, errors, skills = [], [], []
    for classifier in classifiers:
        proba = class_probabilities(classifier, X)
        labels = as_labels(y, proba.shape, classifier.classes_)
        correct = proba.argmax(axis=1) == labels
        outcomes, scores = (labels, proba[:, 1]) if proba.shape[1] == 2 else (correct, proba.max(axis=1))
        skills.append(_skill(proba, labels))
        accuracies.append(correct.mean())
        errors.append(domain_errors(outcomes, scores, as_domains(domains, len(proba)), MEASURES[measure]))
    if max(skills) < MIN_Z_SCORE:
        raise ValueError(f"On these {len(labels)} rows, no classifier is clearly better than guessing.")
    skilled = np.flatnonzero(np.array(skills) >= max(skills) / 2)
    return int(skilled[pick(np.array(accuracies)[skilled], np.array(errors)[skilled], rule, min_accuracy)])


def _skill(proba: np.ndarray, labels: np.ndarray) -> float:
    """The correlation of probabilities and outcomes, as a z-score. It is 0 if the probabilities hardly vary."""
    outcomes = labels[:, None] == np.arange(proba.shape[1])
    predicted, observed = ((each - each.mean(axis=0, dtype=float)).ravel() for each in (proba, outcomes))
    covariance = predicted @ observed
    if not 0 < covariance < MAX_SLOPE * (predicted @ predicted):
        return 0.0
    return float(covariance * np.sqrt(len(labels) / (predicted @ predicted) / (observed @ observed)))


def domain_errors(y: np.ndarray, scores: np.ndarray, domains: np.ndarray, measure: Measure) -> list[float]:
    """The calibration error in each domain, in the order of their sorted names."""
    return [measure(y[domains == domain], scores[domains == domain]) for domain in np.unique(domains)]


def pick(accuracies: np.ndarray, errors: np.ndarray, rule: str, min_accuracy: float | None = None) -> int:
    """The published rule, on validation accuracies (models,) and calibration errors (models, domains)."""
    check_choice(rule, "rule", RULES)
    eligible = accuracies >= (np.median(accuracies) if min_accuracy is None else min_accuracy)
    if not eligible.any():
        raise ValueError(f"No classifier reaches min_accuracy={min_accuracy}; the best has {accuracies.max():.3f}.")
    loss = {"mean": errors.mean(axis=1), "worst": errors.max(axis=1), "accuracy": -accuracies}[rule]
    return int(np.where(eligible, loss, np.inf).argmin())
