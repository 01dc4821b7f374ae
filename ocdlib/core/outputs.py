"""What a frozen model said about some examples."""

from collections.abc import Mapping
from copy import copy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ocdlib.core.checks import (
    as_domains,
    as_finite,
    as_floats,
    as_logits,
    as_probabilities,
    check_choice,
    check_length,
    check_number,
    refuse_probabilities,
)

DEFAULT_FLOOR = 1e-3
# What `ocdlib.calibrate` can measure, by name: the argument of `Outputs` that holds it, and what it is.
FIELDS = {
    "domains": ("domains", "the source domain of each example"),
    "features": ("features", "the model's pooled penultimate features"),
    "style": ("views", "the logits of each image in the style of another of its class"),
    "content": ("views", "the logits of another image of the same class in each image's style"),
    "partner": ("views", "the logits of another image of the same class"),
    "noise": ("views", "the logits under rising levels of pixel noise"),
    "domain_styles": ("views", "the logits of each image in each source domain's mean style"),
    "cluster_styles": ("views", "the logits of each image in the mean styles of clusters of validation images"),
    "moved": ("views", "the logits of each image after a flip or a small shift"),
    "train": ("distances", "the squared distance to the tenth nearest training image, by stage and in the logits"),
    "validation": (
        "distances",
        "the squared distance to the tenth nearest validation image, by stage and in the logits",
    ),
}
# The views that it cannot measure, since they take other models or other inputs.
GIVEN_FIELDS = {
    "seeds": ("views", "the logits of other models for the same rows"),
    "second": ("views", "the logits of a second model for the same rows"),
    "unrelated": ("views", "the model's logits on inputs of none of its classes, as many as there are rows"),
}


