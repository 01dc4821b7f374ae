"""The scikit-learn heads of the profile ``frozen``, and how two of them are tuned on a run's training rows."""

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

LOGISTIC = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
# Few, small trees on coarse bins, so that a fit takes about a second.
TREES = HistGradientBoostingClassifier(
    learning_rate=0.2,
    max_iter=30,
    max_leaf_nodes=8,
    max_bins=32,
    l2_regularization=1.0,
    early_stopping=False,
    random_state=0,
)
HEADS = {"logistic": LOGISTIC, "trees": TREES, "tuned": LOGISTIC, "tuned_trees": TREES}
INVERSE_PENALTIES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
LEAVES = (4, 16)
MOST_ROUNDS = 100
PATIENCE = 5  # Rounds without a gain, after which boosting stops.

Rows = tuple[np.ndarray, np.ndarray]  # Features and labels.


def unfitted(head: str, parameters: dict[str, Any]) -> Any:
    """A head with the ``parameters`` that `tune` gave. From version 1.10, scikit-learn takes C as ``alpha = 1 / C``."""
    model = clone(HEADS[head])
    if "logisticregression__C" in parameters and "logisticregression__alpha" in model.get_params():
        parameters = {"logisticregression__alpha": 1 / parameters["logisticregression__C"]}
    return model.set_params(**parameters)


def tune(head: str, features: np.ndarray, labels: np.ndarray, is_held_out: np.ndarray) -> dict[str, Any]:
    """The parameters with the lowest log loss on the held-out rows, when fitted on the others. None, if untuned."""
    is_held_out = is_held_out & np.isin(labels, labels[~is_held_out])
    if head not in ("tuned", "tuned_trees") or not is_held_out.any():
        return {}
    search = _tune_penalty if head == "tuned" else _tune_trees
    return search((features[~is_held_out], labels[~is_held_out]), (features[is_held_out], labels[is_held_out]))


def _tune_penalty(fitting: Rows, held_out: Rows) -> dict[str, Any]:
    """Weaken the penalty until the loss rises. Each fit starts from the last one."""
    model = clone(LOGISTIC)
    best, lowest = {}, np.inf
    for inverse_penalty in INVERSE_PENALTIES:
        parameters = {"logisticregression__C": inverse_penalty}
        model[-1].set_params(**unfitted("tuned", parameters)[-1].get_params() | {"warm_start": True})
        model.fit(*fitting)
        loss = log_loss(held_out[1], model.predict_proba(held_out[0]), labels=model.classes_)
        if loss >= lowest:
            break
        best, lowest = parameters, loss
    return best


def _tune_trees(fitting: Rows, held_out: Rows) -> dict[str, Any]:
    """For each size of tree, early stopping finds the number of rounds."""
    model = clone(TREES).set_params(max_iter=MOST_ROUNDS, early_stopping=True, n_iter_no_change=PATIENCE, tol=1e-3)
    scores: dict[tuple[int, int], float] = {}
    for leaves in LEAVES:
        model.set_params(max_leaf_nodes=leaves).fit(*fitting, X_val=held_out[0], y_val=held_out[1])
        scores |= {(leaves, rounds): score for rounds, score in enumerate(model.validation_score_[1:], start=1)}
    leaves, rounds = max(scores, key=scores.__getitem__)
    return {"max_leaf_nodes": leaves, "max_iter": rounds}
