"""What the models of seed 0 record beyond their outputs, for the CTS paper's ablations and its Figure 1."""

import numpy as np
from sklearn.base import clone

from ocdlib.calibrators.registry import METHODS
from ocdlib.intake.fine_tuning import Probed
from ocdlib.probing.perturbations import draw_partners, partner_views, sensitivities
from ocdlib.probing.probes import Probe
from ocdlib.records.arrays import nest
from ocdlib.study.cts.rivals import FEATURE_METHODS

MAX_TEMPERATURE = np.finfo(np.float16).max  # A model that has learned nothing gets more than a record can hold.


def measure_extras(probe: Probe, validation: Probed, test: Probed, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """The variances of Figure 1, CTS's views at every stage, and the temperatures that come from all features."""
    partners, layer = draw_partners(validation.labels, rng)[None], str(probe.layer)
    styles = probe.describe(validation.images).styles
    donors = [styles[layer][validation.domains == name] for name in np.unique(validation.domains)]
    arrays = sensitivities(probe.model, layer, test.images, donors, rng)
    for stage in probe.stages:
        views = partner_views(probe.model, stage, validation.images, styles[stage], partners)
        arrays |= nest(f"layers/{stage}", views)
    for method in (METHODS[name] for name in FEATURE_METHODS):
        fitted = clone(method.calibrator).fit(validation.outputs, validation.labels)
        arrays[f"all_features/{method.title}"] = np.minimum(fitted.predict_temperature(test.outputs), MAX_TEMPERATURE)
    return arrays
