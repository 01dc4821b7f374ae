"""Whether one domain's probabilities are off, and in what way.

An ECE alone misses much: an error in rare events is small in points, and errors cancel within a bin. So the rows are
checked in several ways. They are *off* if any check clearly fails, and *fine* only if the ECE and the count of events
clearly pass and no other check looks wrong.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.stats import norm

from ocdlib.metrics.calibration import design_effect, error_interval
from ocdlib.metrics.forecasts import Forecasts, by_shape
from ocdlib.reading.predictions import Predictions
from ocdlib.stats import Estimate, proportion_interval

RARE = 0.08  # Below this share, the tolerance shrinks in step with it: two points become a factor of 1.25.
FINER = 4  # How many times as many bins a second look takes.
MAX_CLASSES = 20  # The commonest classes get an ECE of their own. All get a count.
TAILS = ((0, 0.01), (0, 0.1), (0.9, 1), (0.99, 1))  # Risks in which a large factor is few points.


class Judgement(NamedTuple):
    verdict: str  # off, fine or unclear
    reason: str
    ece: Estimate
    claimed: float
    observed: float


class Fault(NamedTuple):
    """A check whose error is above the tolerance, and more than chance."""

    is_clear: bool  # Whether its whole interval is above the tolerance.
    reason: str


def judge(rows: Predictions, n_bins: int, tolerance: float, n_domains: int = 1) -> Judgement:
    """The more ``n_domains`` are judged, the surer an "off" must be, lest one of them gets it by chance."""
    forecasts = by_shape(rows.labels, rows.judged(rows.proba))
    checks = Checks(rows, forecasts, n_bins, tolerance, 0.05 / n_domains)
    ece = error_interval(forecasts.bins(n_bins, "width"), checks.effect)
    claimed, observed = float(forecasts.probability.mean()), float(forecasts.outcome.mean())
    faults = sorted(checks.faults(), key=lambda fault: not fault.is_clear)
    if faults:
        is_off = faults[0].is_clear
        reason = checks.plainest_reason(ece.mean) or faults[0].reason
        return Judgement("off" if is_off else "unclear", reason, ece, claimed, observed)
    low, high = proportion_interval(observed * len(rows) / checks.effect, len(rows) / checks.effect)
    least, most = allowed_shares(claimed, tolerance)
    is_fine = ece.high <= tolerance and least <= low and high <= most
    return Judgement("fine" if is_fine else "unclear", _sentence(checks.totals(forecasts)), ece, claimed, observed)


def allowed_shares(claimed: np.ndarray | float, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and the highest true share that are within the tolerance of a ``claimed`` one.

    Examples
    --------
    >>> np.round(allowed_shares(np.array([0.5, 0.01, 0.99]), 0.02), 4).T
    array([[0.48  , 0.52  ],
           [0.008 , 0.0125],
           [0.9875, 0.992 ]])
    """
    factor = 1 + tolerance / RARE
    least = np.max([claimed - tolerance, claimed / factor, 1 - (1 - claimed) * factor], axis=0)
    return least, np.min([claimed + tolerance, claimed * factor, 1 - (1 - claimed) / factor], axis=0)


