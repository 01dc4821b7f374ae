"""The words for the ids in the thesis's frames."""

import pandas as pd

from ocdlib.study.thesis.robust_calibration import METHODS, MODELS
from ocdlib.tabular.classifiers import CLASSIFIERS

ARMS = {
    "before": "Trained model",
    "frozen": "Map on the frozen model",
    "refit": "Five-fold refit",
    "control": "Refit, no map",
    "single": "One refitted model",
}
DESIGNS = {"growing": "k domains", "one_domain": "1 domain, k times the rows", "fixed_total": "k domains, fixed rows"}
MEASURES = {"thesis": "RMS, all rows", "rms": "RMS", "ece": "ECE", "density": "Density ECE"}
PICKS = {
    "random": "Random",
    "eligible": "Random among the eligible",
    "validation": "Validation accuracy",
    **{f"{name}_{rule}": f"{rule.title()} {title}" for rule in ("mean", "worst") for name, title in MEASURES.items()},
    "oracle": "Best unseen accuracy (oracle)",
}
TABLES = {"synthetic": "Synthetic", "heart_disease": "Heart disease", "oulad": "OULAD"}
COLUMNS = {"error": "Calibration error", "partial": "Partial", "domains": "Domains", "rows": "Rows", "auroc": "AUROC"}
TITLES = MODELS | CLASSIFIERS | METHODS | ARMS | DESIGNS | MEASURES | PICKS | TABLES | COLUMNS


def titled(table: pd.DataFrame) -> pd.DataFrame:
    """A copy to show, with the words of `TITLES` for the ids among its row and column names."""
    return table.rename(index=TITLES, columns=TITLES).rename_axis([None] * table.index.nlevels)
