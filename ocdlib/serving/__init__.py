"""`ocdlib.calibrate`, for any fitted model. Torch is loaded only for a torch model, which `ocdlib.probing` handles."""

from ocdlib.serving.classifier import CalibratedClassifier
from ocdlib.serving.dispatch import calibrate

__all__ = ["CalibratedClassifier", "calibrate"]
