"""Model selection for an audit: which calibrators are tried, their cross-validation, and the choice among them."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from ocdlib.audit.verdicts import each_domain, judge, judged_forecasts, rarity, rows_design_effect
from ocdlib.core.outputs import Outputs
from ocdlib.evaluation import fitting
from ocdlib.methods import METHODS, NOTHING, UNLABELLED, Method, as_methods
from ocdlib.metrics.calibration import design_effect, expected_gaps
from ocdlib.metrics.forecasts import LabelledProbabilities
from ocdlib.reading.predictions import Predictions
from ocdlib.records.run import Run
from ocdlib.stats import Z_95, Estimate, random_effects

MAX_ROWS = 20_000
MAX_BINARY_ROWS = 40_000
MAX_SCORES = 2_000_000
MAX_OVERSAMPLING = 20  # Of a domain whose outcome is rare.
N_FOLDS = 5
MANY_DOMAINS = 100  # Above it, there are two folds, since some methods are fitted to every domain in each.
MAX_LEFT_OUT = 10  # More domains are left out in this many batches.
MAX_DOMAINS_TO_BALANCE = 20  # The search for a map that serves its worst domain slows with each further one.

SMALLEST_GAIN = 0.002  # Of the Brier score: about what closing a gap of two points brings.
STRONG_EVIDENCE = 3  # Nats: a likelihood ratio of 20.
MAX_HARMED = 0.1  # The share of the domains that a calibrator for new ones may make worse.
MIN_LIKELIHOOD = 1e-6  # Of one row, so that a probability of 0 is no endless evidence.

# What a table holds: scores of three or more classes, scores of two, or a prediction's confidence alone.
TASKS = MANY_CLASSES, TWO_CLASSES, CONFIDENCE = ("many classes", "two classes", "confidence")
BINARY = (TWO_CLASSES, CONFIDENCE)

# The ids that are tried by default, from the least flexible on, with the tasks that each suits.
CANDIDATES = {
    "none": TASKS,
    "intercept": BINARY,
    "ts": (MANY_CLASSES, TWO_CLASSES),  # It pulls towards one half, which means nothing for a confidence.
    "logistic": BINARY,
    "vector": (MANY_CLASSES,),
    "own_intercept": BINARY,
    "own_temperature": (MANY_CLASSES,),
    "own_logistic": BINARY,
    "own_offsets": (MANY_CLASSES,),
    "naive": BINARY,
    "robust": BINARY,
    "bbq": BINARY,
}
MIN_ROWS_PER_CLASS = {"vector": 20, "own_offsets": 20}

Split = tuple[np.ndarray, np.ndarray]  # Masks of the rows to fit on, and of those to predict.


@dataclass(frozen=True)
class Trial:
    """The cross-validated scores of an audit's calibrators, and its choice among them. Every score is a fraction.

    Attributes
    ----------
    choice : str
        The id of the method to use, which may be ``"none"``.
    summary : DataFrame of shape (n_methods, 8)
        A row for each method, by its id. ``ece``, ``floor``, ``accuracy``, ``nll`` and ``brier`` are means in which
        each domain counts by its rows. ``gain`` is the fall in the Brier score from no calibration, as an
        `ocdlib.stats.Estimate`. ``helps`` counts the domains in which it falls. ``changes`` is the share of the
        predicted classes that change.
    by_domain : DataFrame of shape (n_methods * n_domains, 7)
        By method and domain: the number of rows ``n``, and the same scores, without ``gain`` and ``helps``.
    notes : list of str
        Why a method was ruled out, such as a fit that did not converge.
    unsupported : tuple of str
        The domains whose held-out rows do not support the choice. Of the known domains, the calibrator leaves these
        as they are.
    """

    choice: str
    summary: pd.DataFrame
    by_domain: pd.DataFrame
    notes: list[str]
    unsupported: tuple[str, ...] = ()


class HeldOut(NamedTuple):
    """One method's out-of-fold results."""

    rows: Predictions  # With the calibrated probabilities.
    squared_errors: np.ndarray
    log_likelihood: np.ndarray  # Of each domain, over its design effect.
    by_domain: pd.DataFrame
    warning: str

    @property
    def probability(self) -> np.ndarray:
        """The one that the ECE judges: the positive class's, or the confidence."""
        return self.rows.proba[:, 1] if self.rows.is_binary else self.rows.proba.max(axis=1)


