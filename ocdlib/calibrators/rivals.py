"""What a careful user would try without ocdlib: scikit-learn's calibration, and a recipe from the literature."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import GroupKFold

from ocdlib.calibrators.base import Calibrator
from ocdlib.calibrators.caution import weigh
from ocdlib.calibrators.method import BROWN, PINK, SKY, SOURCE, Method
from ocdlib.calibrators.solver import Weights, centre, label_target, solve
from ocdlib.core.checks import check_number
from ocdlib.core.outputs import Outputs

N_FOLDS = 5


class FoldCalibrator(BaseEstimator):
    """scikit-learn's ``CalibratedClassifierCV``, in the form that `ocdlib.evaluate` fits.

    It averages a calibrated copy of the classifier from each fold, so it can change a prediction. With ``grouped``,
    each fold holds whole domains.
    """

    def __init__(self, estimator: Any = None, method: str = "sigmoid", grouped: bool = False) -> None:
        self.estimator = estimator
        self.method = method
        self.grouped = grouped

    def fit(self, X: np.ndarray, y: np.ndarray, domains: np.ndarray) -> Self:
        folds: Any = N_FOLDS
        if self.grouped:
            folds = list(GroupKFold(min(N_FOLDS, len(np.unique(domains)))).split(X, y, domains))
        self.calibrated_ = CalibratedClassifierCV(self.estimator, method=self.method, cv=folds).fit(X, y)
        return self

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return self.calibrated_.predict_proba(X)


class UnrelatedTemperatureScaling(Calibrator):
    """Temperature scaling on the validation set and a little unrelated data, on which every class is equally right.

    The idea is that of Roschewitz et al. (2025). It fits on the view ``"unrelated"``, whose rows together weigh
    ``share`` times as much as the validation rows.
    """

    def __init__(self, share: float = 0.1) -> None:
        self.share = share

    def needs(self, fitting: bool) -> set[str]:
        return {"unrelated"} if fitting else set()

    def _fit(self, outputs: Outputs, labels: np.ndarray, weights: Weights = None) -> None:
        check_number(self.share, "share")
        if "unrelated" not in outputs.views:
            raise ValueError(
                "This calibrator needs 'unrelated': the model's logits on inputs of none of its classes, as many as "
                "there are rows. Pass ocdlib.Outputs(logits, views={'unrelated': [other_logits]})."
            )
        seen = weigh(outputs, labels, weights)
        outputs, labels, weights = seen.outputs, seen.labels, seen.counts
        own, draws = centre(outputs.logits.astype(float)), centre(outputs.views["unrelated"].astype(float))
        uniform_target = np.average(draws.mean(axis=(0, 2)), weights=weights)
        target = (label_target(own, labels, weights) + self.share * uniform_target) / (1 + self.share)
        all_weights = np.concatenate([weights, np.tile(self.share * weights / len(draws), len(draws))])
        self.temperature_ = seen.guarded(solve(np.concatenate([own, *draws]), target, weights=all_weights))


METHODS = {
    "ts_unrelated": Method(UnrelatedTemperatureScaling(), "TS + unrelated data", BROWN, SOURCE),
    "sklearn_random": Method(FoldCalibrator(), "scikit-learn, random folds", SKY, SOURCE, "training"),
    "sklearn_grouped": Method(
        FoldCalibrator(method="temperature", grouped=True), "scikit-learn, grouped folds", PINK, SOURCE, "training"
    ),
}
