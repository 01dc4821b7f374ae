"""What the chapters on the CTS paper (Choi et al. 2024) need beyond `ocdlib.evaluate` and `ocdlib.compare`."""

from ocdlib.study.cts.claims import further_claims, pacs_claims
from ocdlib.study.cts.comparisons import contests, gain_by_shift, variants
from ocdlib.study.cts.figure_1 import closest_measured, group_errors, steadiness, steadiness_verdicts
from ocdlib.study.cts.rivals import (
    as_published,
    published_contests,
    published_rivals,
    training_contests,
    training_title,
    with_all_features,
)
from ocdlib.study.cts.runs import closest_profile, closest_runs, paper_runs, recipes, rescaled, with_records
from ocdlib.study.cts.weights import ValidatedCTS, best_pair, weight_grid

__all__ = [
    "ValidatedCTS",
    "as_published",
    "best_pair",
    "closest_measured",
    "closest_profile",
    "closest_runs",
    "contests",
    "further_claims",
    "gain_by_shift",
    "group_errors",
    "pacs_claims",
    "paper_runs",
    "published_contests",
    "published_rivals",
    "recipes",
    "rescaled",
    "steadiness",
    "steadiness_verdicts",
    "training_contests",
    "training_title",
    "variants",
    "weight_grid",
    "with_all_features",
    "with_records",
]