class Checks:
    """The checks of one domain's rows. Each has a chance of ``alpha / 2`` at most to fail clearly by bad luck."""

    def __init__(self, rows: Predictions, forecasts: Forecasts, n_bins: int, tolerance: float, alpha: float) -> None:
        self.rows, self.forecasts, self.n_bins, self.tolerance, self.alpha = rows, forecasts, n_bins, tolerance, alpha
        self.effect = design_effect(forecasts.outcome - forecasts.probability, rows.groups)
        self.n_rare = min(forecasts.probability.sum(), (1 - forecasts.probability).sum())
        if rows.groups is not None and not rows.is_binary:
            errors = (rows.labels[:, None] == np.arange(len(rows.classes))) - rows.proba
            self.effect = max(self.effect, design_effect(errors, rows.groups))

    def faults(self) -> Iterator[Fault]:
        """From the simplest to explain."""
        forecasts, n_bins = self.forecasts, self.n_bins
        for _, is_clear in self._miscounts(len(self.rows), forecasts.probability.sum(), forecasts.outcome.sum()):
            yield Fault(is_clear, self._level(forecasts))
        tolerance = self.tolerance * min(1, self.n_rare / len(self.rows) / RARE)
        by_width = forecasts.bin_numbers(n_bins, "width")
        binnings = [by_width, *(forecasts.bin_numbers(count, "mass") for count in (n_bins, FINER * n_bins))]
        for bins in binnings:
            yield from self._gaps(forecasts, bins, tolerance, len(binnings))
        if self.rows.is_risk:
            yield from self._tails()
        elif not self.rows.is_binary:
            yield from self._classes(by_width)

    def plainest_reason(self, ece: float) -> str:
        """The count of events, or the mean confidence, or both, if they account for most of the error."""
        forecasts = self.forecasts
        level = abs(np.mean(forecasts.outcome - forecasts.probability))
        totals = len(self.rows), forecasts.probability.sum(), forecasts.outcome.sum()
        reasons = [self._level(forecasts) for _ in self._miscounts(*totals) if level > ece / 4]
        if self.rows.is_risk:
            sure, right = (
                self.rows.proba.max(axis=1).mean(),
                np.mean(self.rows.proba.argmax(axis=1) == self.rows.labels),
            )
            if abs(sure - right) > max(1.5 * level, ece / 2, self.tolerance):
                reasons.append(_sentence(f"{_over_or_under(sure, right)}: {_sureness(sure, right)}"))
        return " ".join(reasons)

    def totals(self, forecasts: Forecasts, part: np.ndarray | slice = slice(None)) -> str:
        said, happened = forecasts.probability[part], forecasts.outcome[part]
        if not self.rows.is_risk:
            return _sureness(said.mean(), happened.mean())
        if said.mean() > 1 - RARE:
            return _counts((1 - happened).sum(), (1 - said).sum(), "non-event")
        return _counts(happened.sum(), said.sum(), "event")

    def _level(self, forecasts: Forecasts) -> str:
        said, happened = forecasts.probability.mean(), forecasts.outcome.mean()
        risks = f"risks are too {'low' if happened > said else 'high'}"
        return _sentence(f"{risks if self.rows.is_risk else _over_or_under(said, happened)}: {self.totals(forecasts)}")

    def _miscounts(
        self, n: int, expected: np.ndarray, observed: np.ndarray, n_parts: int = 0
    ) -> list[tuple[int, bool]]:
        """Which counts among ``n`` rows are faults, the worst first, and whether clearly.

        One of ``n_parts`` counts must also be off by enough events to matter to the whole.
        """
        expected, observed = np.atleast_1d(expected, observed)
        least, most = allowed_shares(expected / n, self.tolerance)
        slack = (1 + self.tolerance * self.n_rare) / n if n_parts else 0
        low, high = proportion_interval(observed / self.effect, n / self.effect, self.alpha / max(n_parts, 1))
        is_beyond = (observed / n < least - slack) | (observed / n > most + slack)
        is_fault = is_beyond & ((low > expected / n) | (high < expected / n))
        excess = np.maximum(low - most, least - high) - slack
        return [(position, excess[position] > 0) for position in np.argsort(-excess) if is_fault[position]]

    def _gaps(
        self, forecasts: Forecasts, bins: np.ndarray, tolerance: float, n_checks: int, of_class: str | None = None
    ) -> Iterator[Fault]:
        """The ECE in some bins, explained by the bin that is furthest off."""
        totals = forecasts.totals(bins)
        error = error_interval(totals, self.effect, norm.isf(self.alpha / 2 / n_checks))
        if error.mean <= tolerance or error.low <= 0:
            return
        worst = bins == np.unique(bins)[np.argmax(abs(totals.observed - totals.expected) / np.sqrt(totals.count))]
        span, tally = _span(forecasts.probability[worst]), self.totals(forecasts, worst)
        if of_class is not None:
            tally = _counts(forecasts.outcome[worst].sum(), forecasts.probability[worst].sum(), "case")
            where = f'where the class "{of_class}" gets {span}'
        elif self.rows.is_risk:
            where = f"at a risk of {span}"
        elif len(predicted := np.unique(self.rows.proba[worst].argmax(axis=1))) == 1 and not self.rows.is_binary:
            where = f'where it predicts "{self.rows.classes[predicted[0]]}" with a confidence of {span}'
        else:
            where = f"at a confidence of {span}"
        yield Fault(error.low > tolerance, f"The probabilities are furthest off {where}: {tally}.")

    def _tails(self) -> Iterator[Fault]:
        risk, happened = self.forecasts.probability, self.forecasts.outcome
        for lowest, highest in TAILS:
            if (part := (risk >= lowest) & (risk <= highest)).any():
                for _, is_clear in self._miscounts(part.sum(), risk[part].sum(), happened[part].sum(), len(TAILS)):
                    way = "low" if happened[part].sum() > risk[part].sum() else "high"
                    tally = self.totals(self.forecasts, part)
                    yield Fault(is_clear, f"Risks of {_span(risk[part])} are too {way}: {tally}.")

    def _classes(self, by_width: np.ndarray) -> Iterator[Fault]:
        rows, n_classes = self.rows, len(self.rows.classes)
        expected, observed = rows.proba.sum(axis=0), np.bincount(rows.labels, minlength=n_classes)
        for k, is_clear in self._miscounts(len(rows), expected, observed, n_classes)[:1]:
            amount, tally = "little" if observed[k] > expected[k] else "much", _counts(observed[k], expected[k], "case")
            yield Fault(is_clear, f'The class "{rows.classes[k]}" gets too {amount} probability: {tally}.')
        commonest = np.argsort(-expected - observed)[:MAX_CLASSES]
        by_prediction = rows.proba.argmax(axis=1) * self.n_bins + by_width
        yield from self._gaps(self.forecasts, by_prediction, self.tolerance, 1 + len(commonest))
        for k in commonest:
            own = by_shape(rows.labels == k, rows.proba[:, k])
            bins = own.bin_numbers(self.n_bins, "width")
            yield from self._gaps(own, bins, self.tolerance, 1 + len(commonest), rows.classes[k])


def _counts(observed: float, expected: float, noun: str) -> str:
    places = ".2g" if expected < 9.5 else ",.0f"
    text = f"{observed:,.0f} {noun}{'s' * int(observed != 1)} where {expected:{places}} were expected"
    return text + (f", {observed / expected:,.1f} times as many" if observed >= 1.5 * expected >= 1.5 else "")


def _over_or_under(sure: float, right: float) -> str:
    return "over-confident" if sure > right else "under-confident"


def _sureness(sure: float, right: float) -> str:
    places = 2 if sure > 0.998 else 1 if sure > 0.95 or abs(sure - right) < 0.03 else 0
    return f"{sure:.{places}%} sure, right in {right:.{places}%}"


def _span(probabilities: np.ndarray) -> str:
    return " to ".join(dict.fromkeys(f"{100 * end:.3g}%" for end in (probabilities.min(), probabilities.max())))


def _sentence(words: str) -> str:
    return f"{words[0].upper()}{words[1:]}."
