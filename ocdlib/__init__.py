"""Out-of-domain calibration. Importing this loads neither torch nor matplotlib."""

from importlib import import_module
from importlib.metadata import version
from typing import Any

from ocdlib import evaluation, guarantees, metrics, stats, tabular
from ocdlib.calibrators.auto import AutoCalibrator
from ocdlib.calibrators.consistency import ConsistencyTemperatureScaling
from ocdlib.calibrators.cross_domain import CrossDomainCalibrator
from ocdlib.calibrators.density import DensityAwareTemperatureScaling
from ocdlib.calibrators.few_labels import FewLabelCalibrator
from ocdlib.calibrators.groups import ClusterTemperatureScaling, MultiDomainTemperatureScaling
from ocdlib.calibrators.multi_domain import MultiDomainCalibrator
from ocdlib.calibrators.saving import load, save
from ocdlib.calibrators.shift_aware import ShiftAwareTemperatureScaling
from ocdlib.calibrators.temperature import FixedTemperature, PerturbedTemperatureScaling, TemperatureScaling
from ocdlib.calibrators.transductive import ATCTemperatureScaling
from ocdlib.calibrators.vector import VectorScaling
from ocdlib.core.outputs import Outputs
from ocdlib.core.parts import is_installed
from ocdlib.evaluation import compare, evaluate, predictions, summarise
from ocdlib.intake.own_predictions import record_runs
from ocdlib.ranking import leaderboard
from ocdlib.records.loading import load_runs
from ocdlib.records.run import Run
from ocdlib.tabular.selection import select_model

__version__ = version("ocdlib")
__all__ = [
    "ATCTemperatureScaling",
    "AutoCalibrator",
    "ClusterTemperatureScaling",
    "ConsistencyTemperatureScaling",
    "CrossDomainCalibrator",
    "DensityAwareTemperatureScaling",
    "FewLabelCalibrator",
    "FixedTemperature",
    "MultiDomainCalibrator",
    "MultiDomainTemperatureScaling",
    "Outputs",
    "PerturbedTemperatureScaling",
    "Run",
    "ShiftAwareTemperatureScaling",
    "TemperatureScaling",
    "VectorScaling",
    "compare",
    "evaluate",
    "evaluation",
    "guarantees",
    "leaderboard",
    "load",
    "load_runs",
    "metrics",
    "predictions",
    "record_runs",
    "save",
    "select_model",
    "stats",
    "summarise",
    "tabular",
]


class _WithoutTorch:
    """Stands in for what needs torch. Python would swallow the message if ``from ocdlib import ...`` had to give it."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        import_module("ocdlib.probing")  # This fails, and says how to install torch.


def __getattr__(name: str) -> Any:
    """What needs torch or matplotlib loads on first use."""
    if name in ("calibrate", "CalibratedModel"):
        return getattr(import_module("ocdlib.probing"), name) if is_installed("torch") else _WithoutTorch
    if name in ("audit", "plots", "vision"):
        try:
            return import_module(f"ocdlib.{name}")
        except ImportError as error:
            raise AttributeError(str(error)) from error  # The only error that `hasattr` takes for a no.
    raise AttributeError(f"module 'ocdlib' has no attribute {name!r}")
