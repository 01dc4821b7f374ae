"""The calibrator that the book recommends."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ocdlib.calibrators._numerics import opinions, posterior
from ocdlib.calibrators._numerics.guards import GuardedFit, fit_guarded_temperature
from ocdlib.calibrators._numerics.label_checks import refuse_biased_sample, refuse_permuted_classes
from ocdlib.calibrators._numerics.learning import Learning
from ocdlib.calibrators._numerics.offsets import correct_class_prior, is_imbalanced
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
from ocdlib.calibrators._numerics.settling import (
    WEIGHTS,
    Settling,
    Weights,
    mean_disagreement,
    softening_factor,
    subsample_rows,
)
from ocdlib.calibrators._numerics.solver import check_possible
from ocdlib.calibrators.shift_aware import STYLE_VIEWS, ShiftAwareTemperatureScaling, temperature_for_confidence
from ocdlib.core.checks import as_labels, check_choice, check_number
from ocdlib.core.logits import MASKED, centre, softmax
from ocdlib.core.outputs import Outputs

POOLED_ROWS = 4000  # The most that the pool is fitted on, or estimates the accuracy on.
POOLED_LOGITS = 1_000_000
SET_BY_BASE = ("input_kind_", "floor_", "floors_zeros_")  # Before `_fit`.
BATCH = 1000  # Rows at a time, so that their distances need little memory.


class AutoCalibrator(Settling, Learning, Pool, ShiftAwareTemperatureScaling):
    """The recommended calibrator. It pools the model's opinion with second opinions, and never refits the model.

    It takes up to three steps, and can predict after each.

    1. `fit`, on validation rows (the id ``"auto"``). It scales the logits, and gives each class an offset if the model
       expects other class counts than the labels show, as after training with class weights. With ``features``, kernel
       ridge regression on those rows gives a second opinion. With the views that `ocdlib.calibrate` measures on images,
       these give a third.
    2. `settle`, on unlabelled rows of the new domain (``"auto_unlabelled"``). With ``features``, it finds the clusters
       among these rows, which give two more opinions. It estimates ``accuracy_``.
    3. `learn`, from a few labelled rows of that domain (``"few_labels"``). They move the temperature, the offsets and
       the rows near them, and they bound ``accuracy_`` and certify a `threshold`.

    How far it moves towards each opinion depends on signals of shift, by weights that were fitted across the book's
    design benchmarks. So it is target-informed on those. It gains most where the classes form clusters of features.
    On logits alone, and on noisy tables of risks, it stays close to `TemperatureScaling` until it has labels. Where one
    class has over 80% of the rows, no signal moves it. No method can see, without labels, that the same inputs now
    have other labels.

    **It may change predictions**, and ``changed_`` says how many. A row's result never depends on its batch.

    It keeps the features of up to 1,000 rows of each domain, and the scores of as many new rows. So treat a saved file
    as you would the data.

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

    Attributes
    ----------
    source_temperature_ : float
        The model's T on the validation rows.
    offsets_ : ndarray of shape (n_classes,)
        What is added to each of the model's logits, after the division by T.
    factor_ : float
        With logits alone, what `settle` then divides all that by.
    changed_ : float
        The share of the model's predictions that it changes: among the validation rows, and later among the new ones.

    Notes
    -----
    To let a second model's disagreement count as a signal, pass its logits for the same rows to `fit` and `settle`, as
    ``Outputs(logits, views={"second": [other_logits]})``. Predicting does not need them.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> def domain(n, shift):
    ...     y = rng.integers(3, size=n)
    ...     features = 3 * np.eye(3, 8)[y] + rng.normal(size=(n, 8)) + shift * np.eye(8)[0]
    ...     return Outputs(3 * features[:, :3], features=features), y
    >>> (validation, y), (new, truth) = domain(500, shift=0), domain(500, shift=3)
    >>> auto = AutoCalibrator().fit(validation, y).settle(new).learn(new[:25], truth[:25])
    >>> print(np.mean(new.logits.argmax(axis=1) == truth) < 0.75, np.mean(auto.predict(new) == truth) > 0.9)
    True True
    """

    is_exportable = True
    check_views = True
    # What a step has yet to set, or an earlier release did not save.
    keep_predictions = False
    weights: Weights | None = None
    has_offsets_ = False
    offsets_: Any = 0.0
    second_offsets_: Any = 0.0
    is_pooled_ = False
    is_settled_ = False

    def __init__(
        self,
        styles: str = "clusters",
        reference: str = "validation",
        keep_predictions: bool = False,
        weights: Weights | None = None,
    ) -> None:
        self.styles = styles
        self.reference = reference
        self.keep_predictions = keep_predictions
        self.weights = weights

    def settle(self, outputs: Outputs | ArrayLike) -> Self:
        """Adapt to unlabelled rows of the new domain. It replaces any earlier `settle` and `learn`.

        Parameters
        ----------
        outputs : Outputs, or array-like of shape (n_samples, n_classes) or (n_samples,)
            A few hundred rows of one domain, with the classes in their natural proportions. A bare array is of the
            kind that ``fit`` got.

        Returns
        -------
        self : AutoCalibrator
        """
        outputs = self._checked(outputs)
        if self.reads_second_ and "second" not in outputs.views:
            raise ValueError("It was fitted with a second model's logits, so settle needs the view 'second' too.")
        self._adapt(outputs)
        self.is_settled_ = True
        return self

    def learn(self, outputs: Outputs | ArrayLike, y: ArrayLike) -> Self:
        """Adapt to labelled rows of the new domain. It replaces any earlier `learn`, so pass all the labels you have.

        ``accuracy_`` then has a 95% interval that rests on these labels alone.

        Parameters
        ----------
        outputs : Outputs, or array-like of shape (n_labels, n_classes) or (n_labels,)
            **A random sample of the domain.** Rows that were picked because they looked hard, or so that each class has
            as many, mislead it and void the guarantees. It refuses rows that plainly differ from those of `settle`.
            Without an earlier `settle`, it settles on these rows.
        y : array-like of shape (n_labels,)
            Members of ``classes_``.

        Returns
        -------
        self : AutoCalibrator
        """
        outputs = self._checked(outputs)
        labels = as_labels(y, outputs.shape, self.classes_)
        check_possible(centre(outputs.logits)[np.arange(len(labels)), labels], labels)
        refuse_permuted_classes(outputs.logits, labels, self.classes_)
        if not self.is_settled_:
            self._adapt(outputs)
        logits = centre(self._in_batches(self._settled_logits, outputs))
        others = self.settled_logits_ if self.is_settled_ else logits[:0]
        if len(others):
            rows = _shuffled(len(labels))[:MOST_REFERENCES]
            refuse_biased_sample(logits[rows], labels[rows], others)

        self._forget(self._set_by_learn)
        sample = posterior.Sample(logits, labels, np.ones(len(labels)))
        prior = posterior.prior_after_settling(softmax(self.settled_logits_), self.shares_, self._source().confidence)
        deviation = self._weights["learn"]["nearby"] * self.unfamiliar_
        judged = self._fit_labels(sample, prior, self.keep_predictions, self._target_rows(outputs), deviation)
        settled = softmax(self._with_labels(np, self.settled_logits_, getattr(self, "target_rows_", None)))
        self.estimate_ = np.array(self._judge(labels, *judged, settled.max(axis=1)[: len(others)]))
        self.changed_ = float(np.mean(settled.argmax(axis=1) != self.settled_predictions_))
        return self

    @property
    def temperature_(self) -> float:  # type: ignore[override]
        """The one T of all rows, where it reads logits alone and has no labels of the new domain."""
        if self.is_pooled_ or self.reads_views_ or self.has_labels_:
            raise AttributeError("No one temperature describes this calibration. Call predict_proba.")
        return self.factor_ * self.source_temperature_

    @property
    def is_temperature(self) -> bool:  # type: ignore[override]
        """Whether it only divides each row's logits. Before ``fit``, whether it is sure to keep the predictions."""
        if not hasattr(self, "classes_"):
            return self.keep_predictions
        return not (self.has_offsets_ or self.has_labels_ or (self.is_pooled_ and not self.keep_predictions))

    def needs(self, fitting: bool) -> set[str]:
        if fitting:
            return set()
        return (self.uses() if self.reads_views_ else set()) | ({"features"} if self.reads_features_ else set())

    def uses(self) -> set[str]:
        """The views and distances that it reads if the validation outputs have them all."""
        return super().needs(fitting=False)

    def _fit(self, outputs: Outputs, labels: np.ndarray, weights: np.ndarray | None = None) -> None:
        check_choice(self.keep_predictions, "keep_predictions", [False, True])
        self._check_weights()
        self._forget([name for name in vars(self) if name.endswith("_") and name not in SET_BY_BASE])
        base_fit = fit_guarded_temperature(outputs, labels, weights)
        self.source_temperature_, self.offsets_ = self._temperature_and_offsets(base_fit)
        self.has_offsets_ = bool(self.offsets_.any())
        self.reads_second_ = "second" in outputs.views
        if self.reads_second_:
            second_fit = fit_guarded_temperature(Outputs(outputs.views["second"][0]), labels, weights)
            self.second_temperature_, self.second_offsets_ = self._temperature_and_offsets(second_fit)

        rows = subsample_rows(*base_fit.outputs.shape)
        sample, counts = base_fit.outputs[rows], base_fit.counts[rows]
        proba = softmax(self._model_scores(sample))
        disagreement = self._second_disagreement(sample, proba, counts) if self.reads_second_ else 0.0
        self._record_source(proba, base_fit.labels[rows], counts, disagreement)
        with_pool = copy(self)._with_pool(base_fit)
        if with_pool.is_pooled_:  # Otherwise it would keep rows, and ask for features, to no end.
            vars(self).update(vars(with_pool))
        sample = sample[_shuffled(len(sample))[:MOST_REFERENCES]]
        self.changed_ = float(np.mean(self._logits(sample).argmax(axis=1) != sample.logits.argmax(axis=1)))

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
            disagreement = self._second_disagreement(outputs, softmax(logits))
        elif self.reads_features_ and not self.reads_second_:
            said = self._opinions(references)
            disagreement = mean_disagreement(softmax(logits[:MOST_REFERENCES]), np.exp(said["kernel"]))
        source, target = self._source_signals(), self._logit_signals(logits, disagreement)
        signals = source | target | {"enough": min(source["enough"], target["enough"])}
        if self.reads_features_ and len(outputs) >= FEWEST_REFERENCES:
            signals |= self._settle_pool(references, self.shares_)
            signals["enough"] = min(signals["enough"], self._enough(len(references)))
        return signals

    def _adapt(self, outputs: Outputs) -> None:
        for name in self.needs(fitting=False):  # Before anything is forgotten.
            outputs.require(name, self.source_rows_.shape[1] if name == "features" else None)
        self._source()
        self._forget([*self._set_by_settle, *self._set_by_pool, *self._set_by_learn])
        n_rows = len(outputs)
        outputs = outputs[self._sample_rows(outputs)]
        signals = self._target_signals(outputs)
        self._set_shares("settle", signals)
        self.unfamiliar_ = signals.get("apart", 0) * signals.get("clustered", 0) * signals["enough"]

        logits = self._in_batches(self._settled_logits, outputs)
        predictions = logits.argmax(axis=1)
        proba = softmax(logits)
        self._keep_confidences(proba.max(axis=1))
        if self.is_pooled_ and self.keep_predictions:  # The pool may think less of a class than a temperature can say.
            proba = softmax(self._in_batches(self._pooled_logits, outputs))
        self._record_estimate(proba[np.arange(len(proba)), predictions], n_rows, self._weights)
        self.changed_ = float(np.mean(predictions != outputs.logits.argmax(axis=1)))
        self.settled_logits_ = centre(logits[:MOST_REFERENCES])
        self.settled_predictions_ = outputs.logits[:MOST_REFERENCES].argmax(axis=1)

    def _sample_rows(self, outputs: Outputs) -> np.ndarray:
        if not self.is_pooled_:
            return np.random.default_rng(0).permutation(subsample_rows(*outputs.shape))
        return _shuffled(len(outputs))[: _most_pooled_rows(outputs)]

    def _set_shares(self, step: str, signals: dict[str, float]) -> None:
        shares = shares_of_opinions(self._weights[step], signals)
        self.factor_ = 1.0 if self.is_pooled_ else softening_factor(shares)
        if self.is_pooled_:
            self.opinions_ = " ".join(shares)
            self.opinion_shares_ = np.reshape(list(shares.values()), (-1, 2))

    def _logits(self, outputs: Outputs) -> np.ndarray:
        if outputs.xp is np and self.is_pooled_ and len(outputs) > BATCH:
            return self._in_batches(self._logits, outputs)
        logits = self._settled_logits(outputs)
        return self._with_labels(outputs.xp, logits, self._target_rows(outputs)) if self.has_labels_ else logits

    def _settled_logits(self, outputs: Outputs) -> Any:
        if not self.is_pooled_:
            return self._unsettled_logits(outputs) / self.factor_
        logits = outputs.floats("logits")
        if self.keep_predictions:
            return logits / self._pooled_temperature(outputs)[:, None]
        return outputs.xp.where(logits > MASKED, self._pooled_logits(outputs), -np.inf)

    def _unsettled_logits(self, outputs: Outputs) -> Any:
        """The model's, at the temperature of each image if it reads views."""
        if not self.reads_views_:
            return self._model_scores(outputs)
        return outputs.floats("logits") / super()._temperature(outputs)[:, None] + self.offsets_

    def _pooled_logits(self, outputs: Outputs) -> Any:
        logits = pooled(outputs.xp, self._opinions(outputs), self.opinions_.split(), self.opinion_shares_)
        return outputs.xp.where(outputs.floats("logits") > MASKED, logits, opinions.ABSENT)

    def _temperature(self, outputs: Outputs) -> Any:
        if self.has_labels_ or (self.is_pooled_ and not self.keep_predictions):
            raise TypeError("No temperature describes a pool of opinions, or what labels taught. Call predict_proba.")
        if self.is_pooled_:
            return self._pooled_temperature(outputs)
        return self.factor_ * (super()._temperature(outputs) if self.reads_views_ else self.source_temperature_)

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

    def _model_scores(self, outputs: Outputs) -> Any:
        return outputs.floats("logits") / self.source_temperature_ + self.offsets_

    def _view_scores(self, outputs: Outputs) -> Any:
        xp = outputs.xp
        views = xp.concatenate([outputs.floats(STYLE_VIEWS[self.styles]), outputs.floats("moved")])
        return xp.log(opinions.normalised(xp, views / self.source_temperature_ + self.offsets_).mean(axis=0) + 1e-4)

    def _second_disagreement(self, outputs: Outputs, proba: np.ndarray, counts: np.ndarray | None = None) -> float:
        second = softmax(outputs.floats("second")[0] / self.second_temperature_ + self.second_offsets_)
        return mean_disagreement(proba, second, counts)

    def _temperature_and_offsets(self, base_fit: GuardedFit) -> tuple[float, np.ndarray]:
        if self.keep_predictions:
            return base_fit.temperature, np.zeros(base_fit.outputs.shape[1])
        return correct_class_prior(base_fit, subsample_rows(*base_fit.outputs.shape))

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

    def _forget(self, names: Any) -> None:
        for name in names:
            vars(self).pop(name, None)

    @staticmethod
    def _in_batches(function: Any, outputs: Outputs) -> np.ndarray:
        return np.concatenate([function(outputs[at : at + BATCH]) for at in range(0, len(outputs), BATCH)])


