"""The experiments of Liu (2022) as tidy frames, and the statistics that its chapters and the scorecard share.

Every score is a fraction. Classifiers, arms, designs and methods are ids, which `titled` turns into words.

Attributes
----------
CLASSIFIERS : dict
    The titles of the thesis's seven classifiers, by id.
TITLES : dict
    The title of every id.
MARGIN : float
    A change of less than this, one point, counts as none.
"""

from ocdlib.study.thesis.analysis import (
    MARGIN,
    TITLES,
    curve_correlations,
    doubling_effects,
    network_correlations,
    paired_changes,
    picks,
    regress,
    titled,
)
from ocdlib.study.thesis.common import CLASSIFIERS, five_fold_refit
from ocdlib.study.thesis.domain_count import experiment_b
from ocdlib.study.thesis.ece_selection import experiment_c, experiment_c_repeated
from ocdlib.study.thesis.findings import calibration_effects, domain_effects, main_claims, selection_effects
from ocdlib.study.thesis.naive_calibration import experiment_a
from ocdlib.study.thesis.robust_calibration import maps_on_synthetic, maps_on_table, read_domain_table
from ocdlib.tabular.real import load_real_table

__all__ = [
    "CLASSIFIERS",
    "MARGIN",
    "TITLES",
    "calibration_effects",
    "curve_correlations",
    "domain_effects",
    "doubling_effects",
    "experiment_a",
    "experiment_b",
    "experiment_c",
    "experiment_c_repeated",
    "five_fold_refit",
    "load_real_table",
    "main_claims",
    "maps_on_synthetic",
    "maps_on_table",
    "network_correlations",
    "paired_changes",
    "picks",
    "read_domain_table",
    "regress",
    "selection_effects",
    "titled",
]
