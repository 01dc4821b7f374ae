"""Let predictions that were made elsewhere take part in a comparison, as if a calibrator had made them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Self

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator

from ocdlib.core.outputs import Outputs
from ocdlib.records.run import Run


class Replayed(BaseEstimator):
    """Answers with the logits that `with_answers` has kept under the name ``view``."""

    def __init__(self, view: str) -> None:
        self.view = view

    def fit(self, outputs: Outputs, labels: np.ndarray) -> Self:
        return self

    def predict_proba(self, outputs: Outputs) -> np.ndarray:
        return softmax(outputs.views[self.view][0], axis=1)


def with_answers(run: Run, answers: Mapping[str, np.ndarray]) -> Run:
    """The run with further logits for its test rows, by name."""
    return replace(run, test=run.test.with_views({name: [logits] for name, logits in answers.items()}))
