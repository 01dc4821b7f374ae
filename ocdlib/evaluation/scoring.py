"""What methods predict on runs, and how well: as one row an example, and as one row a run."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ocdlib import metrics
from ocdlib.calibrators._numerics.solver import fit_temperature
from ocdlib.core.exports import TextTable
from ocdlib.core.logits import MASKED, centre, softmax
from ocdlib.evaluation.fitting import draws, predict
from ocdlib.methods import Method, as_methods
from ocdlib.records.run import Run, Runs, as_runs


def evaluate(runs: Runs, methods: Any, n_bins: int = 10, binning: str = "width") -> pd.DataFrame:
    """Fit each method on each run's validation data, and score it on the run's test domain.

    For each run, a fresh copy of a method gets ``fit(validation, labels)`` and then ``predict_proba(test)``. Both are
    `Outputs`, which `numpy.asarray` and scikit-learn read as logits. What else it gets is decided by its track: see
    `ocdlib.evaluation.Method`. So an object that has ``settle``, such as ``AutoCalibrator()``, also gets the test rows
    without their labels, and a ``FewLabelCalibrator()`` is fitted on 25 of them, in five draws whose scores are
    averaged. The column ``access`` says so.

    You do see the scores: a method that you tune on them is target-informed. A method that needs a field which a run
    lacks is an error that names all three. `ocdlib.evaluation.applicable` lists the methods that suit some runs.

    Parameters
    ----------
    runs : Run or sequence of Run
        From `load_runs`, or your own.
    methods : str, object, list or dict
        Ids such as ``"ts"``, and objects with ``fit`` and ``predict_proba``. The keys of a dict name them.
    n_bins : int, default=10
        The number of bins of the ECE.
    binning : {"width", "mass"}, default="width"
        As in `ocdlib.metrics.ece`.

    Returns
    -------
    scores : DataFrame
        One row for each run and method. The run is named by ``benchmark``, ``profile``, ``augmentation``, ``source``,
        ``target`` and ``seed``, and has ``n`` test rows. ``access`` says what the ``method`` may see of the target. The
        scores are fractions: ``accuracy``, ``confidence``, ``ece``, ``classwise_ece``, ``nll`` and ``brier``.
        ``floor`` is the ECE that chance alone gives on these rows: `ocdlib.metrics.ece_floor` of the model at the
        temperature that suits the target best. It is the same for every method of a run.

    Examples
    --------
    >>> import ocdlib
    >>> run = ocdlib.Run(validation=[[2, 0]] * 100, validation_labels=[0, 0, 0, 1] * 25,
    ...                  test=[[2, 0]] * 10, test_labels=[0] * 6 + [1] * 4)
    >>> evaluate(run, ["none", "ts", ocdlib.FixedTemperature(5)])[["method", "confidence", "ece", "floor"]].round(2)
                 method  confidence   ece  floor
    0              none        0.88  0.28   0.12
    1                ts        0.75  0.15   0.12
    2  FixedTemperature        0.60  0.00   0.12
    """
    named = _titled(methods)
    rows = []
    for run in as_runs(runs):
        floor = chance_ece(run, n_bins, binning)
        for name, method in named.items():
            by_draw = []
            for _, is_scored, proba in draws(run, method):
                by_draw.append(score(run.test_labels[is_scored], proba, n_bins, binning))
            means = {metric: np.mean([scores[metric] for scores in by_draw]) for metric in by_draw[0]}
            keys = run.keys() | {"method": name, "access": method.access, "n": len(proba)}
            rows.append(keys | means | {"floor": floor})
    return TextTable(rows)


def score(labels: np.ndarray, proba: np.ndarray, n_bins: int = 10, binning: str = "width") -> dict[str, float]:
    """The scores in a row of `evaluate`."""
    classwise = metrics.classwise_ece(labels, proba, n_bins, binning=binning)
    return metrics.scores(labels, proba, n_bins, binning) | {"classwise_ece": classwise}


def predictions(runs: Runs, methods: Any) -> pd.DataFrame:
    """What one method or several say about each test example.

    Parameters
    ----------
    runs : Run or sequence of Run
    methods : str, object, list or dict
        As in `evaluate`.

    Returns
    -------
    predictions : DataFrame
        One row for each run, method and example. After the run's keys and the ``method`` come ``row``, the example's
        place in ``run.test``; its ``label`` and the ``prediction``, as class names; whether that is ``correct``; its
        ``confidence``; and a column ``proba_NAME`` for each class.

    Examples
    --------
    >>> import ocdlib
    >>> run = ocdlib.Run(validation=[[2, 0]] * 100, validation_labels=[0, 0, 0, 1] * 25,
    ...                  test=[[2, 0], [0, 4]], test_labels=["dog", "dog"], classes=["cat", "dog"])
    >>> predictions(run, "ts").loc[:, "label":].round(2)
      label prediction  correct  confidence  proba_cat  proba_dog
    0   dog        cat    False        0.75       0.75       0.25
    1   dog        dog     True        0.90       0.10       0.90
    """
    named = _titled(methods)
    parts = []
    for run in as_runs(runs):
        classes = np.array(run.classes)
        for name, method in named.items():
            proba = predict(run, method)
            chosen = proba.argmax(axis=1)
            examples = {
                "row": np.arange(len(proba)),
                "label": classes[run.test_labels],
                "prediction": classes[chosen],
                "correct": chosen == run.test_labels,
                "confidence": proba.max(axis=1),
            }
            by_class = {f"proba_{label}": column for label, column in zip(classes, proba.T, strict=True)}
            parts.append(pd.DataFrame(run.keys() | {"method": name} | examples | by_class))
    return TextTable(pd.concat(parts, ignore_index=True))


def _titled(methods: Any) -> dict[str, Method]:
    """Each method with its name as its title, so that an error calls it what the user did."""
    return {name: replace(method, title=name) for name, method in as_methods(methods).items()}


def chance_ece(run: Run, n_bins: int = 10, binning: str = "width") -> float:
    """The column ``floor`` of `evaluate`."""
    return metrics.ece_floor(softmax(run.test.logits, oracle_temperature(run)), n_bins, binning=binning)


def oracle_temperature(run: Run) -> float:
    """The T that minimises the NLL of a run's test rows, but for those whose true class is masked."""
    logits = run.test.logits
    labels = run.test_labels
    is_possible = centre(logits)[np.arange(len(labels)), labels] > MASKED
    return fit_temperature(logits[is_possible], labels[is_possible]) if is_possible.any() else 1.0
