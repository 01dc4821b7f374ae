"""Images: data sets, models, training and probes. Importing this loads torch."""

from ocdlib.vision.calibrated import CalibratedModel, calibrate, probe

__all__ = ["CalibratedModel", "calibrate", "probe"]
