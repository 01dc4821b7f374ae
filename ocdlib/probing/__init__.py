"""Run any torch classifier, read its layers, and calibrate it. Importing this loads torch."""

from ocdlib.core.parts import require

require("Working with a torch model", "torch")

from ocdlib.probing.calibrated import CalibratedModel
from ocdlib.probing.pipelines import CalibratedPipeline

__all__ = ["CalibratedModel", "CalibratedPipeline"]
