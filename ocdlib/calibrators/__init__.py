"""The calibrators, one family a file."""

from ocdlib.calibrators.base import Calibrator
from ocdlib.calibrators.consistency import ConsistencyTemperatureScaling
from ocdlib.calibrators.density import DensityAwareTemperatureScaling
from ocdlib.calibrators.groups import ClusterTemperatureScaling, MultiDomainTemperatureScaling
from ocdlib.calibrators.shift_aware import ShiftAwareTemperatureScaling
from ocdlib.calibrators.temperature import FixedTemperature, PerturbedTemperatureScaling, TemperatureScaling
from ocdlib.calibrators.transductive import ATCTemperatureScaling

# The temperature methods by their short names. Clone one before fitting it.
CALIBRATORS: dict[str, Calibrator] = {
    "shift_aware": ShiftAwareTemperatureScaling(),
    "none": FixedTemperature(),
    "ts": TemperatureScaling(),
    "cts": ConsistencyTemperatureScaling(),
    "perturb_ts": PerturbedTemperatureScaling(),
    "mdts": MultiDomainTemperatureScaling(),
    "ccdg_nn": ClusterTemperatureScaling("nearest"),
    "ccdg_reg": ClusterTemperatureScaling("regression"),
    "ccdg_ens": ClusterTemperatureScaling("ensemble"),
    "dac": DensityAwareTemperatureScaling(),
    "atc": ATCTemperatureScaling(),
}
