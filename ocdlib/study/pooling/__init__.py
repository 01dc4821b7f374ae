"""Fit the weights of `ocdlib.PooledCalibrator` across benchmarks, and score them on others."""

from ocdlib.calibrators._numerics.pool import OPINIONS, SIGNALS
from ocdlib.study.pooling.experiment import Fitted, fit_weights, held_out_scores
from ocdlib.study.pooling.trials import KINDS
from ocdlib.study.pooling.verdict import INCUMBENTS, STEPS, aims, blind_scores, by_benchmark, gains, is_default

__all__ = [
    "INCUMBENTS",
    "KINDS",
    "OPINIONS",
    "SIGNALS",
    "STEPS",
    "Fitted",
    "aims",
    "blind_scores",
    "by_benchmark",
    "fit_weights",
    "gains",
    "held_out_scores",
    "is_default",
]
