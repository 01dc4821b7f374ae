"""A run: what one model said on validation data, and on one domain that it never saw."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ocdlib.core.checks import as_array, as_labels, as_list
from ocdlib.core.outputs import Outputs, as_outputs

KEYS = ["benchmark", "profile", "augmentation", "source", "target", "seed"]
VALIDATION_SHARE = 0.2


class Training(NamedTuple):
    """An unfitted scikit-learn classifier and the rows that a run's model was fitted on, for methods that refit it.

    Parameters
    ----------
    estimator : scikit-learn classifier
    features : ndarray of shape (n_samples, n_features)
    labels : ndarray of shape (n_samples,)
        Column numbers of the run's logits.
    domains : ndarray of shape (n_samples,)
    """

    estimator: Any
    features: np.ndarray
    labels: np.ndarray
    domains: np.ndarray


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Run:
    """What one model said on validation data, which a calibrator is fitted on, and on a test domain, which scores it.

    `load_runs` gives the book's runs. Make your own from any model's logits. Change one with `dataclasses.replace`.

    Parameters
    ----------
    validation, test : Outputs, or array-like of shape (n_samples, n_classes)
        An array holds logits.
    validation_labels, test_labels : array-like of shape (n_samples,)
        Column numbers, or members of ``classes``. The run keeps them as column numbers.
    benchmark : str, default="yours"
        The name of the data set.
    target : str, default="test"
        The name of the test domain.
    seed : int, default=0
        Tells apart models that were trained alike. Give them the same test rows in the same order.
    classes : sequence of length n_classes, default=()
        The class of each column. The run keeps them as text.
    profile : str, default=""
        The name of the model among those of its benchmark.
    augmentation : str, default="plain"
        The training variant, such as ``"mixstyle"`` or ``"focal"``.
    source : str, default=""
        The one domain that the model was trained on. It is empty if that was all but the target.
    training : Training, default=None
        Only for a model that can be refitted, such as a head on a frozen encoder.
    extras : dict of ndarray, default={}
        Further arrays of the run's record.
    header : dict, default={}
        How that record was made.

    Examples
    --------
    >>> Run(validation=[[2, 0], [0, 3]], validation_labels=["cat", "dog"], test=[[4, 0]], test_labels=["dog"],
    ...     classes=["cat", "dog"], benchmark="pets", target="night")
    Run(pets, target night, seed 0: 2 validation rows, 1 test rows)
    """

    validation: Outputs
    validation_labels: np.ndarray
    test: Outputs
    test_labels: np.ndarray
    benchmark: str = "yours"
    target: str = "test"
    seed: int = 0
    classes: Sequence[str] = ()
    profile: str = ""
    augmentation: str = "plain"
    source: str = ""
    training: Training | None = None
    extras: dict[str, np.ndarray] = field(default_factory=dict)
    header: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        classes = as_array([] if self.classes is None else self.classes).tolist()
        for part in ("validation", "test"):
            try:
                outputs = as_outputs(getattr(self, part))
                labels = _columns(getattr(self, f"{part}_labels"), outputs, classes)
            except ValueError as error:
                raise ValueError(f"In {part} and {part}_labels: {error}") from error
            object.__setattr__(self, part, outputs)
            object.__setattr__(self, f"{part}_labels", labels)
        n_classes = self.validation.shape[1]
        if self.test.shape[1] != n_classes:
            raise ValueError(f"test has {self.test.shape[1]} classes, but validation has {n_classes}.")
        names = [str(name) for name in classes or range(n_classes)]
        if len(names) != n_classes or len(set(names)) != n_classes:
            raise ValueError(f"classes must name each of the {n_classes} columns once, but is {names}.")
        object.__setattr__(self, "classes", names)
        for key in KEYS:
            if (value := getattr(self, key)) is None or value != value:  # pandas would leave it out of every group.
                raise ValueError(f"{key} is {value}. Give a value, or leave the argument out.")

    def __repr__(self) -> str:
        return f"Run({self.name}: {len(self.validation)} validation rows, {len(self.test)} test rows)"

    @property
    def name(self) -> str:
        augmentation = "" if self.augmentation == "plain" else self.augmentation
        source = f"source {self.source}" if self.source else ""
        parts = [self.benchmark, self.profile, augmentation, source, f"target {self.target}", f"seed {self.seed}"]
        return ", ".join(str(part) for part in parts if part)

    @property
    def model(self) -> str:
        """The domain that tells this run's model from the others of its seed."""
        return self.source or self.target

    def keys(self) -> dict[str, Any]:
        """What tells this run from others, as the first columns of `evaluate`."""
        return {key: getattr(self, key) for key in KEYS}


Runs = Run | Sequence[Run]


def as_runs(runs: Runs) -> list[Run]:
    listed = as_list(runs)
    if not listed:
        raise ValueError("There are no runs.")
    for run in listed:
        if not isinstance(run, Run):
            raise TypeError(f"runs must hold ocdlib.Run objects, as ocdlib.load_runs gives, but holds {run!r:.60}.")
    return listed


def case_keys(runs: pd.DataFrame) -> list[str]:
    """Of a frame with the keys of runs, the columns that name a case: one kind of model on one benchmark.

    They are ``benchmark``, and ``profile`` or ``augmentation`` if a benchmark has several. Only the models of one case
    may be pooled, as its seeds.
    """
    kinds = [key for key in ("profile", "augmentation") if key in runs]
    return ["benchmark", *(key for key in kinds if runs.groupby("benchmark")[key].nunique().max() > 1)]


def _columns(labels: Any, outputs: Outputs, classes: list[Any]) -> np.ndarray:
    """Numbers are column numbers, unless the classes are numbers too."""
    labels = as_array(labels)
    are_columns = labels.dtype.kind in "biuf" and all(isinstance(name, str) for name in classes)
    return as_labels(labels, outputs.shape, None if are_columns or not classes else classes)


def hold_out(domains: np.ndarray, labels: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """A mask of the rows whose group is among the lowest fifth in some domain and class.

    The rows of a group share one of ``ranks``, which should be in a random order.
    """
    held_out: list[object] = []
    for _, cell in pd.Series(ranks).groupby([domains, labels]):
        distinct = np.unique(cell)
        held_out.extend(distinct[: round(VALIDATION_SHARE * len(distinct))])
    return pd.Series(ranks).isin(held_out).to_numpy()


def with_copies(groups: np.ndarray, contents: np.ndarray) -> np.ndarray:
    """A number for each row's group, where groups that hold a copy of the same content have become one."""
    group_numbers = pd.factorize(groups)[0]
    content_numbers = pd.factorize(contents)[0]
    n_rows = len(groups)
    links = coo_array((np.ones(n_rows), (group_numbers, n_rows + content_numbers)), shape=(2 * n_rows, 2 * n_rows))
    return connected_components(links, directed=False)[1][group_numbers]
