"""A calibrator that pools the model's opinion with second opinions, by weights that were fitted across benchmarks."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any, Self

import numpy as np

from ocdlib.calibrators._numerics import opinions
from ocdlib.calibrators._numerics.guards import GuardedFit
from ocdlib.calibrators._numerics.offsets import is_imbalanced
from ocdlib.calibrators._numerics.pool import (
    FEWEST_REFERENCES,
    MOST_REFERENCES,
    OPINIONS,
    SIGNALS,
    SOURCE_SIGNALS,
    Opinions,
    Pool,
    pooled,
    shares_of_opinions,
)
from ocdlib.calibrators._numerics.settling import subsample_rows
from ocdlib.calibrators._numerics.signals import WEIGHTS, Signals, Weights, mean_disagreement, softening_factor
from ocdlib.calibrators.auto import BATCH, AutoCalibrator, in_batches, shuffled
from ocdlib.calibrators.shift_aware import STYLE_VIEWS, temperature_for_confidence
from ocdlib.core.checks import check_choice, check_number
from ocdlib.core.logits import MASKED, softmax
from ocdlib.core.outputs import Outputs

POOLED_ROWS = 4000  # The most that the pool is fitted on, or estimates the accuracy on.
POOLED_LOGITS = 1_000_000


class PooledCalibrator(Signals, Pool, AutoCalibrator):
    """`AutoCalibrator`'s three steps, with second opinions from the model's features. It never refits the model.

    **It is not the default, since it failed its blind test.** On the benchmarks that it was designed on, it gains far
    more than Auto where the classes form clusters of features. On new ones, most of them small tables, it did about as
    well as Auto on average, and clearly harmed some. Check it on labelled rows of your own.

    1. `fit` (the id ``"pool"``). To the model's opinion, kernel ridge regression on the validation rows' ``features``
       adds a second. The views that `ocdlib.calibrate` measures on images add a third.
    2. `settle` (``"pool_unlabelled"``). It finds the clusters among the new rows, which give two more opinions.
    3. `learn` (``"pool_few_labels"``). Beside what they teach Auto, the labels correct the rows near them.

    How far it moves towards each opinion depends on signals of shift, by weights that were fitted across the book's
    design benchmarks. Where one class has over 80% of the rows, no signal moves it.

    **It may change predictions**, and ``changed_`` says how many. A row's result never depends on its batch. It keeps
    the features of up to 1,000 rows of each domain, so treat a saved or exported file as you would the data.

    Parameters
    ----------
    styles : {"clusters", "domains"}, default="clusters"
    reference : {"validation", "train"}, default="validation"
        Both as in `ShiftAwareTemperatureScaling`, whose result is one of the opinions of an image.
    keep_predictions : bool, default=False
        With ``True`` no prediction changes: each row gets the temperature at which its own class has the pool's
        probability. That gains less, and a model that was trained with class weights keeps its inflated risks.
    weights : dict, default=None
        Other weights than the book's, from `ocdlib.study.pooling.fit_weights`.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> def domain(n, shift):
    ...     y = rng.integers(3, size=n)
    ...     features = 3 * np.eye(3, 8)[y] + rng.normal(size=(n, 8)) + shift * np.eye(8)[0]
    ...     return Outputs(3 * features[:, :3], features=features), y
    >>> (validation, y), (new, truth) = domain(500, shift=0), domain(500, shift=3)
    >>> pool = PooledCalibrator().fit(validation, y).settle(new).learn(new[:25], truth[:25])
    >>> print(np.mean(new.logits.argmax(axis=1) == truth) < 0.75, np.mean(pool.predict(new) == truth) > 0.9)
    True True
    """

    is_exportable = True
    wants_features = True
    is_pooled_ = False

    def __init__(
        self,
        styles: str = "clusters",
        reference: str = "validation",
        keep_predictions: bool = False,
        weights: Weights | None = None,
    ) -> None:
        super().__init__(styles, reference, keep_predictions)
        self.weights = weights

    @property
    def is_temperature(self) -> bool:  # type: ignore[override]
        """As for `AutoCalibrator`."""
        return super().is_temperature and (self.keep_predictions or not self.is_pooled_)

    def needs(self, fitting: bool) -> set[str]:
        return super().needs(fitting) | ({"features"} if self.reads_features_ and not fitting else set())

    def _fit_source(self, base_fit: GuardedFit) -> None:
        self._check_weights()
        rows = subsample_rows(*base_fit.outputs.shape)
        sample, counts = base_fit.outputs[rows], base_fit.counts[rows]
        proba = softmax(self._model_scores(sample))
        disagreement = 0.0
        if self.reads_second_:
            disagreement = mean_disagreement(proba, softmax(self._second_scores(sample)), counts)
        self._record_statistics(proba, base_fit.labels[rows], counts, disagreement)
        with_pool = copy(self)._with_pool(base_fit)
        if with_pool.is_pooled_:  # Otherwise it would keep rows, and ask for features, to no end.
            self.__dict__.update(vars(with_pool))

    def _with_pool(self, base_fit: GuardedFit) -> Self:
        """Fit the other opinions. ``is_pooled_`` then says whether any could ever count."""
        self.reads_views_ = self.uses() <= base_fit.outputs.fields().keys()
        if base_fit.outputs.features is None and not self.reads_views_:
            return self
        outputs, labels, counts = _distinct_sample(base_fit)
        self.reads_features_ = outputs.features is not None and len(labels) >= FEWEST_REFERENCES
        if self.reads_views_:
            self._fit_views(base_fit)
        elif not self.reads_features_:
            return self
        second = np.exp(self._fit_pool(outputs, labels, counts))
        self.is_pooled_ = bool(self.stacking_.any()) or not is_imbalanced(self.shares_)
        if not self.reads_second_:
            rows = slice(len(second))
            disagreement = mean_disagreement(softmax(self._model_scores(outputs[rows])), second, counts[rows])
            self.source_ = np.array(self._source()._replace(disagreement=disagreement))
        self._set_shares("fit", self._source_signals())
        return self

    def _source_signals(self) -> dict[str, float]:
        signals = self._task_signals()
        if not self.is_pooled_:
            return signals | {"bare": 1.0}
        of_pool = dict(zip(SOURCE_SIGNALS, self.source_signals_.tolist(), strict=True))
        return signals | of_pool | {"enough": min(signals["enough"], of_pool["enough"])}

    def _target_signals(self, outputs: Outputs) -> dict[str, float]:
        """All signals, once the opinions that need rows of the new domain have been fitted on these."""
        logits = self._model_scores(outputs) if self.is_pooled_ else self._unsettled_logits(outputs)
        references = outputs[:MOST_REFERENCES]
        disagreement = 0.0
        if "second" in outputs.views and self.reads_second_:
            disagreement = mean_disagreement(softmax(logits), softmax(self._second_scores(outputs)))
        elif self.reads_features_ and not self.reads_second_:
            said = self._opinions(references)
            disagreement = mean_disagreement(softmax(logits[:MOST_REFERENCES]), np.exp(said["kernel"]))
        source, target = self._source_signals(), self._logit_signals(logits, disagreement)
        signals = source | target | {"enough": min(source["enough"], target["enough"])}
        if self.reads_features_ and len(outputs) >= FEWEST_REFERENCES:
            signals |= self._settle_pool(references, self.shares_)
            signals["enough"] = min(signals["enough"], self._enough(len(references)))
        return signals

    def _settle_rows(self, outputs: Outputs) -> tuple[Outputs, np.ndarray]:
        for name in self.needs(fitting=False):  # Before anything is forgotten.
            outputs.require(name, self.source_rows_.shape[1] if name == "features" else None)
        self._forget(self._set_by_pool)
        sample = outputs[self._sample_rows(outputs)]
        signals = self._target_signals(sample)
        self._set_shares("settle", signals)
        self.unfamiliar_ = signals.get("apart", 0) * signals.get("clustered", 0) * signals["enough"]

        logits = in_batches(self._settled_logits, sample)
        # With predictions kept, the pool may think less of a class than a temperature can say.
        believed = in_batches(self._pooled_logits, sample) if self.is_pooled_ and self.keep_predictions else logits
        expected = softmax(believed)[np.arange(len(logits)), logits.argmax(axis=1)]
        self._record_estimate(expected, len(outputs), self._weights)
        return sample, logits

    def _sample_rows(self, outputs: Outputs) -> np.ndarray:
        if not self.is_pooled_:
            return super()._sample_rows(outputs)
        return shuffled(len(outputs))[: _most_pooled_rows(outputs)]

    def _set_shares(self, step: str, signals: dict[str, float]) -> None:
        shares = shares_of_opinions(self._weights[step], signals)
        self.factor_ = 1.0 if self.is_pooled_ else softening_factor(shares)
        if self.is_pooled_:
            self.opinions_ = " ".join(shares)
            self.opinion_shares_ = np.reshape(list(shares.values()), (-1, 2))

    def _source_confidence(self) -> float:
        return self._source().confidence

    def _local_deviation(self) -> float:
        return self._weights["learn"]["nearby"] * self.unfamiliar_

    def _logits(self, outputs: Outputs) -> np.ndarray:
        if outputs.xp is np and self.is_pooled_ and len(outputs) > BATCH:
            return in_batches(super()._logits, outputs)
        return super()._logits(outputs)

    def _settled_logits(self, outputs: Outputs) -> Any:
        if not self.is_pooled_:
            return super()._settled_logits(outputs)
        logits = outputs.floats("logits")
        if self.keep_predictions:
            return logits / self._pooled_temperature(outputs)[:, None]
        return outputs.xp.where(logits > MASKED, self._pooled_logits(outputs), -np.inf)

    def _pooled_logits(self, outputs: Outputs) -> Any:
        logits = pooled(outputs.xp, self._opinions(outputs), self.opinions_.split(), self.opinion_shares_)
        return outputs.xp.where(outputs.floats("logits") > MASKED, logits, opinions.ABSENT)

    def _temperature(self, outputs: Outputs) -> Any:
        if not self.is_pooled_:
            return super()._temperature(outputs)
        if not self.is_temperature:
            raise TypeError("No temperature describes a pool of opinions. Call predict_proba.")
        return self._pooled_temperature(outputs)

    def _pooled_temperature(self, outputs: Outputs) -> Any:
        xp = outputs.xp
        logits = outputs.floats("logits") / self.source_temperature_
        ratio = temperature_for_confidence(xp, logits, opinions.normalised(xp, self._pooled_logits(outputs)))
        return self.source_temperature_ * ratio

    def _opinions(self, outputs: Outputs) -> Opinions:
        said = super()._opinions(outputs)
        if self.reads_views_:
            said["softened"] = self._opinion(outputs, self._unsettled_logits(outputs))
        return said

    def _view_scores(self, outputs: Outputs) -> Any:
        xp = outputs.xp
        views = xp.concatenate([outputs.floats(STYLE_VIEWS[self.styles]), outputs.floats("moved")])
        return xp.log(opinions.normalised(xp, views / self.source_temperature_ + self.offsets_).mean(axis=0) + 1e-4)

    @property
    def _weights(self) -> Weights:
        return WEIGHTS if self.weights is None else self.weights

    def _check_weights(self) -> None:
        if not isinstance(self._weights, dict) or self._weights.keys() != WEIGHTS.keys():
            raise ValueError(f"weights must be a dict with the keys {list(WEIGHTS)}, as fit_weights gives.")
        check_terms(self, {step: list(self._weights[step]) for step in ("fit", "settle")})
        for terms in self._weights.values():
            for term, weight in terms.items():
                check_number(weight, f"The weight of {term!r}")


def check_terms(calibrator: PooledCalibrator, terms: Mapping[str, Sequence[str]]) -> None:
    """Refuse a term of a step that names a signal or an opinion which is not there. A subclass may add opinions."""
    for term in (term for each in terms.values() for term in each):
        opinion, *signals = term.split() or [""]
        if type(calibrator)._opinions is PooledCalibrator._opinions:
            check_choice(opinion, f"The opinion of the term {term!r}", OPINIONS)
        for signal in signals:
            check_choice(signal, f"A signal of the term {term!r}", SIGNALS)


def _most_pooled_rows(outputs: Outputs) -> int:
    return max(MOST_REFERENCES, min(POOLED_ROWS, POOLED_LOGITS // outputs.shape[1]))


def _distinct_sample(base_fit: GuardedFit) -> tuple[Outputs, np.ndarray, np.ndarray]:
    """Shuffled rows, with their labels and counts. Copies are one row, or each would predict the other."""
    rows = shuffled(len(base_fit.labels))[: _most_pooled_rows(base_fit.outputs)]
    outputs, labels = base_fit.outputs[rows], base_fit.labels[rows]
    values = np.column_stack([outputs.logits if outputs.features is None else outputs.features, labels])
    _, first, copy_of = np.unique(values, axis=0, return_index=True, return_inverse=True)
    order = shuffled(len(first))
    return outputs[first[order]], labels[first[order]], np.bincount(copy_of, base_fit.counts[rows])[order]
