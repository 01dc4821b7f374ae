"""The audit: which domains are off, which calibrator to use, and what it would gain."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ocdlib import metrics
from ocdlib.audit import trials
from ocdlib.audit.calibrator import ScoreCalibrator
from ocdlib.audit.pages import html_page, text_page
from ocdlib.audit.trials import Trial
from ocdlib.audit.wording import verdict_text
from ocdlib.core.checks import as_column, check_count, check_number
from ocdlib.core.files import StrPath, whole_or_nothing
from ocdlib.reading.copying import check_output
from ocdlib.reading.predictions import Predictions, read_predictions
from ocdlib.reading.scores import as_names, as_table, one_kind
from ocdlib.reading.tables import Source


@dataclass(frozen=True, repr=False)
class Audit:
    """What `audit` found. Printed, it is the verdict in words, followed by the tables.

    Attributes
    ----------
    by_domain : DataFrame
        The predictions as they are, a row for each domain, in fractions. ``ece`` is an `ocdlib.stats.Estimate`, and is
        that of the positive class if there are two. ``verdict`` is ``"off"`` if its interval lies above the tolerance,
        ``"fine"`` if it lies below, and otherwise ``"unclear"``. ``claimed`` is the mean probability that the ECE
        judges, and ``observed`` is how often the event came true.
    known_domains : Trial
        The calibrators on further rows of the audited domains.
    new_domains : Trial or None
        The calibrators on a domain that they never saw. It takes two domains or more.
    calibrator : ScoreCalibrator
        The choices of the two trials, fitted.
    """

    by_domain: pd.DataFrame
    known_domains: Trial
    new_domains: Trial | None
    calibrator: ScoreCalibrator
    predictions: Predictions
    n_bins: int
    tolerance: float
    source: Path | None

    @property
    def verdict(self) -> str:
        """The findings and the advice, in plain sentences."""
        return verdict_text(self)

    def write(self, path: StrPath) -> None:
        """Write the report, with reliability diagrams, as one HTML file that needs nothing else."""
        check_output(Path(path), self.source)
        with whole_or_nothing(Path(path)) as scratch:
            scratch.write_text(html_page(self), encoding="utf-8")

    def __repr__(self) -> str:
        return text_page(self)


def audit(
    table: Source | None = None,
    *,
    label: Any,
    domain: Any = None,
    logits: Any = None,
    probabilities: Any = None,
    prediction: Any = None,
    confidence: Any = None,
    classes: Sequence[Any] | None = None,
    n_bins: int = 10,
    tolerance: float = 0.02,
) -> Audit:
    """Check the calibration of labelled predictions, and fit the calibrator that they call for, if any.

    The model must not have been trained on these rows. With a ``table``, the next six arguments name its columns.
    Without one, they are the columns themselves, as arrays.

    Parameters
    ----------
    table : DataFrame or path
        A row for each prediction.
    label
        The true class.
    domain
        The hospital, camera or other source of each row, if there are several.
    logits, probabilities
        Give one of them: a column for each class, or a single one for the positive class of two.
    prediction, confidence
        Or give both of these, if there are no scores for each class: the predicted class and its probability.
    classes
        The labels in the order of the scores, where the names of the columns do not say. For a single column, they
        are ``[negative, positive]``.
    n_bins
        Of the ECE.
    tolerance
        The ECE that you can live with. It decides which domains are called off, and not the choice of calibrator.

    Examples
    --------
    A model says 80% of 500 cases and 40% of another 500. The true shares are 40% and 10%.

    >>> y, p = [1] * 200 + [0] * 300 + [1] * 50 + [0] * 450, [0.8] * 500 + [0.4] * 500
    >>> report = audit(label=y, probabilities=p)
    >>> report.by_domain["verdict"].item(), report.known_domains.choice
    ('off', 'platt')
    >>> report.calibrator.predict_proba([0.8, 0.4]).round(2)
    array([0.4, 0.1])
    """
    check_count(n_bins, "n_bins")
    check_number(tolerance, "tolerance", 0, 1)
    kind, scores = one_kind(logits=logits, probabilities=probabilities, confidence=confidence)
    others = {"label": label, "domain": domain, "prediction": prediction}
    others = {role: column for role, column in others.items() if column is not None}
    if table is None:
        table, scores, others = _from_arrays(scores, others)
    elif not all(map(pd.api.types.is_scalar, others.values())):
        raise ValueError("With a table, give the names of its columns. To give the columns themselves, leave it out.")
    names = {role: str(column) for role, column in others.items()}
    order = [] if classes is None else as_names(classes)
    predictions = read_predictions(
        table, names["label"], names.get("domain"), as_names(scores), kind, order, names.get("prediction")
    )

    rows = trials.sample(predictions)
    known = trials.on_known_domains(rows, n_bins)
    new = trials.on_new_domains(rows, n_bins) if len(rows.domain_names) > 1 else None
    return Audit(
        by_domain=_by_domain(predictions, n_bins, tolerance),
        known_domains=known,
        new_domains=new,
        calibrator=ScoreCalibrator().fit(rows, known.choice, "none" if new is None else new.choice),
        predictions=predictions,
        n_bins=n_bins,
        tolerance=tolerance,
        source=None if isinstance(table, pd.DataFrame) else Path(table),
    )


def _from_arrays(scores: Any, others: dict[str, Any]) -> tuple[pd.DataFrame, list[str], dict[str, Any]]:
    """A table of bare columns, with the names of its scores and of its other columns."""
    if isinstance(others["label"], str):
        raise ValueError(f"label={others['label']!r} names a column, but there is no table. Pass it first.")
    table = as_table(scores, as_names(scores.columns) if isinstance(scores, pd.DataFrame) else ())
    columns = {role: as_column(values, role, len(table)) for role, values in others.items()}
    return table.assign(**columns), list(table), {role: role for role in others}


def _by_domain(predictions: Predictions, n_bins: int, tolerance: float) -> pd.DataFrame:
    table = {}
    for number, name in enumerate(predictions.domain_names):
        rows = np.flatnonzero(predictions.domains == number)
        y, proba = predictions.labels[rows], predictions.proba[rows]
        ece, top = metrics.ece_interval(y, predictions.judged(proba), n_bins), metrics.scores(y, proba, n_bins)
        table[name] = {
            "verdict": "off" if ece.low > tolerance else "fine" if ece.high <= tolerance else "unclear",
            "ece": ece,
            "claimed": proba[:, 1].mean() if predictions.is_binary else top["confidence"],
            "observed": y.mean() if predictions.is_binary else top["accuracy"],
            "floor": metrics.ece_floor(predictions.judged(proba), n_bins),
            "n": len(rows),
        }
        if predictions.is_binary and predictions.kind != "confidence":
            table[name] |= {"accuracy": top["accuracy"], "confidence": top["confidence"], "top_label_ece": top["ece"]}
        table[name] |= {"nll": top["nll"], "brier": top["brier"], "auroc": metrics.auroc(y, proba)}
    return pd.DataFrame.from_dict(table, orient="index").rename_axis("domain")
