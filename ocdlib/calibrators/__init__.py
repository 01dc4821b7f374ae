"""The calibrators, one family a file. `base` has their contract, and `registry` finds them all."""

from ocdlib.calibrators import registry
from ocdlib.calibrators.auto import AutoCalibrator
from ocdlib.calibrators.base import Calibrator
from ocdlib.calibrators.consistency import ConsistencyTemperatureScaling
from ocdlib.calibrators.density import DensityAwareTemperatureScaling
from ocdlib.calibrators.groups import ClusterTemperatureScaling, MultiDomainTemperatureScaling
from ocdlib.calibrators.logistic import LogisticUpdate
from ocdlib.calibrators.shift_aware import ShiftAwareTemperatureScaling
from ocdlib.calibrators.temperature import FixedTemperature, PerturbedTemperatureScaling, TemperatureScaling
from ocdlib.calibrators.transductive import ATCTemperatureScaling
from ocdlib.calibrators.vector import VectorScaling

__all__ = [
    "ATCTemperatureScaling",
    "AutoCalibrator",
    "Calibrator",
    "ClusterTemperatureScaling",
    "ConsistencyTemperatureScaling",
    "DensityAwareTemperatureScaling",
    "FixedTemperature",
    "LogisticUpdate",
    "MultiDomainTemperatureScaling",
    "PerturbedTemperatureScaling",
    "ShiftAwareTemperatureScaling",
    "TemperatureScaling",
    "VectorScaling",
    "registry",
]