class Outputs:
    """What a frozen model said about n examples. It holds no labels, so a calibrator cannot see the target's.

    Only ``logits`` is required. A calibrator that needs more says what. Arrays may be lists, DataFrames or tensors.

    Parameters
    ----------
    logits : array-like of shape (n_samples, n_classes), (n_samples,) or (n_samples, 1)
        For probabilities, use `from_probabilities`. ``-inf`` masks a class, as a probability of 0 does. A binary
        model's one sigmoid logit z becomes the columns [0, z].
    domains : array-like of shape (n_samples,), optional
        The name or number of each row's domain.
    features : array-like of shape (n_samples, n_features), optional
        The model's penultimate features.
    views : dict of array-like of shape (n_draws, n_samples, n_classes), optional
        The logits of altered inputs.
    distances : dict of array-like of shape (n_samples, n_stages), optional
        The squared distances to sets of reference images.

    Attributes
    ----------
    kind : {"logits", "probabilities"}
        What they were made from. A calibrator reads later bare arrays as the kind that it was fitted on.

    Examples
    --------
    >>> outputs = Outputs([[2, 0], [0, 1], [3, 3]], domains=["photo", "photo", "sketch"])
    >>> outputs[outputs.domains == "photo"]
    Outputs(2 rows, 2 classes, domains)
    """

    xp = np  # The library of its arrays, for a calibrator that `is_exportable`.
    kind = "logits"
    floor = 0.0  # That of `from_probabilities`.

    def __init__(
        self,
        logits: ArrayLike,
        domains: ArrayLike | None = None,
        features: ArrayLike | None = None,
        views: Mapping[str, ArrayLike] | None = None,
        distances: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        self.logits = as_logits(logits)
        refuse_probabilities(self.logits)
        self.domains = None if domains is None else as_domains(domains, len(self))
        self.features = None if features is None else self._rows(features, "features")
        self.views = self._views(views or {})
        self.distances = {name: self._rows(rows, f"distances[{name!r}]") for name, rows in (distances or {}).items()}

    @classmethod
    def from_probabilities(cls, proba: ArrayLike, floor: float = DEFAULT_FLOOR, **fields: Any) -> "Outputs":
        """Outputs whose logits are the logarithms of probabilities.

        A probability of exactly 0 marks an absent option, and stays 0. But a forest or a rounded file also gives 0 to
        classes that do occur. A calibrator that meets such a label in ``fit`` clips every 0 to ``floor``.

        Parameters
        ----------
        proba : array-like of shape (n_samples, n_classes), or (n_samples,) for the positive class
        floor : float, default=1e-3
            What a 0 is clipped to, or half of its row's smallest other probability if that is less, so that no class
            overtakes another.
        **fields
            The other arguments of `Outputs`.

        Returns
        -------
        outputs : Outputs

        Examples
        --------
        >>> Outputs.from_probabilities([[0.5, 0.5], [1.0, 0.0]]).logits.round(2)
        array([[-0.69, -0.69],
               [ 0.  ,  -inf]])
        """
        check_number(floor, "floor", 0, 0.5)
        if as_floats(proba, "proba", ndim=(1, 2)).shape[1:] in ((), (1,)):
            positive = as_probabilities(proba, ndim=1)
            proba = np.column_stack([1 - positive, positive])
        with np.errstate(divide="ignore"):
            outputs = cls(np.log(as_probabilities(proba)), **fields)
        outputs.kind = "probabilities"
        outputs.floor = floor
        return outputs

    def gives_zero_to(self, labels: np.ndarray) -> bool:
        """Whether any row gives a probability of 0 to its label."""
        return bool(np.isneginf(self.logits[np.arange(len(labels)), labels]).any())

    def clip_zeros(self, floor: float = 0.0) -> "Outputs":
        """With each probability of 0 raised to the floor of `from_probabilities`, or else to this ``floor``."""
        if not (self.floor or floor):
            return self
        if self.floor:
            level = np.log(self.floor)
        else:  # Logits are log-probabilities only up to a constant in each row.
            level = np.log(floor) + np.logaddexp.reduce(self.logits, axis=1, keepdims=True)
        is_zero = np.isneginf(self.logits)
        smallest = self.logits.min(axis=1, keepdims=True, where=~is_zero, initial=np.inf)
        raised = np.minimum(level, smallest - np.log(2)).astype(self.logits.dtype)
        clipped = copy(self)
        clipped.logits = np.where(is_zero, raised, self.logits)
        return clipped

    def with_views(self, views: Mapping[str, ArrayLike]) -> "Outputs":
        """A copy that also has these views."""
        extended = copy(self)
        extended.views = self.views | self._views(views)
        return extended

    def __len__(self) -> int:
        return len(self.logits)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.logits.shape

    def __getitem__(self, rows: Any) -> "Outputs":
        """The outputs of some rows, picked by a slice, a mask or positions."""
        if isinstance(rows, tuple) and rows[1:] == (...,):  # This is how scikit-learn picks rows.
            rows = rows[0]
        if isinstance(rows, tuple | int):
            raise TypeError("Outputs picks whole rows, by a slice, a mask or a list. For anything else, index .logits.")
        picked = copy(self)
        picked.logits = as_floats(self.logits[rows], "logits")
        picked.domains = None if self.domains is None else self.domains[rows]
        picked.features = None if self.features is None else self.features[rows]
        picked.views = {name: view[:, rows] for name, view in self.views.items()}
        picked.distances = {name: distance[rows] for name, distance in self.distances.items()}
        return picked

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """To NumPy and scikit-learn, outputs are their logits."""
        return np.array(self.logits, dtype, copy=copy)

    def __repr__(self) -> str:
        return f"Outputs({', '.join([f'{len(self)} rows', f'{self.logits.shape[1]} classes', *self.fields()])})"

    def fields(self) -> dict[str, Any]:
        """Everything beyond the logits, by name."""
        single = {"domains": self.domains, "features": self.features}
        return {name: value for name, value in single.items() if value is not None} | self.views | self.distances

    def require(self, name: str, columns: int | None = None) -> Any:
        """The field, view or distance called ``name``, or an error that says how to get it."""
        if (value := self.fields().get(name)) is None:
            known = FIELDS | GIVEN_FIELDS
            check_choice(name, "The field", known | self.fields())
            argument, meaning = known[name]
            need = f"This calibrator needs {name!r}: {meaning}."
            if name in GIVEN_FIELDS:
                raise ValueError(f"{need} Pass ocdlib.Outputs(logits, views={{{name!r}: [other_logits]}}).")
            syntax = f"{name}=..." if argument == name else f"{argument}={{{name!r}: ...}}"
            raise ValueError(
                f"{need} Pass ocdlib.Outputs(logits, {syntax}), "
                "or let ocdlib.calibrate(model, data, method=...) measure it."
            )
        if columns is not None and value.shape[-1] != columns:
            raise ValueError(f"{name} has {value.shape[-1]} columns, but had {columns} in fit.")
        return value

    def floats(self, name: str, columns: int | None = None) -> Any:
        """The ``"logits"``, or a field that `require` finds, in float64."""
        return (self.logits if name == "logits" else self.require(name, columns)).astype(float, copy=False)

    def _rows(self, values: ArrayLike, name: str) -> np.ndarray:
        rows = as_finite(values, name)
        check_length(rows, name, len(self))
        return rows

    def _views(self, views: Mapping[str, ArrayLike]) -> dict[str, np.ndarray]:
        return {name: self._draws(view, f"views[{name!r}]") for name, view in views.items()}

    def _draws(self, values: ArrayLike, name: str) -> np.ndarray:
        draws = as_floats(values, f"{name}, of (draws, n, K),", ndim=3)
        for draw in draws:
            check_length(as_logits(draw, name), name, len(self))
        if draws.shape[2] != self.logits.shape[1]:
            raise ValueError(f"{name} has {draws.shape[2]} classes, but logits has {self.logits.shape[1]}.")
        return draws


def as_outputs(outputs: Outputs | ArrayLike, kind: str = "logits", floor: float = DEFAULT_FLOOR) -> Outputs:
    """`Outputs` as they are, and a bare array as scores of this ``kind``.

    Log-probabilities, such as the ``logits`` of `Outputs.from_probabilities`, are always read as logits: no row of
    them could be a row of probabilities.
    """
    if isinstance(outputs, Outputs):
        return outputs
    if kind == "logits":
        return Outputs(outputs)
    scores = as_floats(outputs, "proba", ndim=(1, 2))
    if scores.ndim == 2 and scores.shape[1] > 1 and scores.max() <= 0 and (scores.min(axis=1) < 0).all():
        return Outputs(scores)
    try:
        return Outputs.from_probabilities(scores, floor)
    except ValueError as error:
        raise ValueError(
            f"{error} The calibrator is fitted on probabilities, so it reads a bare array as such. "
            "For logits, pass ocdlib.Outputs(logits)."
        ) from None
