"""Whether a domain's probabilities are off, and in what way.

An ECE alone misses much: an error in rare events is small in points, and errors cancel within a bin. So the rows are
checked in several ways. They are *off* if any check clearly fails, and *fine* only if the ECE and the count of events
clearly pass and no other check looks wrong.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import norm

from ocdlib import metrics
from ocdlib.metrics.calibration import design_effect, error_interval
from ocdlib.metrics.forecasts import Forecasts, as_forecasts
from ocdlib.reading.predictions import Predictions
from ocdlib.stats import Estimate, proportion_interval

RARE = 0.08  # Below this rate, the tolerance shrinks in step with it: two points become a factor of 1.25.
FINER = 4  # How many times as many bins a second look takes.
MAX_CLASSES = 20  # The commonest classes get an ECE of their own. All get a count.
TAILS = ((0, 0.01), (0, 0.1), (0.9, 1), (0.99, 1))  # Risks in which a large factor is few points.


class Judgement(NamedTuple):
    """The verdict on some rows. `ocdlib.audit.Audit` describes the fields."""

    verdict: str
    reason: str
    ece: Estimate
    claimed: float
    observed: float
    severity: float = 0.0


class Fault(NamedTuple):
    """A check whose error is above the tolerance, and differs significantly from 0."""

    is_clear: bool  # Whether its whole interval is above the tolerance.
    error: float  # On the scale of the tolerance.
    reason: str


def judge(rows: Predictions, n_bins: int, tolerance: float, n_domains: int = 1) -> Judgement:
    """The verdict on some rows. An "off" is Bonferroni-corrected for the ``n_domains`` that are judged."""
    checks = Checks(rows, n_bins, tolerance, alpha=0.05 / n_domains)
    forecasts = checks.forecasts
    ece = error_interval(forecasts.bins(n_bins, "width"), checks.design_effect)
    claimed = float(forecasts.probability.mean())
    observed = float(forecasts.outcome.mean())
    if faults := list(checks.faults()):
        clear_faults = [fault for fault in faults if fault.is_clear]
        faults = clear_faults or faults
        reason = checks.summary(ece.mean) or faults[0].reason
        # Not the largest of all faults: a thin tail of the risks must not outrank a domain that is as wrong throughout.
        error = max(faults[0].error, ece.mean / max(float(rarity(claimed)), 1e-12))
        severity = error / tolerance if tolerance else np.inf
        return Judgement("off" if clear_faults else "unclear", reason, ece, claimed, observed, severity)
    n_effective = len(rows) / checks.design_effect
    interval = proportion_interval(observed * n_effective, n_effective)
    is_fine = max(ece.high, *scaled_error(claimed, interval)) <= tolerance
    return Judgement("fine" if is_fine else "unclear", f"{checks.tally()}.", ece, claimed, observed)


def judge_domains(predictions: Predictions, n_bins: int, tolerance: float) -> pd.DataFrame:
    """A row for each domain: its verdict, and its scores."""
    table = []
    for rows in each_domain(predictions):
        row = judge(rows, n_bins, tolerance, len(predictions.domain_names))._asdict()
        row |= {"floor": metrics.ece_floor(rows.judged(rows.proba), n_bins), "n": len(rows)}
        scores = metrics.scores(rows.labels, rows.proba, n_bins)
        if rows.is_risk:
            row |= {"accuracy": scores["accuracy"], "confidence": scores["confidence"], "top_label_ece": scores["ece"]}
        row |= {"nll": scores["nll"], "brier": scores["brier"], "auroc": metrics.auroc(rows.labels, rows.proba)}
        table.append(row)
    judged = pd.DataFrame(table)
    if predictions.is_risk:
        risks = metrics.risk_table(
            predictions.labels, predictions.proba, predictions.domains, groups=predictions.groups
        )
        judged = judged.join(risks.drop(columns="n"))
    return judged.set_axis(pd.Index(predictions.domain_names, name="domain"))


def each_domain(rows: Predictions) -> Iterator[Predictions]:
    """The rows of each domain, in the order of their names."""
    if len(rows.domain_names) == 1:
        yield rows
        return
    for positions in np.split(np.argsort(rows.domains, kind="stable"), np.bincount(rows.domains).cumsum()[:-1]):
        yield rows[positions]


def judged_forecasts(rows: Predictions) -> Forecasts:
    """Those of the positive class if there are two, and else those of the top label."""
    return as_forecasts(rows.labels, rows.judged(rows.proba))


def rarity(rate: ArrayLike) -> np.ndarray:
    """The factor by which the tolerance shrinks for an outcome of this rate: 1 unless it, or its absence, is rare."""
    return np.minimum(1, np.minimum(rate, np.subtract(1, rate)) / RARE)


def scaled_error(claimed: ArrayLike, true: ArrayLike) -> np.ndarray:
    """The least tolerance that allows a ``true`` rate beside a ``claimed`` one: absolute, or relative if they are rare.

    Examples
    --------
    >>> scaled_error([0.5, 0.01, 0.01, 0.99], [0.52, 0.0125, 0.008, 0.9875]).round(4)
    array([0.02, 0.02, 0.02, 0.02])
    """
    rarer = np.minimum(np.minimum(claimed, true), 1 - np.maximum(claimed, true))
    return abs(np.subtract(claimed, true)) * RARE / rarer.clip(1e-12, RARE)


def rows_design_effect(rows: Predictions) -> float:
    """The factor by which the groups inflate the variance of a calibration error."""
    if rows.groups is None:
        return 1.0
    forecasts = judged_forecasts(rows)
    effect = design_effect(forecasts.outcome - forecasts.probability, rows.groups)
    if rows.is_binary:
        return effect
    residuals = (rows.labels[:, None] == np.arange(len(rows.classes))) - rows.proba
    return max(effect, design_effect(residuals, rows.groups))


class Checks:
    """The checks of one domain's rows. Each has a chance of ``alpha / 2`` at most to fail clearly by bad luck."""

    def __init__(self, rows: Predictions, n_bins: int, tolerance: float, alpha: float) -> None:
        self.rows = rows
        self.n_bins = n_bins
        self.tolerance = tolerance
        self.alpha = alpha
        self.forecasts = judged_forecasts(rows)
        self.design_effect = rows_design_effect(rows)
        self.expected = self.forecasts.probability.sum()
        self.observed = self.forecasts.outcome.sum()
        self.total_miscount = self._miscount(len(rows), self.expected, self.observed)

    def faults(self) -> Iterator[Fault]:
        """From the simplest to explain."""
        if self.total_miscount:
            _, is_clear, error = self.total_miscount
            yield Fault(is_clear, error, self._in_the_large())
        by_width = self.forecasts.bin_numbers(self.n_bins, "width")
        by_mass = self.forecasts.bin_numbers(FINER * self.n_bins, "mass")
        binnings = [by_width, by_mass // FINER, by_mass]
        for bins in binnings:
            yield from self._binned(self.forecasts, bins, len(binnings), float(rarity(self.expected / len(self.rows))))
        if self.rows.is_risk:
            yield from self._tails()
        elif not self.rows.is_binary:
            yield from self._classes(by_width)

    def summary(self, ece: float) -> str:
        """The level of the probabilities, or the spread of the risks, or both, if they explain most of the ECE."""
        n_rows = len(self.rows)
        level_error = abs(self.observed - self.expected) / n_rows
        sentences = [self._in_the_large()] if self.total_miscount and level_error > ece / 4 else []
        if self.rows.is_risk:
            risk = self.forecasts.probability
            is_high = risk > 0.5
            excess = self.forecasts.outcome - risk
            spread_error = (excess[~is_high].sum() - excess[is_high].sum()) / n_rows
            if abs(spread_error) > max(1.5 * level_error, ece / 2, self.tolerance):
                sentences.append(
                    f"Risks are too {'extreme' if spread_error > 0 else 'moderate'}: those up to 50% have "
                    f"{self.tally(~is_high)}; the higher ones have {self.tally(is_high)}."
                )
        return " ".join(sentences)

    def tally(self, part: np.ndarray | slice = slice(None)) -> str:
        """What was predicted and what happened in some rows, in words."""
        probability = self.forecasts.probability[part]
        outcome = self.forecasts.outcome[part]
        if not self.rows.is_risk:
            return _confidence_and_accuracy(probability.mean(), outcome.mean())
        if probability.mean() > 1 - RARE:
            return _counts((1 - outcome).sum(), (1 - probability).sum(), "non-event")
        return _counts(outcome.sum(), probability.sum(), "event")

    def _in_the_large(self) -> str:
        """Calibration in the large, in words."""
        if self.rows.is_risk:
            fault = "Risks are too low" if self.observed > self.expected else "Risks are too high"
        else:
            fault = "Under-confident" if self.observed > self.expected else "Over-confident"
        return f"{fault}: {self.tally()}."

    def _miscount(
        self, n_rows: int, expected: ArrayLike, observed: ArrayLike, n_parts: int = 0
    ) -> tuple[int, bool, float] | None:
        """Of some counts among ``n_rows``, the worst that is a fault: its position, whether it is clear, and its error.

        One of ``n_parts`` counts must also be off by enough events to matter to the whole.
        """
        claimed, rate = np.atleast_1d(np.divide(expected, n_rows), np.divide(observed, n_rows))
        n_rarer = min(self.expected, len(self.rows) - self.expected)
        slack = (1 + self.tolerance * n_rarer) / n_rows if n_parts else 0

        def least_error(low: np.ndarray, high: np.ndarray) -> np.ndarray:
            return scaled_error(claimed, claimed.clip(low - slack, high + slack))

        is_beyond = least_error(rate, rate) > self.tolerance
        if not is_beyond.any():
            return None
        n_effective = n_rows / self.design_effect
        low, high = proportion_interval(rate * n_effective, n_effective, self.alpha / max(n_parts, 1))
        is_fault = is_beyond & ((claimed < low) | (claimed > high))
        if not is_fault.any():
            return None
        lower_bounds = np.where(is_fault, least_error(low, high), -1)
        worst = int(lower_bounds.argmax())
        half_event = 0.5 / n_rows  # A continuity correction, without which no event at all is an endless factor.
        error = least_error(rate - half_event, rate + half_event)[worst]
        return worst, bool(lower_bounds[worst] > self.tolerance), float(error)

    def _binned(
        self, forecasts: Forecasts, bins: np.ndarray, n_checks: int, scale: float = 1, of_class: str | None = None
    ) -> Iterator[Fault]:
        """The ECE in some bins, explained by the bin that is furthest off. ``scale`` shrinks the tolerance."""
        totals = forecasts.totals(bins)
        gaps = abs(totals.observed - totals.expected)
        if gaps.sum() / len(bins) <= scale * self.tolerance:
            return
        ece = error_interval(totals, self.design_effect, norm.isf(self.alpha / 2 / n_checks))
        if ece.low <= 0:
            return
        worst = bins == np.unique(bins)[np.argmax(gaps / np.sqrt(totals.count))]
        span = _span(forecasts.probability[worst])
        tally = self.tally(worst)
        if of_class is not None:
            tally = _counts(forecasts.outcome[worst].sum(), forecasts.probability[worst].sum(), "case")
            where = f'where the class "{of_class}" gets {span}'
        elif self.rows.is_risk:
            where = f"at a risk of {span}"
        elif len(predicted := np.unique(self.rows.proba[worst].argmax(axis=1))) == 1 and not self.rows.is_binary:
            where = f'where it predicts "{self.rows.classes[predicted[0]]}" with a confidence of {span}'
        else:
            where = f"at a confidence of {span}"
        reason = f"The probabilities are furthest off {where}: {tally}."
        yield Fault(ece.low > scale * self.tolerance, ece.mean / max(scale, 1e-12), reason)

    def _tails(self) -> Iterator[Fault]:
        """The count of events among the lowest risks, and among the highest."""
        risk = self.forecasts.probability
        for lowest, highest in TAILS:
            part = (risk >= lowest) & (risk <= highest)
            expected = risk[part].sum()
            observed = self.forecasts.outcome[part].sum()
            if part.any() and (miscount := self._miscount(part.sum(), expected, observed, len(TAILS))):
                _, is_clear, error = miscount
                way = "low" if observed > expected else "high"
                yield Fault(is_clear, error, f"Risks of {_span(risk[part])} are too {way}: {self.tally(part)}.")

    def _classes(self, by_width: np.ndarray) -> Iterator[Fault]:
        """Each class's count, the ECE within each predicted class, and the class-wise ECE of the commonest."""
        rows = self.rows
        expected = rows.proba.sum(axis=0)
        observed = np.bincount(rows.labels, minlength=len(rows.classes))
        if miscount := self._miscount(len(rows), expected, observed, len(rows.classes)):
            k, is_clear, error = miscount
            amount = "little" if observed[k] > expected[k] else "much"
            tally = _counts(observed[k], expected[k], "case")
            yield Fault(is_clear, error, f'The class "{rows.classes[k]}" gets too {amount} probability: {tally}.')
        commonest = np.argsort(-expected - observed)[:MAX_CLASSES]
        n_checks = 1 + len(commonest)
        yield from self._binned(self.forecasts, rows.proba.argmax(axis=1) * self.n_bins + by_width, n_checks)
        for k in commonest:
            one_vs_rest = as_forecasts(rows.labels == k, rows.proba[:, k])
            bins = one_vs_rest.bin_numbers(self.n_bins, "width")
            yield from self._binned(one_vs_rest, bins, n_checks, of_class=rows.classes[k])


def _counts(observed: float, expected: float, noun: str) -> str:
    places = ".2g" if expected < 9.5 else ",.0f"
    text = f"{observed:,.0f} {noun if observed == 1 else noun + 's'} where {expected:{places}} were expected"
    if observed >= 1.5 * expected >= 1.5:
        text += f", {observed / expected:,.1f} times as many"
    return text


def _confidence_and_accuracy(confidence: float, accuracy: float) -> str:
    places = 2 if confidence > 0.998 else 1 if confidence > 0.95 or abs(confidence - accuracy) < 0.03 else 0
    return f"{confidence:.{places}%} sure, right in {accuracy:.{places}%}"


def _span(probabilities: np.ndarray) -> str:
    return " to ".join(dict.fromkeys(f"{100 * end:.3g}%" for end in (probabilities.min(), probabilities.max())))
