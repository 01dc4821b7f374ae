"""Is one method better than another? The paired difference, and an interval for each of two questions."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, stats

from ocdlib.core.checks import check_count
from ocdlib.core.exports import TextTable
from ocdlib.evaluation.fitting import predict
from ocdlib.evaluation.metric import Function, Metric, as_metric
from ocdlib.methods import name_of
from ocdlib.metrics.forecasts import LabelledProbabilities
from ocdlib.records.run import Run, Runs, as_runs, case_keys
from ocdlib.stats import Estimate, mean_interval

# These are sums over the examples, so all resamples are scored at once. Any other metric is called on each.
SUMMED = ("ece", "classwise_ece", "positive_class_ece", "nll", "brier", "accuracy", "confidence")
MAX_DRAWN_ROWS = 2_000_000  # At a time, which bounds the memory of resampling.

#: One model's score on each resample, from how often each holds each example: (n_samples, n_resamples).
Scorer = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Comparison:
    """The first method's score minus the second's, in a mean over target domains in which each counts once.

    Models of different profiles or augmentations are different cases, and each case's targets count on their own.

    Attributes
    ----------
    difference : float
        For an error, it is below 0 where the first method is better.
    resampled : Estimate
        Would the difference hold **on these same domains**, with other test examples and other trained models? The
        interval comes from resampling both. A target with only one model shows no variation between models.
    over_domains : Estimate
        Would it hold **on another domain** like these? This is Student's t interval over the targets.
    by_target : DataFrame
        The scores ``first`` and ``second``, their ``difference``, its resampled interval ``low`` to ``high``, and the
        number of ``models``.
    wins : int
        The number of targets on which the first method is better or, for ``"confidence"``, lower.
    """

    first: str
    second: str
    metric: str
    difference: float
    resampled: Estimate
    over_domains: Estimate
    by_target: pd.DataFrame
    wins: int

    def __repr__(self) -> str:
        verdict = "lower" if self.metric == "confidence" else "better"
        return (
            f"{self.metric} of {self.first} minus that of {self.second}\n"
            f"  on these domains (examples and models resampled): {self.resampled:+.4f}\n"
            f"  on other domains (t interval over the targets):   {self.over_domains:+.4f}\n"
            f"  {self.first} is {verdict} on {self.wins} of {len(self.by_target)} targets"
        )


def compare(
    runs: Runs,
    first: Any,
    second: Any,
    metric: str | Function = "ece",
    *,
    greater_is_better: bool | None = None,
    n_bins: int = 10,
    binning: str = "width",
    n_resamples: int = 500,
) -> Comparison:
    """The paired difference between two methods on the same runs, with 95% intervals.

    The models of one target are all scored on the same examples, so their scores share those examples' luck. An
    interval over seeds alone misses that, and is too narrow. Here each resample draws the examples once for all of a
    target's models, and draws the models too. The draws are seeded.

    Parameters
    ----------
    runs : Run or sequence of Run
    first, second : str, Method, or object with ``fit`` and ``predict_proba``
    metric : str or callable, default="ece"
        A score of `ocdlib.metrics` by name, such as ``"brier"`` or ``"auroc"``, or the mean ``"confidence"``. Or a
        function ``(y, proba)`` of class numbers and of probabilities of shape (n_samples, n_classes).
    greater_is_better : bool, optional
        What counts as a win. By default, the side on which the metric puts right predictions.
    n_bins : int, default=10
        The number of bins of an ECE.
    binning : {"width", "mass"}, default="width"
        As in `ocdlib.metrics.ece`.
    n_resamples : int, default=500
        The number of bootstrap resamples.

    Returns
    -------
    comparison : Comparison

    Examples
    --------
    >>> import ocdlib
    >>> comparison = compare(ocdlib.load_runs("pacs", seeds=[0, 1]), "ts", "none")
    >>> comparison.by_target.columns.tolist()
    ['first', 'second', 'difference', 'low', 'high', 'models']
    >>> comparison.over_domains.low < comparison.resampled.low < comparison.difference
    True
    """
    chosen = Metric("confidence", _mean_confidence, True) if metric == "confidence" else as_metric(metric)
    check_count(n_resamples, "n_resamples", low=2)
    runs = as_runs(runs)
    keys = pd.DataFrame(run.keys() for run in runs)
    rng = np.random.default_rng(0)
    rows = {}
    levels = [*case_keys(keys), "target"]
    for target, of_target in keys.groupby(levels, sort=False):
        models = [runs[number] for number in of_target.index]
        scorers = [
            [_scorer(run, predict(run, method), chosen, n_bins, binning) for run in models]
            for method in (first, second)
        ]
        everything = [np.ones((len(run.test), 1)) for run in models]
        first_scores, second_scores = (
            np.concatenate([scorer(counts) for scorer, counts in zip(of_method, everything, strict=True)])
            for of_method in scorers
        )
        if not np.isfinite([first_scores, second_scores]).all():
            raise ValueError(
                f"The metric {chosen.name!r} has no finite value on the run ({models[0].name}), whose test rows hold "
                f"{len(np.unique(models[0].test_labels))} of its {len(models[0].classes)} classes."
            )
        rows[target] = {
            "first": first_scores.mean(),
            "second": second_scores.mean(),
            "models": len(models),
            "variance": _standard_error(models, *scorers, n_resamples=n_resamples, rng=rng) ** 2,
            "variance_of_models": np.var(first_scores - second_scores) / max(len(models) - 1, 1),
        }

    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis(levels)
    table["difference"] = table["first"] - table["second"]
    half_widths = [_half_width(table.loc[[target]]) for target in table.index]
    table["low"], table["high"] = table["difference"] - half_widths, table["difference"] + half_widths
    difference = float(table["difference"].mean())
    half_width = _half_width(table)
    if greater_is_better is None:
        greater_is_better = chosen.greater_is_better(len(runs[0].classes))
    return Comparison(
        first=name_of(first),
        second=name_of(second),
        metric=chosen.name,
        difference=difference,
        resampled=Estimate(difference, difference - half_width, difference + half_width, len(runs)),
        over_domains=mean_interval(table["difference"]),
        by_target=TextTable(table[["first", "second", "difference", "low", "high", "models"]]),
        wins=int((table["difference"] > 0 if greater_is_better else table["difference"] < 0).sum()),
    )


def _half_width(targets: pd.DataFrame) -> float:
    """That of the 95% interval of a mean over independent targets.

    The part of the variance that comes from a few models is itself uncertain. Student's t allows for that, with the
    degrees of freedom of Welch and Satterthwaite.
    """
    variance = targets["variance"].sum(skipna=False)
    uncertain = (targets["variance_of_models"] ** 2 / (targets["models"] - 1).clip(lower=1)).sum()
    degrees = max(variance**2 / uncertain, targets["models"].min() - 1, 1) if uncertain > 0 else np.inf
    return float(stats.t.ppf(0.975, degrees) * np.sqrt(variance) / len(targets))


def _mean_confidence(labels: np.ndarray, proba: np.ndarray) -> float:
    return float(proba.max(axis=1).mean())


def _scorer(run: Run, proba: np.ndarray, metric: Metric, n_bins: int, binning: str) -> Scorer:
    is_undefined = metric.name == "positive_class_ece" and proba.shape[1] != 2
    if metric.is_builtin and metric.name in SUMMED and not is_undefined:
        terms = _terms(run, proba, metric.name, n_bins, binning)
        return lambda counts: abs(terms @ counts).sum(axis=0)
    return partial(_score_each_resample, metric.function, run.test_labels, proba)


def _score_each_resample(function: Function, labels: np.ndarray, proba: np.ndarray, counts: np.ndarray) -> np.ndarray:
    resamples = (np.repeat(np.arange(len(labels)), times) for times in counts.T.astype(int))
    return np.array([function(labels[rows], proba[rows]) for rows in resamples])


def _terms(run: Run, proba: np.ndarray, metric: str, n_bins: int, binning: str) -> sparse.csr_array:
    """What each example (a column) adds to each of some sums (the rows), whose sizes add up to the score.

    An ECE has a sum for each bin, of probabilities minus outcomes. A plain mean has one sum. In this form, scoring
    hundreds of resamples is one matrix product.
    """
    predictions = LabelledProbabilities(run.test_labels, proba)
    n_rows = len(proba)
    top = predictions.top_label()
    if metric == "ece":
        return top.residuals_by_bin(n_bins, binning) / n_rows
    if metric == "positive_class_ece":
        return predictions.each_class()[1].residuals_by_bin(n_bins, binning) / n_rows
    if metric == "classwise_ece":
        return sparse.vstack([each.residuals_by_bin(n_bins, binning) for each in predictions.each_class()]) / proba.size
    values = {
        "nll": predictions.log_losses(),
        "brier": predictions.squared_errors(),
        "accuracy": top.outcome,
        "confidence": top.probability,
    }
    return sparse.csr_array(values[metric][None] / n_rows)


def _standard_error(
    models: list[Run],
    first: list[Scorer],
    second: list[Scorer],
    *,
    n_resamples: int,
    rng: np.random.Generator,
) -> float:
    """That of one target's mean difference. Models with the same test labels are taken to share their examples."""
    test_sets = [run.test_labels.tobytes() for run in models]
    sizes = {test_set: len(run.test_labels) for test_set, run in zip(test_sets, models, strict=True)}
    if min(sizes.values()) < 2:
        return np.nan
    # Resampling m models understates their variance by the factor (m - 1) / m, which matters for so few.
    widening = np.sqrt(len(models) / max(len(models) - 1, 1))

    def mean_difference(drawn_models: np.ndarray, *drawn_rows: np.ndarray, axis: int) -> np.ndarray:
        counts = {test_set: _counts(np.atleast_2d(rows)) for test_set, rows in zip(sizes, drawn_rows, strict=True)}
        differences = np.column_stack(
            [a(counts[rows]) - b(counts[rows]) for a, b, rows in zip(first, second, test_sets, strict=True)]
        )
        of_all = differences.mean(axis=1)
        of_drawn = np.take_along_axis(differences, np.atleast_2d(drawn_models).astype(int), axis=1).mean(axis=1)
        return (of_all + widening * (of_drawn - of_all)).reshape(drawn_models.shape[:-1])

    model_numbers = np.arange(len(models)) if len(models) > 1 else np.zeros(2, int)  # SciPy asks for two or more.
    samples = [model_numbers, *(np.arange(size) for size in sizes.values())]
    batch = max(1, MAX_DRAWN_ROWS // sum(sizes.values()))
    # A resample may have no score, as one class alone has no AUROC. SciPy's own interval, unused here, then warns.
    with warnings.catch_warnings(action="ignore", category=stats.DegenerateDataWarning):
        result = stats.bootstrap(
            samples, mean_difference, n_resamples=n_resamples, batch=batch, method="basic", rng=rng
        )
    return float(np.nanstd(result.bootstrap_distribution, ddof=1))


def _counts(drawn_rows: np.ndarray) -> np.ndarray:
    """From the rows that each resample drew, how often each row is in each resample."""
    n_resamples, n_rows = drawn_rows.shape
    places = drawn_rows.astype(int) * n_resamples + np.arange(n_resamples)[:, None]
    return np.bincount(places.ravel(), minlength=drawn_rows.size).reshape(n_rows, n_resamples).astype(float)
