"""What an audit finds, as tables. `wording` and `pages` present it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ocdlib import metrics
from ocdlib.audit.calibrator import ScoreCalibrator
from ocdlib.audit.trials import Trial
from ocdlib.audit.verdicts import Judgement, judge
from ocdlib.methods import Method
from ocdlib.reading.predictions import Predictions


@dataclass(frozen=True, repr=False)
class Findings:
    by_domain: pd.DataFrame
    overall: Judgement
    across_domains: pd.DataFrame | None
    known_domains: Trial
    new_domains: Trial | None
    calibrator: ScoreCalibrator
    methods: dict[str, Method]
    predictions: Predictions
    group_column: str | None  # If it is None and the predictions have groups, those are repeats that were found.
    n_bins: int
    tolerance: float
    source: Path | None

    @property
    def worst_first(self) -> pd.DataFrame:
        """The domains that are off, then the others, each by the error that it is sure to have."""
        lows = [ece.low for ece in self.by_domain["ece"]]
        return self.by_domain.iloc[np.lexsort([np.negative(lows), self.by_domain["verdict"] != "off"])]

    def title(self, method: str) -> str:
        return self.methods[method].title or method


def judge_domains(predictions: Predictions, n_bins: int, tolerance: float) -> pd.DataFrame:
    """A row for each domain: its verdict, and its figures."""
    table, n_domains = {}, len(predictions.domain_names)
    for number, positions in pd.Series(predictions.domains).groupby(predictions.domains).indices.items():
        rows = predictions[positions] if n_domains > 1 else predictions
        row = judge(rows, n_bins, tolerance, n_domains)._asdict()
        row |= {"floor": metrics.ece_floor(rows.judged(rows.proba), n_bins), "n": len(rows)}
        top = metrics.scores(rows.labels, rows.proba, n_bins)
        if rows.is_risk:
            row |= {"accuracy": top["accuracy"], "confidence": top["confidence"], "top_label_ece": top["ece"]}
        row |= {"nll": top["nll"], "brier": top["brier"], "auroc": metrics.auroc(rows.labels, rows.proba)}
        table[number] = row
    judged = pd.DataFrame.from_dict(table, orient="index")
    if predictions.is_risk:
        risks = metrics.risk_table(
            predictions.labels, predictions.proba, predictions.domains, groups=predictions.groups
        )
        judged = judged.join(risks.drop(columns="n"))
    return judged.set_axis(pd.Index(predictions.domain_names, name="domain"))
