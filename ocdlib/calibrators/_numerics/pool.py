"""A logarithmic pool of opinions: the model's, and those that the features, the views and a new domain's rows give.

An *opinion* is a row of log-probabilities for each example. ``"home"`` is the one that is best on the validation rows.
The pool moves from it towards each other opinion by a share, which is a sum of *terms*. A term such as
``"clusters clustered apart"`` names an opinion and then some *signals*, and adds its weight times their product.

Every learned value is a plain attribute, so that a torch module can hold it as a buffer.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ocdlib.calibrators._numerics import opinions
from ocdlib.calibrators._numerics.guards import ENOUGH_ROWS
from ocdlib.calibrators._numerics.opinions import ABSENT, TINY, as_opinion, squared_distances, standardised
from ocdlib.calibrators._numerics.settling import restoring_offsets
from ocdlib.core.logits import MASKED, softmax
from ocdlib.core.outputs import Outputs

MOST_REFERENCES = 1000  # Rows of a domain that are kept. The time to predict is proportional to it.
FEWEST_REFERENCES = 30
ROWS_PER_CLASS = 10  # With fewer, the signals shrink in proportion.
FULLY_FAR = 4  # In standard deviations of the log distance from a validation row to the nearest other.
VOTE_FLOOR = 0.02
SOURCE_SIGNALS = ("clustered", "reliable", "fragile", "enough")

#: What a term may name first. The last two need `settle`.
OPINIONS = {
    "model": "the model, after its temperature and any offsets",
    "chance": "every class is as likely as the others",
    "prior": "each class is as likely as on the validation rows",
    "kernel": "kernel ridge regression on the validation rows' features",
    "views": "the mean over an image's restyled and mirrored views",
    "softened": "the model, softened where an image is unusual and its views disagree",
    "clusters": "a Gaussian mixture, fitted to the new domain's features",
    "neighbours": "what the row's neighbours in the new domain are, by that mixture and label propagation",
}
#: What a term may name after that. Each is from 0 to 1, and the last five need `settle`.
SIGNALS = {
    "several": "there are more than two classes",
    "bare": "there are no features and no views",
    "clustered": "how well a validation row's neighbours predict its class",
    "reliable": "the same, as a share of how well the model does",
    "fragile": "how much the kernel loses in a source domain that it has not seen",
    "far": "how much further than usual this row is from the validation rows",
    "apart": "how well the features tell the new domain from the sources, beyond its class shares",
    "fall": "how far the mean confidence fell, beyond a change of class shares",
    "disagreement": "how much more than at home the kernel, or a second model, doubts the model",
    "distinct": "how often neighbours in the new domain lie in one cluster",
    "tidier": "how much more often that is than for the predictions",
}

Opinions = dict[str, Any]


class Pool:
    """Mixin for a calibrator that says what the model thinks, in `_model_scores` and `_view_scores`."""

    reads_features_ = False
    reads_views_ = False
    knows_target_ = False
    _set_by_pool = ("knows_target_", "target_scaling_", "target_rows_", "votes_", "slopes_", "intercepts_")

    _model_scores: Callable[[Outputs], Any]

    def _view_scores(self, outputs: Outputs) -> Any:
        raise NotImplementedError

    def _fit_pool(self, outputs: Outputs, labels: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Fit on distinct rows in a random order. It returns the kernel's opinion of them, or else the model's."""
        mask = _mask(outputs)
        totals = (np.bincount(labels, counts, outputs.shape[1]) + 1) * (mask == 0).any(axis=0)
        self.prior_ = totals / totals.sum()
        log_prior = np.log(self.prior_ + TINY)
        model = self._opinion(outputs, self._model_scores(outputs))
        said = {"model": model}
        if self.reads_features_:
            scores, scores_away = self._fit_kernel(outputs, labels)
            self.kernel_temperature_ = opinions.opinion_temperature(scores, mask, self.prior_, labels, counts)
            said["kernel"] = self._opinion(outputs, scores / self.kernel_temperature_)
        if self.reads_views_:
            scores = self._view_scores(outputs)
            self.views_temperature_ = opinions.opinion_temperature(scores, mask, self.prior_, labels, counts)
            said["views"] = self._opinion(outputs, scores / self.views_temperature_)
        evidence = np.stack(list(said.values())) - log_prior
        self.stacking_, self.stacking_offsets_ = opinions.stack(evidence, model + mask, labels, counts)

        signals = dict.fromkeys(SOURCE_SIGNALS, 0.0) | {"enough": self._enough(len(labels))}
        if self.reads_features_:
            rows = slice(MOST_REFERENCES)
            said = {name: each[rows] for name, each in said.items()}
            said["away"] = self._opinion(outputs[rows], scores_away / self.kernel_temperature_)
            signals |= self._rehearse(outputs[rows], labels[rows], counts[rows], said)
        self.source_signals_ = np.array([signals[name] for name in SOURCE_SIGNALS])
        return said.get("kernel", said["model"])

    def _fit_kernel(self, outputs: Outputs, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """It returns all rows' scores without their own label, and the references' without their own domain."""
        features = outputs.floats("features")
        self.source_scaling_ = opinions.scaling(features)
        rows = standardised(np, features, self.source_scaling_)
        self.source_rows_ = rows[:MOST_REFERENCES].astype(np.float32).astype(float)  # So that a saved file is small.
        self.source_labels_ = labels[:MOST_REFERENCES]
        distances = squared_distances(np, rows, self.source_rows_)
        n_references = len(self.source_rows_)
        self.bandwidth_ = float(np.median(distances[:n_references])) + 1e-3
        gram = np.exp(-distances / self.bandwidth_)
        targets = np.eye(outputs.shape[1])[self.source_labels_] - self.prior_
        ridge = opinions.KernelRidge.fit(gram[:n_references], targets)
        self.dual_ = ridge.dual

        np.fill_diagonal(distances, np.inf)
        nearest = self._log_nearest(np, distances)
        self.usual_distance_ = np.array([np.median(nearest), max(nearest.std(), 0.1)])
        left_out = targets - ridge.row_residuals()
        scores = np.concatenate([left_out, gram[n_references:] @ self.dual_]) + self.prior_
        domains = None if outputs.domains is None else outputs.domains[:n_references]
        if domains is not None and len(np.unique(domains)) > 1:
            left_out = targets - ridge.group_residuals(domains)
        return scores, left_out + self.prior_

    def _rehearse(self, outputs: Outputs, labels: np.ndarray, counts: np.ndarray, said: Opinions) -> dict[str, float]:
        """Settle on the references as on a new domain, where the labels show how far to trust what comes of it."""
        mask = _mask(outputs)
        rows = self.source_rows_
        graph = opinions.neighbour_graph(squared_distances(np, rows, rows))
        start = (np.exp(said["model"]) + np.exp(said["kernel"])) / 2
        votes = np.log(graph @ opinions.propagate(start, graph) + VOTE_FLOOR * self.prior_ + TINY)
        self.neighbours_temperature_ = opinions.opinion_temperature(votes, mask, self.prior_, labels, counts)
        slopes, intercepts, log_shares = opinions.fit_mixture(rows, start, mask)
        clusters = rows @ slopes + intercepts + log_shares
        self.clusters_temperature_ = opinions.opinion_temperature(clusters, mask, self.prior_, labels, counts)

        guessing = -np.average(np.log(self.prior_[labels]), weights=counts) + TINY

        def skill(opinion: np.ndarray) -> float:
            return 1 - opinions.log_loss(opinion, labels, counts) / guessing

        clustered = max(skill(self._opinion(outputs, votes / self.neighbours_temperature_)), 0)
        return {
            "clustered": clustered,
            "reliable": clustered / max(skill(said["model"]), clustered, TINY),
            "fragile": float(np.clip(2 * (skill(said["kernel"]) - skill(said["away"])), 0, 1)),
        }

    def _settle_pool(self, outputs: Outputs, usual_shares: np.ndarray) -> dict[str, float]:
        """Find the classes among a new domain's rows. It returns the signals that these rows give."""
        features = outputs.floats("features", self.source_rows_.shape[1])
        said = self._opinions(outputs)
        home, model = np.exp(said["home"]), np.exp(said["model"])
        self.target_scaling_ = opinions.scaling(features)
        rows = self.target_rows_ = standardised(np, features, self.target_scaling_).astype(np.float32).astype(float)
        graph = opinions.neighbour_graph(squared_distances(np, rows, rows))

        # Three first guesses: as at home, as if the classes had their usual shares, and as if the features had.
        balanced = softmax(said["model"] + restoring_offsets(model, usual_shares))
        recentred = np.exp(self._kernel_opinion(outputs, squared_distances(np, rows, self.source_rows_)))
        start = opinions.propagate((home + balanced + recentred) / 3, graph)
        slopes, intercepts, log_shares = opinions.fit_mixture(rows, start, _mask(outputs))
        self.slopes_ = slopes / self.clusters_temperature_
        self.intercepts_ = (intercepts + log_shares) / self.clusters_temperature_
        clusters = np.exp(self._opinion(outputs, rows @ self.slopes_ + self.intercepts_))
        self.votes_ = opinions.propagate(clusters, graph) + VOTE_FLOOR * self.prior_
        self.knows_target_ = True

        # Weighted to the shares that the model sees here, the source's rows differ only as the features do.
        weights = (home.mean(axis=0) / (usual_shares + TINY))[self.source_labels_]
        apart = opinions.separability(self.source_rows_, weights, standardised(np, features, self.source_scaling_))
        purity = opinions.purity(clusters, graph)
        by_chance = np.sum((np.bincount(clusters.argmax(axis=1)) / len(rows)) ** 2)
        return {
            "apart": apart,
            "distinct": max(purity - by_chance, 0) / (1 - by_chance + TINY),
            "tidier": max(purity - opinions.purity(home, graph), 0),
        }

    def _opinions(self, outputs: Outputs) -> Opinions:
        """Each opinion of some rows by its name, and under ``"far"`` that signal, of shape (n_samples, 1)."""
        xp = outputs.xp
        log_prior = xp.log(self.prior_ + TINY)
        said = {"model": self._opinion(outputs, self._model_scores(outputs))}
        far = xp.zeros_like(said["model"][:, :1])
        if self.reads_features_:
            features = outputs.floats("features", self.source_rows_.shape[1])
            distances = squared_distances(xp, standardised(xp, features, self.source_scaling_), self.source_rows_)
            said["kernel"] = self._kernel_opinion(outputs, distances)
            excess = (self._log_nearest(xp, distances) - self.usual_distance_[0]) / self.usual_distance_[1]
            far = xp.clip(excess / FULLY_FAR, 0, 1)[:, None]
        if self.reads_views_:
            said["views"] = self._opinion(outputs, self._view_scores(outputs) / self.views_temperature_)
        home = said["model"] + self.stacking_offsets_
        for place, opinion in enumerate(said.values()):
            home = home + self.stacking_[place] * (opinion - log_prior)
        chance = xp.zeros_like(home)
        said |= {"home": self._opinion(outputs, home), "chance": chance, "prior": chance + log_prior, "far": far}
        if self.knows_target_:
            rows = self._target_rows(outputs)
            votes = opinions.neighbour_weights(xp, squared_distances(xp, rows, self.target_rows_)) @ self.votes_
            said["neighbours"] = self._opinion(outputs, xp.log(votes + TINY) / self.neighbours_temperature_)
            said["clusters"] = self._opinion(outputs, rows @ self.slopes_ + self.intercepts_)
        return said

    def _target_rows(self, outputs: Outputs) -> Any:
        """The features in the new domain's own units, or None before it has any."""
        if not self.knows_target_:
            return None
        return standardised(outputs.xp, outputs.floats("features"), self.target_scaling_)

    def _opinion(self, outputs: Outputs, scores: Any) -> Any:
        return as_opinion(outputs.xp, scores + _mask(outputs), self.prior_)

    def _kernel_opinion(self, outputs: Outputs, distances: Any) -> Any:
        scores = outputs.xp.exp(distances / -self.bandwidth_) @ self.dual_ + self.prior_
        return self._opinion(outputs, scores / self.kernel_temperature_)

    def _log_nearest(self, xp: Any, distances: Any) -> Any:
        return xp.log(xp.amin(distances, axis=1) + 1e-3 * self.bandwidth_)

    def _enough(self, n_rows: int) -> float:
        return min(1, n_rows / max(ENOUGH_ROWS, ROWS_PER_CLASS * int(np.count_nonzero(self.prior_))))


def shares_of_opinions(weights: Mapping[str, float], signals: Mapping[str, float]) -> dict[str, np.ndarray]:
    """For each opinion that some term names, its share for any row, and what is added for a row that is fully far.

    A signal that could not be measured is 0. Every term is scaled by the signal ``"enough"``.
    """
    shares: dict[str, np.ndarray] = {}
    for term, weight in weights.items():
        opinion, *names = term.split()
        product = np.prod([signals.get(name, 0.0) for name in ["enough", *names] if name != "far"])
        shares.setdefault(opinion, np.zeros(2))[int("far" in names)] += weight * product
    return shares


def pooled(xp: Any, said: Opinions, names: list[str], shares: Any) -> Any:
    """The logits of the pool. ``shares`` has a row for each of ``names``. Their sum is cut to at most 1."""
    move, total = xp.zeros_like(said["home"]), xp.zeros_like(said["far"])
    for place, name in enumerate(names):
        if name in said:
            share = shares[place, 0] + shares[place, 1] * said["far"]
            move = move + share * (said[name] - said["home"])
            total = total + share
    return said["home"] + move / xp.clip(total, 1, None)


def _mask(outputs: Outputs) -> Any:
    """What to add to scores, so that a class that the model has masked gets no probability."""
    logits = outputs.floats("logits")
    return outputs.xp.where(logits > MASKED, outputs.xp.zeros_like(logits), ABSENT)
