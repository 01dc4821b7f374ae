"""A temperature for each image, which rises with the evidence that the image is far from home."""

import numpy as np

from ocdlib.calibrators.base import Calibrator
from ocdlib.calibrators.solver import BOUNDS, centre, fit_temperature, softmax, warn_at_bound
from ocdlib.checks import check_choice
from ocdlib.outputs import Outputs

STYLE_VIEWS = {"clusters": "cluster_styles", "domains": "domain_styles"}
# Agreement can fall below chance, which no temperature reaches. At this factor little is left to soften.
MAX_RATIO = 20
BISECTIONS = 30


class ShiftAwareTemperatureScaling(Calibrator):
    """Temperature scaling that softens an image's prediction when the image is unusual and its views disagree.

    Let c be an image's confidence under plain temperature scaling, and a the mean probability that four views of it
    (in three source styles, and flipped or shifted) give to the same class. Let d be the squared distance from the
    direction of its logits to the tenth nearest reference image's, and h the median of d on the validation set. Its T
    gives the confidence ``c - max(0, 1 - h / d) * max(0, c - a)``, and is at most 20 times that of plain scaling.

    With two classes, d is measured between the pooled features instead.

    It needs no target data, and five forward passes an image. `ocdlib.vision.calibrate` measures what it reads.
    It was designed while looking at the target domains of the book's benchmarks. It never sharpens, so where plain
    scaling is already under-confident it is worse.

    Parameters
    ----------
    styles
        ``"clusters"`` takes the styles from k-means on the validation images, and ``"domains"`` from their domains.
    reference
        Whether d is measured to the ``"validation"`` images or to the ``"train"`` images.

    Attributes
    ----------
    source_temperature_ : float
        The T of plain temperature scaling, or 1 if the model makes no error on the validation set.
    home_distance_ : float
        h above.
    """

    def __init__(self, styles: str = "clusters", reference: str = "validation") -> None:
        self.styles = styles
        self.reference = reference

    def needs(self, fitting: bool) -> set[str]:
        check_choice(self.styles, "styles", STYLE_VIEWS)
        check_choice(self.reference, "reference", ["validation", "train"])
        return {self.reference} if fitting else {self.reference, STYLE_VIEWS[self.styles], "moved"}

    def _fit(self, outputs: Outputs, labels: np.ndarray) -> None:
        self.needs(fitting=True)
        self.home_distance_ = float(np.median(self._distance(outputs)))
        temperature = warn_at_bound(fit_temperature(outputs.logits, labels))
        # With no validation error, plain scaling would be sure of everything, and no softening could undo that.
        self.source_temperature_ = 1.0 if temperature == BOUNDS[0] else temperature

    def _temperature(self, outputs: Outputs) -> np.ndarray:
        confidence = softmax(outputs.logits, self.source_temperature_).max(axis=1)
        doubt = self._remoteness(outputs) * np.maximum(confidence - self._agreement(outputs), 0)
        ratio = _softening(outputs.logits.astype(float) / self.source_temperature_, confidence - doubt)
        return self.source_temperature_ * np.where(doubt > 0, ratio, 1)

    def _distance(self, outputs: Outputs) -> np.ndarray:
        # Two logits have hardly any direction, so a binary model's distance is that of its last stage.
        return outputs.require(self.reference)[:, -2:][:, 0 if outputs.logits.shape[1] == 2 else -1]

    def _remoteness(self, outputs: Outputs) -> np.ndarray:
        """The share of each image's distance that is in excess of the usual: 0 at home, and near 1 far away."""
        distance = self._distance(outputs)
        return np.maximum(distance - self.home_distance_, 0) / np.maximum(distance, 1e-30)

    def _views(self, outputs: Outputs) -> np.ndarray:
        return np.concatenate([outputs.require(STYLE_VIEWS[self.styles]), outputs.require("moved")])

    def _agreement(self, outputs: Outputs) -> np.ndarray:
        proba = softmax(self._views(outputs), self.source_temperature_).mean(axis=0)
        return proba[np.arange(len(outputs)), outputs.logits.argmax(axis=1)]


def _softening(logits: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    """For each row, the divisor from 1 to `MAX_RATIO` that brings its confidence down to the one given."""
    columns = centre(logits).T.copy()
    log_ratio, step = np.zeros(len(logits)), np.log(MAX_RATIO)
    for _ in range(BISECTIONS):
        step /= 2
        log_ratio += step * (confidence * np.exp(columns / np.exp(log_ratio + step)).sum(axis=0) < 1)
    return np.exp(log_ratio)