def check_terms(calibrator: AutoCalibrator, terms: Mapping[str, Sequence[str]]) -> None:
    """Refuse a term of a step that names a signal or an opinion which is not there. A subclass may add opinions."""
    for term in (term for each in terms.values() for term in each):
        opinion, *signals = term.split() or [""]
        if type(calibrator)._opinions is AutoCalibrator._opinions:
            check_choice(opinion, f"The opinion of the term {term!r}", OPINIONS)
        for signal in signals:
            check_choice(signal, f"A signal of the term {term!r}", SIGNALS)


def _shuffled(n_rows: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(n_rows)


def _most_pooled_rows(outputs: Outputs) -> int:
    return max(MOST_REFERENCES, min(POOLED_ROWS, POOLED_LOGITS // outputs.shape[1]))


def _distinct_sample(base_fit: GuardedFit) -> tuple[Outputs, np.ndarray, np.ndarray]:
    """Shuffled rows, with their labels and counts. Copies are one row, or each would predict the other."""
    rows = _shuffled(len(base_fit.labels))[: _most_pooled_rows(base_fit.outputs)]
    outputs, labels = base_fit.outputs[rows], base_fit.labels[rows]
    values = np.column_stack([outputs.logits if outputs.features is None else outputs.features, labels])
    _, first, copy_of = np.unique(values, axis=0, return_index=True, return_inverse=True)
    order = _shuffled(len(first))
    return outputs[first[order]], labels[first[order]], np.bincount(copy_of, base_fit.counts[rows])[order]
