"""scikit-learn's cross-validated calibration: what a careful user would try without ocdlib."""

from typing import Any, NoReturn, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import GroupKFold

N_FOLDS = 5


class FoldCalibrator(BaseEstimator):
    """scikit-learn's ``CalibratedClassifierCV``, in the form that `ocdlib.evaluate` fits.

    It averages a calibrated copy of the classifier from each fold, so it can change a prediction.

    Parameters
    ----------
    estimator : classifier, default=None
        Only copies of it are fitted. `ocdlib.evaluate` sets it to the run's classifier.
    method : {"sigmoid", "isotonic", "temperature"}, default="sigmoid"
        As in ``CalibratedClassifierCV``.
    grouped : bool, default=False
        Whether each of the five folds holds whole domains. With fewer domains, each is a fold.

    Attributes
    ----------
    calibrated_ : CalibratedClassifierCV
        The fitted copies and their maps.
    """

    def __init__(self, estimator: Any = None, method: str = "sigmoid", grouped: bool = False) -> None:
        self.estimator = estimator
        self.method = method
        self.grouped = grouped

    def fit(self, X: np.ndarray, y: np.ndarray, domains: np.ndarray) -> Self:
        """Fit a copy of the classifier, and its map, for each fold.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        domains : array-like of shape (n_samples,)
            Read only if ``grouped``.

        Returns
        -------
        self : FoldCalibrator
        """
        folds: Any = N_FOLDS
        if self.grouped:
            folds = list(GroupKFold(min(N_FOLDS, len(np.unique(domains)))).split(X, y, domains))
        self.calibrated_ = CalibratedClassifierCV(self.estimator, method=self.method, cv=folds).fit(X, y)
        return self

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        """Calibrated probabilities.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        proba : ndarray of shape (n_samples, n_classes)
        """
        return self.calibrated_.predict_proba(X)

    def _state(self) -> NoReturn:
        raise TypeError(
            "A FoldCalibrator holds fitted copies of its classifier, and ocdlib's files hold no classifier. "
            "Keep it with joblib.dump."
        )