def candidates(rows: Predictions, asked: Any = None) -> dict[str, Method]:
    """No calibration, and then the methods that were ``asked`` for, or else those that suit these rows."""
    methods = as_methods(list(_suitable(rows)) if asked is None else asked)
    if methods.get("none", METHODS["none"]) is not METHODS["none"]:
        raise ValueError("The name 'none' stands for no calibration. Give your method another.")
    for name, method in methods.items():
        if method.refits or method.track not in (NOTHING, UNLABELLED):
            does = "refits the model" if method.refits else "is fitted on the rows that score it"
            raise ValueError(f"An audit cannot try {name!r}, which {does}.")
        if missing := sorted((method.needs(fitting=True) | method.needs(fitting=False)) - {"domains"}):
            raise ValueError(f"An audit cannot try {name!r}: it needs {missing[0]!r}, and a table has only scores.")
        if method.track == UNLABELLED and (len(rows.domain_names) == 1 or is_per_domain(method)):
            raise ValueError(f"An audit can score {name!r} only on a domain that it leaves out, and it has none here.")
    return {"none": METHODS["none"]} | methods


def _suitable(rows: Predictions) -> Iterator[str]:
    """Ids, from the simplest on. ATC comes last, for comparison."""
    task = CONFIDENCE if rows.kind == "confidence" else TWO_CLASSES if rows.is_binary else MANY_CLASSES
    n_domains = len(rows.domain_names)
    for name, tasks in CANDIDATES.items():
        max_domains = np.inf if is_per_domain(METHODS[name]) else MAX_DOMAINS_TO_BALANCE
        has_domains = "domains" not in METHODS[name].needs(fitting=True) or 1 < n_domains <= max_domains
        if task in tasks and has_domains and len(rows) >= MIN_ROWS_PER_CLASS.get(name, 0) * len(rows.classes):
            yield name
    if n_domains > 1 and task != CONFIDENCE:
        yield "atc"


def is_per_domain(method: Method) -> bool:
    """Whether it treats each domain on its own, so that a new domain cannot use it."""
    return "domains" in method.needs(fitting=False)


def as_run(rows: Predictions) -> Run:
    """A run to fit on. It has no header, so no fit on it is cached on disk.

    Its test rows are a stand-in: the audit predicts other rows, and settles on those.
    """
    return Run(
        validation=rows.outputs, validation_labels=rows.labels, test=rows.outputs[:1], test_labels=rows.labels[:1]
    )


