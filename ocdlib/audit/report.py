"""The audit: which domains are off, which calibrator to use, and what it would gain."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ocdlib import metrics
from ocdlib.audit import trials
from ocdlib.audit.calibrator import ScoreCalibrator
from ocdlib.audit.groups import find_groups, is_identifier
from ocdlib.audit.pages import html_page, text_page
from ocdlib.audit.trials import Trial
from ocdlib.audit.verdicts import Judgement, each_domain, judge, judge_domains
from ocdlib.audit.wording import verdict_text
from ocdlib.calibrators._numerics.label_checks import order_of_columns
from ocdlib.core.checks import as_column, check_count, check_number
from ocdlib.core.files import StrPath, atomic_write, check_output
from ocdlib.methods import Method
from ocdlib.reading.formats import open_file
from ocdlib.reading.predictions import Predictions, as_frame, as_names, as_table, one_kind, read_predictions
from ocdlib.reading.tables import Source, read_other_columns


@dataclass(frozen=True, repr=False)
class Audit:
    """What `audit` found. Printed, it is the verdict in words, followed by the tables.

    Attributes
    ----------
    by_domain : DataFrame of shape (n_domains, n_columns)
        The predictions as they are, in fractions.

        - ``verdict`` is ``"off"``, ``"fine"`` or ``"unclear"``, and ``reason`` says why in words.
        - ``severity`` is the size of the error in multiples of the tolerance, or 0 if no check found one.
        - ``ece`` is an `ocdlib.stats.Estimate`, and is that of the positive class if there are two. ``claimed`` is
          the mean probability that it judges, and ``observed`` is how often that came true.
        - ``floor``, ``n``, ``nll``, ``brier`` and ``auroc`` are as in `ocdlib.metrics`.
        - A binary risk also has the columns of `ocdlib.metrics.risk_table`.
    overall : named tuple
        The ``verdict``, ``reason``, ``severity``, ``ece``, ``claimed`` and ``observed`` of all rows together.
    across_domains : DataFrame or None
        For a binary risk in several domains: `ocdlib.metrics.across_domains`.
    known_domains : Trial
        The calibrators on further rows of the audited domains.
    new_domains : Trial or None
        The calibrators on a domain that they never saw. It takes two domains or more.
    calibrator : ScoreCalibrator
        The choices of the two trials, fitted.
    still_off : dict of str to str
        The domains that are off even with ``calibrator``, the worst first, each with the reason.
    group_column : str or None
        The column whose rows counted as one patient: the one that was named, or one that was found.
    """

    by_domain: pd.DataFrame
    overall: Judgement
    across_domains: pd.DataFrame | None
    known_domains: Trial
    new_domains: Trial | None
    calibrator: ScoreCalibrator
    still_off: dict[str, str]
    group_column: str | None  # If it is None and the predictions have groups, those were found by their scores.
    is_group_given: bool
    methods: dict[str, Method]
    predictions: Predictions
    n_bins: int
    tolerance: float
    source: Path | None

    @property
    def verdict(self) -> str:
        """The findings and the advice, in plain sentences."""
        return verdict_text(self)

    def write(self, path: StrPath, saved_as: StrPath | None = None) -> None:
        """Write the report as one HTML file that needs nothing else.

        Parameters
        ----------
        path : str or path
            It must not be the audited file.
        saved_as : str or path, default=None
            Where the calibrator was saved, for the command that the report shows.
        """
        check_output(Path(path), self.source)
        page = html_page(self, saved_as)
        with atomic_write(Path(path)) as scratch:
            scratch.write_text(page, encoding="utf-8")

    @property
    def worst_first(self) -> pd.DataFrame:
        """`by_domain`, with the domains that are off first, and then by severity."""
        keys = [[-ece.low for ece in self.by_domain["ece"]], -self.by_domain["severity"]]
        return self.by_domain.iloc[np.lexsort([*keys, self.by_domain["verdict"] != "off"])]

    def title(self, method: str) -> str:
        """How the report shows a method that was tried."""
        return self.methods[method].title or method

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
    table : DataFrame or path, default=None
        A row for each prediction.
    label : str, or array-like of shape (n_samples,)
        The true class.
    domain : str, or array-like of shape (n_samples,), default=None
        The hospital, camera or other source of each row. By default, all rows are one domain.
    group : str, or array-like of shape (n_samples,), default=None
        The patient of each row, if one may have several. Their rows count as one case, and are held out together. By
        default, it is a column of ``table`` that repeats as a patient's identifier does, if there is one.
    logits, probabilities : str, list of str, or array-like of shape (n_samples,) or (n_samples, n_classes)
        Give one of them: a column for each class, or a single one for the positive class of two.
    prediction, confidence : str, or array-like of shape (n_samples,)
        Or give both of these, if there are no scores for each class: the predicted class and its probability.
    classes : sequence of length n_classes, default=None
        The labels in the order of the scores, where the names of the columns do not say. For a single column, they
        are ``[negative, positive]``.
    methods : str, Method, calibrator, or a list or dict of them, default=None
        The calibrators to try, from the simplest on, as in `ocdlib.evaluate`. By default, all that suit the scores.
    n_bins : int, default=10
        The number of bins of the ECE.
    tolerance : float, default=0.02
        The error that you can live with. It decides which domains are called off. It changes the choice of a
        calibrator only in that the audit looks further while a domain is off.

    Returns
    -------
    report : Audit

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
    table = as_frame(table)
    kind, scores = one_kind(logits=logits, probabilities=probabilities, confidence=confidence)
    roles = {"label": label, "domain": domain, "prediction": prediction, "group": group}
    predictions, group_column = _read(table, kind, scores, roles, classes)

    by_domain = judge_domains(predictions, n_bins, tolerance)
    has_several = len(by_domain) > 1
    sample = trials.sample(predictions)
    methods = trials.candidates(sample, methods)
    known = trials.on_known_domains(sample, methods, n_bins, tolerance, (by_domain["verdict"] == "off").to_numpy())
    new = trials.on_new_domains(sample, methods, n_bins) if has_several else None

    calibrator = ScoreCalibrator().fit(predictions, methods, known.choice, new.choice if new else "none")
    calibrator.unchanged_domains_ = list(known.unsupported)
    made_worse, still_off = _check_advice(calibrator, predictions, by_domain, n_bins, tolerance)
    calibrator.unchanged_domains_ = [*known.unsupported, *made_worse]
    if len(calibrator.unchanged_domains_) == len(by_domain):
        known = replace(known, choice="none", unsupported=())
        calibrator.fit(predictions, methods, "none", calibrator.new_method_)

    return Audit(
        by_domain=by_domain,
        overall=judge(predictions, n_bins, tolerance),
        across_domains=metrics.across_domains(by_domain) if has_several and predictions.is_risk else None,
        known_domains=known,
        new_domains=new,
        calibrator=calibrator,
        still_off=still_off,
        group_column=group_column,
        is_group_given=group is not None,
        methods=methods,
        predictions=predictions,
        n_bins=n_bins,
        tolerance=tolerance,
        source=None if table is None or isinstance(table, pd.DataFrame) else Path(table),
    )


def _check_advice(
    calibrator: ScoreCalibrator, predictions: Predictions, by_domain: pd.DataFrame, n_bins: int, tolerance: float
) -> tuple[list[str], dict[str, str]]:
    """Judge each domain again, on all its rows, as the calibrator leaves them.

    It returns the domains that the calibrator makes worse, which must do without it, and why others are still off.
    """
    calibrated = replace(predictions, proba=calibrator.by_domain(predictions.outputs, predictions.proba))
    gains = np.bincount(predictions.domains, trials.log_likelihoods(calibrated) - trials.log_likelihoods(predictions))
    made_worse = []
    off = {}
    for before, rows, gain in zip(by_domain.itertuples(), each_domain(calibrated), gains, strict=True):
        after = judge(rows, n_bins, tolerance, len(by_domain)) if gain else before
        if after.verdict == "off" and gain and (gain < 0 or before.verdict != "off"):
            made_worse.append(before.Index)
            after = before
        if after.verdict == "off":
            off[before.Index] = after
    return made_worse, {name: off[name].reason for name in sorted(off, key=lambda name: -off[name].severity)}


def _read(
    table: Source | None, kind: str, scores: Any, roles: dict[str, Any], classes: Sequence[Any] | None
) -> tuple[Predictions, str | None]:
    """The predictions with their groups, and the name of the groups' column."""
    roles = {role: column for role, column in roles.items() if column is not None}
    if table is None:
        table, scores, roles = _from_arrays(as_frame(scores), roles)
    elif not all(map(pd.api.types.is_scalar, roles.values())):
        raise ValueError("With a table, give the names of its columns. To give the columns themselves, leave it out.")
    names = {role: str(column) for role, column in roles.items()}
    order = [] if classes is None else as_names(classes)
    domain, prediction, group = map(names.get, ["domain", "prediction", "group"])
    used = [*names.values(), *as_names(scores)]
    source = table if isinstance(table, pd.DataFrame) else open_file(Path(table), used, others=group is None)
    predictions = read_predictions(source, names["label"], domain, as_names(scores), kind, order, prediction, group)
    if not order and len(predictions.columns) > 2:
        _refuse_permuted_classes(predictions)
    if group is None:
        others = read_other_columns(source, used, first=is_identifier).reindex(predictions.row_numbers)
        group, groups = find_groups(predictions, others)
        predictions = replace(predictions, groups=groups)
    return predictions, group


def _refuse_permuted_classes(rows: Predictions) -> None:
    """Among many classes, the column of another class is hardly worse than chance, which is all that reading checks."""
    if (order := order_of_columns(rows.logits, rows.labels)) is None:
        return
    moved = [f"{rows.classes[k]!r} fits {rows.columns[column]!r}" for k, column in enumerate(order) if column != k]
    better = [rows.classes[k] for k in np.argsort(order)]
    raise ValueError(
        f"The classes are not in the order of the columns of scores: {', '.join(moved[:6])}. If that is their order, "
        f"say --classes {','.join(better)}. If the model really is that wrong, say --classes {','.join(rows.classes)}."
    )


def _from_arrays(scores: Any, roles: dict[str, Any]) -> tuple[pd.DataFrame, list[str], dict[str, Any]]:
    """A table of bare columns, with the names of its scores and of its other columns."""
    if isinstance(roles["label"], str):
        raise ValueError(f"label={roles['label']!r} names a column, but there is no table. Pass it first.")
    table = as_table(scores, as_names(scores.columns) if isinstance(scores, pd.DataFrame) else ())
    columns = {role: as_column(values, role, len(table)) for role, values in roles.items()}
    return table.assign(**columns), list(table), {role: role for role in roles}
