"""The audit: which domains are off, which calibrator to use, and what it would gain."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from ocdlib import metrics
from ocdlib.audit import candidates, trials
from ocdlib.audit.calibrator import ScoreCalibrator
from ocdlib.audit.findings import Findings, judge_domains
from ocdlib.audit.pages import html_page, text_page
from ocdlib.audit.repeats import find_repeats
from ocdlib.audit.verdicts import judge
from ocdlib.audit.wording import verdict_text
from ocdlib.core.checks import as_column, check_count, check_number
from ocdlib.core.files import StrPath, atomic_write, check_output
from ocdlib.reading.predictions import as_frame, as_names, as_table, one_kind, read_predictions
from ocdlib.reading.tables import Source


class Audit(Findings):
    """What `audit` found. Printed, it is the verdict in words, followed by the tables.

    Attributes
    ----------
    by_domain : DataFrame
        The predictions as they are, a row for each domain, in fractions. ``verdict`` is ``"off"``, ``"fine"`` or
        ``"unclear"``, and ``reason`` says why in words. ``ece`` is an `ocdlib.stats.Estimate`, and is that of the
        positive class if there are two. ``claimed`` is the mean probability that the ECE judges, and ``observed`` is
        how often the event came true. A binary risk also has the columns of `ocdlib.metrics.risk_table`.
    overall : named tuple
        The ``verdict``, ``reason``, ``ece``, ``claimed`` and ``observed`` of all rows together.
    across_domains : DataFrame or None
        For a binary risk in several domains: `ocdlib.metrics.across_domains`.
    known_domains : Trial
        The calibrators on further rows of the audited domains.
    new_domains : Trial or None
        The calibrators on a domain that they never saw. It takes two domains or more.
    calibrator : ScoreCalibrator
        The choices of the two trials, fitted.
    """

    @property
    def verdict(self) -> str:
        """The findings and the advice, in plain sentences."""
        return verdict_text(self)

    def write(self, path: StrPath, saved_as: StrPath | None = None) -> None:
        """Write the report as one HTML file that needs nothing else. ``saved_as`` is the calibrator's file, if any."""
        check_output(Path(path), self.source)
        with atomic_write(Path(path)) as scratch:
            scratch.write_text(html_page(self, saved_as), encoding="utf-8")

    def __repr__(self) -> str:
        return text_page(self)


def audit(
    table: Source | None = None,
    *,
    label: Any,
    domain: Any = None,
    group: Any = None,
    logits: Any = None,
    probabilities: Any = None,
    prediction: Any = None,
    confidence: Any = None,
    classes: Sequence[Any] | None = None,
    methods: Any = None,
    n_bins: int = 10,
    tolerance: float = 0.02,
) -> Audit:
    """Check the calibration of labelled predictions, and fit the calibrator that they call for, if any.

    The model must not have been trained on these rows. With a ``table``, the next seven arguments name its columns.
    Without one, they are the columns themselves, as arrays.

    Parameters
    ----------
    table : DataFrame or path
        A row for each prediction.
    label
        The true class.
    domain
        The hospital, camera or other source of each row, if there are several.
    group
        The patient of each row, if one may have several. Their rows count as one case, and are held out together.
    logits, probabilities
        Give one of them: a column for each class, or a single one for the positive class of two.
    prediction, confidence
        Or give both of these, if there are no scores for each class: the predicted class and its probability.
    classes
        The labels in the order of the scores, where the names of the columns do not say. For a single column, they
        are ``[negative, positive]``.
    methods
        The calibrators to try in place of the usual ones, from the simplest on: ids, your own objects, or a dict of
        them by name, as in `ocdlib.evaluate`.
    n_bins
        Of the ECE.
    tolerance
        The error that you can live with. It decides which domains are called off, and not the choice of calibrator.

    Examples
    --------
    A model says 80% of 500 cases and 40% of another 500. The true shares are 40% and 10%.

    >>> y, p = [1] * 200 + [0] * 300 + [1] * 50 + [0] * 450, [0.8] * 500 + [0.4] * 500
    >>> report = audit(label=y, probabilities=p)
    >>> report.by_domain["verdict"].item(), report.known_domains.choice
    ('off', 'intercept')
    >>> report.overall.reason
    'Risks are too high: 250 events where 600 were expected.'
    >>> report.calibrator.predict_proba([0.8, 0.4]).round(2)
    array([0.4, 0.1])
    """
    check_count(n_bins, "n_bins")
    check_number(tolerance, "tolerance", 0, 1)
    kind, scores = one_kind(logits=logits, probabilities=probabilities, confidence=confidence)
    others = {"label": label, "domain": domain, "prediction": prediction, "group": group}
    others = {role: column for role, column in others.items() if column is not None}
    if (table := as_frame(table)) is None:
        table, scores, others = _from_arrays(as_frame(scores), others)
    elif not all(map(pd.api.types.is_scalar, others.values())):
        raise ValueError("With a table, give the names of its columns. To give the columns themselves, leave it out.")
    names = {role: str(column) for role, column in others.items()}
    order = [] if classes is None else as_names(classes)
    label, domain, prediction, group = map(names.get, ["label", "domain", "prediction", "group"])
    predictions = read_predictions(table, label, domain, as_names(scores), kind, order, prediction, group)
    if group is None:
        predictions = replace(predictions, groups=find_repeats(predictions))

    rows, has_domains = trials.sample(predictions), len(predictions.domain_names) > 1
    methods = candidates.to_try(rows, methods)
    known = trials.on_known_domains(rows, methods, n_bins)
    new = trials.on_new_domains(rows, methods, n_bins) if has_domains else None
    by_domain = judge_domains(predictions, n_bins, tolerance)
    return Audit(
        by_domain=by_domain,
        overall=judge(predictions, n_bins, tolerance),
        across_domains=metrics.across_domains(by_domain) if has_domains and predictions.is_risk else None,
        known_domains=known,
        new_domains=new,
        calibrator=ScoreCalibrator().fit(predictions, methods, known.choice, "none" if new is None else new.choice),
        methods=methods,
        group_column=group,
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