def sample(rows: Predictions) -> Predictions:
    """All rows if they are within the limits. Otherwise the large domains are cut to one size, at random.

    A domain whose outcome is rare keeps more rows, since it takes more to show its error.
    """
    limit = MAX_BINARY_ROWS if rows.is_binary else min(MAX_ROWS, MAX_SCORES // len(rows.classes))
    if len(rows) <= limit:
        return rows
    forecasts = judged_forecasts(rows)
    sizes = np.bincount(rows.domains)
    rates = [np.bincount(rows.domains, values) / sizes for values in (forecasts.probability, forecasts.outcome)]
    weights = 1 / rarity(rates).max(axis=0).clip(1 / MAX_OVERSAMPLING)
    # The first k domains of this order stay whole, and the others share what is left. The best k gives the most.
    order = np.argsort(sizes / weights)
    left = limit - (sizes[order].cumsum() - sizes[order])
    caps = weights * (left / weights[order][::-1].cumsum()[::-1]).max()
    return rows[_shuffled_ranks(rows.domains) < caps.astype(int).clip(1)[rows.domains]]


def log_likelihoods(rows: Predictions) -> np.ndarray:
    """Of each row's label."""
    return np.log(rows.proba[np.arange(len(rows)), rows.labels].clip(MIN_LIKELIHOOD))


def on_known_domains(
    rows: Predictions, methods: dict[str, Method], n_bins: int, tolerance: float, is_off: np.ndarray
) -> Trial:
    """K-fold cross-validation within the domains. ``is_off`` says which of them are off as they are.

    From the first method on, the next takes over if its Brier score is clearly lower. That score barely feels a domain
    of rare events. So a method also takes over if it is much likelier in a domain that the choice so far leaves off.
    """
    n_domains = len(rows.domain_names)
    folds = _folds(rows, N_FOLDS if n_domains <= MANY_DOMAINS else 2)
    splits = [(folds != fold, folds == fold) for fold in np.unique(folds)]
    methods = {name: method for name, method in methods.items() if method.track != UNLABELLED}
    results = _cross_validate(rows, splits, methods, n_bins)

    @cache
    def leaves_off(name: str, domain: int) -> bool:
        if name == "none":
            return is_off[domain]
        return judge(results[name].rows[rows.domains == domain], n_bins, tolerance, n_domains).verdict == "off"

    def takes_over(name: str, choice: str) -> bool:
        evidence = results[name].log_likelihood - results[choice].log_likelihood
        if _is_harmed(evidence).all():
            return False
        is_harmless = is_per_domain(methods[name]) or not _is_harmed(evidence).any()
        if _is_clearly_better(results[choice], results[name], across_domains=False):
            return is_harmless or not is_per_domain(methods[choice])
        return is_harmless and any(leaves_off(choice, domain) for domain in np.flatnonzero(evidence > STRONG_EVIDENCE))

    choice = _successive_choices(results, takes_over)[-1]
    evidence = results[choice].log_likelihood - results["none"].log_likelihood
    is_unsupported = _is_harmed(evidence)
    # Some domains call for the calibrator on their own. The others get it only if they do so together, and a fit for
    # each, which adds its own noise, takes more evidence than a shared one.
    is_weak = ~is_unsupported & ~is_off & (evidence <= STRONG_EVIDENCE + np.log(n_domains))
    if not is_weak.all() and evidence[is_weak].sum() < (STRONG_EVIDENCE if is_per_domain(methods[choice]) else 0):
        is_unsupported |= is_weak
    return _trial(results, methods, choice, is_unsupported, across_domains=False)


def on_new_domains(rows: Predictions, methods: dict[str, Method], n_bins: int) -> Trial:
    """Leave-one-domain-out cross-validation. A method that settles is scored, but has nothing that could be saved.

    The next method takes over only if its Brier score is clearly lower, and is lower in most domains. The choice is the
    last of these under which hardly any domain is worse off than with no calibration.
    """
    folds = rows.domains % MAX_LEFT_OUT
    splits = [(folds != fold, folds == fold) for fold in np.unique(folds)]
    if rows.groups is not None and pd.Series(folds).groupby(rows.groups).nunique().max() > 1:
        first = _folds(rows, 2) == 0  # A patient of several domains is predicted by a fit on the other half of all.
        splits = [(train & ~half, test & half) for train, test in splits for half in (first, ~first)]
    methods = {name: method for name, method in methods.items() if not is_per_domain(method)}
    results = _cross_validate(rows, splits, methods, n_bins)

    def is_harmed(name: str) -> np.ndarray:
        return _is_harmed(results[name].log_likelihood - results["none"].log_likelihood)

    def takes_over(name: str, choice: str) -> bool:
        return (
            methods[name].track != UNLABELLED
            and (_domain_gains(results[choice], results[name]) > 0).mean() > 0.5
            and _is_clearly_better(results[choice], results[name], across_domains=True)
        )

    choice = [name for name in _successive_choices(results, takes_over) if is_harmed(name).mean() <= MAX_HARMED][-1]
    return _trial(results, methods, choice, is_harmed(choice), across_domains=True)


def _successive_choices(results: dict[str, HeldOut], takes_over: Callable[[str, str], bool]) -> list[str]:
    """No calibration, and then each method that takes over from the one before. One that warned is ruled out."""
    choices = ["none"]
    for name, result in results.items():
        if name != "none" and not result.warning and takes_over(name, choices[-1]):
            choices.append(name)
    return choices


def _is_harmed(evidence: np.ndarray) -> np.ndarray:
    """Whether each domain's log-likelihood ratio outweighs prior odds of n_domains to 1 that it is like the others."""
    return evidence < -np.log(len(evidence))


def _is_clearly_better(before: HeldOut, after: HeldOut, across_domains: bool) -> bool:
    """Whether the Brier score falls significantly, and by enough to matter. For a rare event, less is enough."""
    smallest_gain = SMALLEST_GAIN * rarity(before.probability.mean()) * before.squared_errors.mean()
    if np.mean(before.squared_errors - after.squared_errors) <= smallest_gain:
        return False
    return _brier_gain(before, after, across_domains).low > 0


def _domain_gains(before: HeldOut, after: HeldOut) -> np.ndarray:
    return (before.by_domain["brier"] - after.by_domain["brier"]).to_numpy()


def _brier_gain(before: HeldOut, after: HeldOut, across_domains: bool) -> Estimate:
    """How much lower the Brier score is ``after``. With ``across_domains``, the domains are a random sample too."""
    rows = before.rows
    n_rows = len(rows)
    gains = before.squared_errors - after.squared_errors
    effect = design_effect(gains, rows.groups)
    # One pseudo-observation with a large loss: a few rows with no error among them do not show that there is none.
    pseudo_loss = effect * min(1, 4 * abs(after.probability - before.probability).max())
    variance = (n_rows * effect * gains.var() + pseudo_loss**2) / n_rows**2
    margin = Z_95 * np.sqrt(variance)
    if across_domains and variance > 0:
        by_domain = _domain_gains(before, after)
        shares = np.bincount(rows.domains) / n_rows
        within = effect * np.mean((gains - by_domain[rows.domains]) ** 2) or variance
        between = random_effects(by_domain, within / (n_rows * shares)).variance
        margin = np.hypot(margin, stats.t.ppf(0.975, len(shares) - 1) * np.sqrt(between * shares @ shares))
    mean = float(gains.mean())
    return Estimate(mean, mean - float(margin), mean + float(margin), n_rows)


def _trial(
    results: dict[str, HeldOut],
    methods: dict[str, Method],
    choice: str,
    is_unsupported: np.ndarray,
    across_domains: bool,
) -> Trial:
    summary = {}
    notes = []
    for name, result in results.items():
        means = result.by_domain.drop(columns="n").apply(np.average, weights=result.by_domain["n"])
        gain = _brier_gain(results["none"], result, across_domains)
        summary[name] = {**means, "gain": gain, "helps": int((_domain_gains(results["none"], result) > 0).sum())}
        if result.warning and methods[name].track != UNLABELLED:
            notes.append(f"{methods[name].title or name} was ruled out. {result.warning}")
    return Trial(
        choice=choice,
        summary=pd.DataFrame.from_dict(summary, orient="index").rename_axis("method"),
        by_domain=pd.concat({name: result.by_domain for name, result in results.items()}, names=["method", "domain"]),
        notes=notes,
        unsupported=tuple(results[choice].by_domain.index[is_unsupported]),
    )


def _cross_validate(
    rows: Predictions, splits: list[Split], methods: dict[str, Method], n_bins: int
) -> dict[str, HeldOut]:
    proba = {name: rows.proba.copy() for name in methods}
    first_warnings: dict[str, str] = {}
    for train, test in splits:
        if len(methods) == 1 or not (train.any() and test.any()):
            continue
        run = as_run(rows[train])
        outputs = rows.outputs[test]
        for name in [name for name in methods if name != "none"]:
            with warnings.catch_warnings(record=True, action="always") as caught:
                try:
                    proba[name][test] = _fit_and_predict(methods[name], run, outputs)
                except ValueError as error:
                    raise ValueError(f"The method {name!r} failed. {error}") from error
            if caught:
                first_warnings.setdefault(name, str(caught[0].message))
    design_effects = 1 if rows.groups is None else np.array([rows_design_effect(each) for each in each_domain(rows)])
    results = {}
    for name in methods:
        calibrated = replace(rows, proba=proba[name])
        squared_errors, by_domain = _scores(calibrated, rows, n_bins)
        results[name] = HeldOut(
            rows=calibrated,
            squared_errors=squared_errors,
            log_likelihood=np.bincount(rows.domains, log_likelihoods(calibrated)) / design_effects,
            by_domain=by_domain,
            warning=first_warnings.get(name, ""),
        )
    return results


def _fit_and_predict(method: Method, run: Run, outputs: Outputs) -> np.ndarray:
    fitted = fitting.fit_calibrator(run, method)
    if method.track != UNLABELLED:
        return fitting.probabilities(method, fitted, outputs)
    proba = np.empty(outputs.shape)
    domains = outputs.require("domains")
    for domain in np.unique(domains):
        own = outputs[domains == domain]
        fitting.settle(method, fitted, own)
        proba[domains == domain] = fitting.probabilities(method, fitted, own)
    return proba


def _scores(rows: Predictions, uncalibrated: Predictions, n_bins: int) -> tuple[np.ndarray, pd.DataFrame]:
    """Each row's squared error, and each domain's scores."""
    labelled = LabelledProbabilities(rows.labels, rows.proba)
    by_row = {
        "accuracy": labelled.top_label().outcome,
        "nll": labelled.log_losses(),
        "brier": labelled.squared_errors(),
        "changes": rows.proba.argmax(axis=1) != uncalibrated.proba.argmax(axis=1),
    }
    if rows.kind == "confidence":  # It says nothing about the other classes, so no prediction can change.
        by_row |= {"accuracy": rows.labels, "changes": np.zeros(len(rows))}
    forecasts = judged_forecasts(rows)
    bins, keys = pd.factorize(rows.domains.astype(int) * n_bins + forecasts.bin_numbers(n_bins, "width"))
    totals = forecasts.totals(bins)
    by_bin = {"ece": abs(totals.expected - totals.observed), "floor": expected_gaps(forecasts.probability, bins)}
    sums = {score: np.bincount(keys // n_bins, values) for score, values in by_bin.items()}
    sums |= {score: np.bincount(rows.domains, values) for score, values in by_row.items()}
    sizes = np.bincount(rows.domains)
    means = {score: total / sizes for score, total in sums.items()}
    return by_row["brier"], pd.DataFrame({"n": sizes} | means, rows.domain_names)


def _folds(rows: Predictions, n_folds: int) -> np.ndarray:
    """Each row's fold: stratified by domain, with a group's rows together."""
    units = np.arange(len(rows)) if rows.groups is None else pd.factorize(rows.groups)[0]
    domains = np.zeros(units.max() + 1, int)
    domains[units] = rows.domains
    return ((_shuffled_ranks(domains) + domains) % n_folds)[units]


def _shuffled_ranks(domains: np.ndarray) -> np.ndarray:
    """Each row's place in a seeded shuffle of its domain."""
    order = np.random.default_rng(0).permutation(len(domains))
    ranks = np.empty_like(order)
    ranks[order] = pd.Series(domains[order]).groupby(domains[order]).cumcount()
    return ranks
