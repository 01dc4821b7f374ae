"""Out-of-domain calibration. Importing this loads neither torch nor matplotlib."""

from importlib import import_module
from importlib.metadata import version
from types import ModuleType

from ocdlib import metrics, stats, tabular
from ocdlib.calibrators.consistency import ConsistencyTemperatureScaling
from ocdlib.calibrators.density import DensityAwareTemperatureScaling
from ocdlib.calibrators.groups import ClusterTemperatureScaling, MultiDomainTemperatureScaling
from ocdlib.calibrators.multi_domain import MultiDomainCalibrator
from ocdlib.calibrators.saving import load, save
from ocdlib.calibrators.shift_aware import ShiftAwareTemperatureScaling
from ocdlib.calibrators.temperature import FixedTemperature, PerturbedTemperatureScaling, TemperatureScaling
from ocdlib.calibrators.transductive import ATCTemperatureScaling
from ocdlib.outputs import Outputs
from ocdlib.study.cts.ranking import rank
from ocdlib.tabular.selection import select_model

__version__ = version("ocdlib")
__all__ = [
    "ATCTemperatureScaling",
    "ClusterTemperatureScaling",
    "ConsistencyTemperatureScaling",
    "DensityAwareTemperatureScaling",
    "FixedTemperature",
    "MultiDomainCalibrator",
    "MultiDomainTemperatureScaling",
    "Outputs",
    "PerturbedTemperatureScaling",
    "ShiftAwareTemperatureScaling",
    "TemperatureScaling",
    "load",
    "metrics",
    "rank",
    "save",
    "select_model",
    "stats",
    "tabular",
]


def __getattr__(name: str) -> ModuleType:
    """`ocdlib.vision` and `ocdlib.plots` load on first use."""
    if name in ("plots", "vision"):
        return import_module(f"ocdlib.{name}")
    raise AttributeError(f"module 'ocdlib' has no attribute {name!r}")
