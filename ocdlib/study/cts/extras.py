"""What a model records beyond its outputs, for the CTS paper's rivals, its ablations and its Figure 1."""

import numpy as np
from sklearn.base import clone

from ocdlib.intake.fine_tuning import Probed
from ocdlib.methods import METHODS
from ocdlib.probing.perturbations import draw_partners, partner_views, sensitivities
from ocdlib.probing.probes import Probe
from ocdlib.records.arrays import Arrays, nest
from ocdlib.records.benchmarks import base_of, benchmark
from ocdlib.records.store import Parameters
from ocdlib.study.cts.rivals import FEATURE_METHODS

MAX_TEMPERATURE = np.finfo(np.float16).max  # A model that has learned nothing gets more than a record can hold.


def measure_extras(
    task: Parameters, probe: Probe, validation: Probed, test: Probed, rng: np.random.Generator
) -> Arrays:
    """The further arrays of a task's record, by name."""
    if not benchmark(task["benchmark"]).extras:
        return {}
    ablations = _ablations(probe, validation, test, rng) if has_ablations(task) else {}
    return ablations | nest("all_features", _published_temperatures(validation, test))


def has_ablations(task: Parameters) -> bool:
    """Only the plain models of seed 0 do. In ``paper-short`` they would add a fifth or more to a run."""
    is_first_plain_model = task["seed"] == 0 and task["augmentation"] == "plain" and "target" in task
    return is_first_plain_model and base_of(task["profile"]) != "paper-short"


def _ablations(probe: Probe, validation: Probed, test: Probed, rng: np.random.Generator) -> Arrays:
    """The variances of Figure 1, and CTS's views at every stage."""
    partners, layer = draw_partners(validation.labels, rng)[None], str(probe.layer)
    styles = probe.describe(validation.images).styles
    donors = [styles[layer][validation.domains == name] for name in np.unique(validation.domains)]
    arrays = sensitivities(probe.model, layer, test.images, donors, rng)
    for stage in probe.stages:
        views = partner_views(probe.model, stage, validation.images, styles[stage], partners)
        arrays |= nest(f"layers/{stage}", views)
    return arrays


def _published_temperatures(validation: Probed, test: Probed) -> Arrays:
    """What MDTS and CCDG give each target image when they read all features, which the record will not hold."""
    temperatures = {}
    for method in (METHODS[name] for name in FEATURE_METHODS):
        fitted = clone(method.calibrator).fit(validation.outputs, validation.labels)
        temperatures[method.title] = np.minimum(fitted.predict_temperature(test.outputs), MAX_TEMPERATURE)
    return temperatures
