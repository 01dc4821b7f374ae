"""A calibration for each domain, from that domain's own labels."""

import numpy as np

from ocdlib.calibrators._numerics import posterior
from ocdlib.calibrators._numerics.solver import check_possible
from ocdlib.calibrators.base import Calibrator
from ocdlib.core.checks import domain_positions
from ocdlib.core.logits import centre
from ocdlib.core.outputs import Outputs

# Of one domain, for its own few parameters.
MAX_ROWS = 2000
MAX_SCORES = 200_000


class PerDomainCalibrator(Calibrator):
    """Each domain starts from the temperature of all, and moves as far as its own labels warrant.

    The fit is that of `ocdlib.FewLabelCalibrator`, and keeps no rows. A domain that had no labels gets the fit of all.

    Parameters
    ----------
    class_shift : bool, default=False
        Whether each domain also gets an offset for each class, which may change predictions.

    Attributes
    ----------
    domains_ : ndarray of shape (n_domains,)
    fits_ : list of tuple
    pooled_ : tuple
        The temperature, mixing and offsets of each domain, and those of all.
    """

    is_temperature = False
    is_exportable = False

    def __init__(self, class_shift: bool = False) -> None:
        self.class_shift = class_shift

    def needs(self, fitting: bool) -> set[str]:
        return {"domains"}

    def _fit(self, outputs: Outputs, labels: np.ndarray) -> None:
        def fit_rows(rows: np.ndarray, start: float, with_offsets: bool) -> tuple[float, float, np.ndarray]:
            rows = np.random.default_rng(0).permutation(rows)[: min(MAX_ROWS, MAX_SCORES // outputs.shape[1])]
            sample = posterior.Sample(centre(outputs.logits[rows].astype(float)), labels[rows], np.ones(len(rows)))
            return posterior.fit(
                sample, posterior.prior_without_source(sample.centred, sample.counts, start), with_offsets
            )

        check_possible(outputs.logits[np.arange(len(labels)), labels], labels)
        domains = outputs.require("domains")
        self.domains_ = np.unique(domains)
        self.pooled_ = fit_rows(np.arange(len(labels)), 1.0, with_offsets=False)
        start, _, _ = self.pooled_
        self.fits_ = [fit_rows(np.flatnonzero(domains == name), start, self.class_shift) for name in self.domains_]

    def predict_proba(self, outputs: Outputs) -> np.ndarray:  # type: ignore[override]
        outputs = self._checked(outputs)
        positions = domain_positions(outputs.require("domains"), self.domains_)
        own_then_pooled = [*self.fits_, self.pooled_]
        proba = centre(outputs.floats("logits"))
        for position in np.unique(positions):
            rows = positions == position
            proba[rows] = posterior.calibrated(proba[rows], *own_then_pooled[position])
        return proba
