"""Calibration errors and other scores of predicted probabilities.

Truth comes first, as in scikit-learn. ``y`` holds column numbers, or class names when ``classes`` gives the order
of the columns. For two classes, ``proba`` may be one column: the risk of the second. A row with a ``sample_weight``
of 3 counts as three such rows. Every score is a fraction, never a percentage.
"""

from ocdlib.metrics.calibration import (
    classwise_ece,
    density_ece,
    ece,
    ece_floor,
    ece_interval,
    positive_class_ece,
    reliability,
)
from ocdlib.metrics.risks import across_domains, calibration_curve, risk_table
from ocdlib.metrics.scoring import accuracy, auroc, brier, class_table, domain_table, nll, scores

__all__ = [
    "accuracy",
    "across_domains",
    "auroc",
    "brier",
    "calibration_curve",
    "class_table",
    "classwise_ece",
    "density_ece",
    "domain_table",
    "ece",
    "ece_floor",
    "ece_interval",
    "nll",
    "positive_class_ece",
    "reliability",
    "risk_table",
    "scores",
]
