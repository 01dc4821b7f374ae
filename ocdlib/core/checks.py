"""Turn what users pass into plain arrays, or say what is wrong with it and in which row."""

import difflib
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np

SUM_TOLERANCE = 0.011  # Admits probabilities that were rounded for printing, or held in 16 bits.
FEWEST_TELLING_ROWS = 20  # Fewer rows of logits may look like probabilities by chance.


def as_array(values: Any) -> np.ndarray:
    """An array from a list, a DataFrame, or a torch tensor of any type on any device."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        if values.is_floating_point() and values.element_size() < 4:
            values = values.double()
    return np.asarray(values)


def as_list(values: Any) -> list[Any]:
    """A list, also from one value: ``"pacs"`` means ``["pacs"]``, and not its four letters."""
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]


def refuse_rows(bad: np.ndarray | np.bool, name: str, problem: str, values: np.ndarray) -> None:
    """Raise for the first row of ``values`` in which ``bad`` is true."""
    if bad.any():
        row = np.argwhere(bad)[0, 0]
        shown = np.array2string(np.asarray(values[row]), threshold=8, separator=", ")
        raise ValueError(f"{name} {problem} in row {row}: {shown}.")


def check_length(values: np.ndarray, name: str, n_rows: int) -> None:
    if len(values) != n_rows:
        raise ValueError(
            f"{name} has {len(values)} rows where {n_rows} are expected: "
            f"row {min(len(values), n_rows)} has no counterpart."
        )


def as_floats(values: Any, name: str, ndim: int | tuple[int, ...] = 2) -> np.ndarray:
    """A float array with rows. float32 stays as it is, to spare large inputs a copy; the rest becomes float64."""
    try:
        array = as_array(values)
        array = array if array.dtype == np.float32 else array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers only, the same count in each row: {error}.") from error
    if array.ndim and not len(array):
        raise ValueError(f"{name} has no rows.")
    allowed = (ndim,) if isinstance(ndim, int) else ndim
    if array.ndim not in allowed:
        dimensions = " or ".join(map(str, allowed)) + (" dimension" if ndim == 1 else " dimensions")
        raise ValueError(f"{name} has shape {array.shape}, but needs {dimensions}.")
    return array


def as_finite(values: Any, name: str) -> np.ndarray:
    array = as_floats(values, name)
    refuse_rows(~np.isfinite(array), name, "is not finite", array)
    return array


def rounding_error(values: Any) -> float:
    """The largest relative error of storing a number in the type of ``values``.

    It is at least that of float32, since many a float64 was once one.
    """
    kind = str(getattr(values, "dtype", "")).removeprefix("torch.")
    return 2.0 ** -{"bfloat16": 8, "float16": 11}.get(kind, 24)


def as_logits(values: Any, name: str = "logits") -> np.ndarray:
    """(n, K) logits. ``-inf`` masks a class. One sigmoid logit z a row becomes the columns [0, z]."""
    logits = as_floats(values, name, ndim=(1, 2))
    if logits.shape[1:] in ((), (1,)):
        logits = np.column_stack([np.zeros(len(logits), logits.dtype), logits])
    if not np.isfinite(logits).all():
        refuse_rows(np.isnan(logits) | np.isposinf(logits), name, "has NaN or +inf", logits)
        refuse_rows(np.isneginf(logits).all(axis=1), name, "masks every class", logits)
    return logits


def refuse_probabilities(logits: np.ndarray, fewest_rows: int = FEWEST_TELLING_ROWS) -> None:
    """Refuse logits that are plainly probabilities. Rows may sum to 1 by chance if there are under ``fewest_rows``."""
    if not (logits[0].min() >= 0 and logits.min() >= 0 and 0 < logits.max() <= 1):  # The first row mostly settles it.
        return
    if logits.shape[1] == 2 and not logits[:, 0].any():
        symptom = "all lie between 0 and 1"
        is_telling = len(logits) >= FEWEST_TELLING_ROWS
    else:
        sums_to_1 = (abs(logits.sum(axis=1) - 1) <= SUM_TOLERANCE * np.sqrt(logits.shape[1])).all()
        symptom = "sum to 1 in every row"
        is_telling = sums_to_1 and len(logits) >= fewest_rows
    if is_telling:
        raise ValueError(
            f"These logits {symptom}, so they look like probabilities. Pass the scores from before the softmax or "
            "sigmoid, or ocdlib.Outputs.from_probabilities(proba). If they are logits, give a column for each class "
            "and add 1 to all, which changes no probability."
        )


def as_probabilities(values: Any, name: str = "proba", ndim: int = 2) -> np.ndarray:
    """(n, K) probabilities whose rows sum to one or, with ``ndim=1``, those of the positive class."""
    proba = as_floats(values, name, ndim=(1, 2))
    is_one_column = proba.shape[1:] in ((), (1,))
    if ndim == 2 and is_one_column:
        raise ValueError(
            f"{name} has shape {proba.shape}, but needs 2 dimensions, with a column for each class. If it is the "
            "probability p of class 1, pass the columns [1 - p, p]."
        )
    if ndim == 1 and not is_one_column:
        raise ValueError(f"{name} has shape {proba.shape}, but needs 1 dimension: the positive class's column alone.")
    proba = proba.ravel() if ndim == 1 else proba
    if not (proba.min(initial=0) >= 0 and proba.max(initial=1) <= 1):
        refuse_rows(~((proba >= 0) & (proba <= 1)), name, "is not a probability between 0 and 1", proba)
    if ndim == 1:
        return proba.astype(np.float64, copy=False)
    refuse_rows(abs(proba.sum(axis=1) - 1) > SUM_TOLERANCE, name, "does not sum to 1", proba)
    return proba


def as_column(values: Any, name: str, n_rows: int) -> np.ndarray:
    """One value a row, none of them missing."""
    column = as_array(values)
    if column.ndim == 2 and column.shape[1] == 1:
        column = column[:, 0]
    if column.ndim != 1:
        raise ValueError(f"{name} has shape {column.shape}, but needs one value a row.")
    check_length(column, name, n_rows)
    if column.dtype == object:
        from pandas import isna  # Arrays of numbers are checked without loading pandas.

        refuse_rows(isna(column), name, "is missing", column)
    if column.dtype.kind == "f":
        refuse_rows(np.isnan(column), name, "is missing", column)
        refuse_rows(np.isinf(column), name, "contains infinity", column)
    return column


def as_domains(values: Any, n_rows: int) -> np.ndarray:
    """Domain names or numbers. A column that mixes types becomes text, so that it sorts."""
    domains = as_column(values, "domains", n_rows)
    if domains.dtype == object and all(isinstance(name, Real) for name in domains):
        domains = np.array(domains.tolist())
    return domains.astype(str) if domains.dtype == object else domains


def domain_positions(domains: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Each row's position among the ``known`` domains, or -1. The numbers 1 and 1.0 both match the text "1"."""
    names, rows = np.unique(domains, return_inverse=True)
    if (names.dtype.kind == "U") != (known.dtype.kind == "U"):
        names, known = (np.array([str(name).removesuffix(".0") for name in each], str) for each in (names, known))
    is_same = names[:, None] == known
    return np.where(is_same.any(axis=1), is_same.argmax(axis=1), -1)[rows]


def refuse_several_labels(y: Any) -> None:
    """Refuse a table of labels, unless it has a single 1 in each row."""
    table = y.toarray() if hasattr(y, "toarray") else as_array(y)
    if table.ndim == 2 and table.shape[1] > 1 and not ((table != 0).sum(axis=1) == 1).all():
        raise ValueError(
            f"y has shape {table.shape}, and not one label in each row, so the task is multi-label. Calibrate each "
            "column k as a task of two classes: y[:, k], with that column's scores or a classifier of its own."
        )


def as_labels(y: Any, shape: tuple[int, ...], classes: Any = None) -> np.ndarray:
    """For each row of scores of ``shape``, the column of its true class."""
    n_rows, n_classes = shape
    refuse_several_labels(y)
    if (y := as_array(y)).shape[1:] == (n_classes,):
        raise ValueError(
            f"y has shape {y.shape}, but needs one label a row. For one-hot labels, pass y.argmax(axis=1)."
        )
    y = as_column(y, "y", n_rows)
    if classes is not None:
        import pandas as pd

        index = pd.Index(as_array(classes))
        if len(index) != n_classes or not index.is_unique:
            raise ValueError(f"classes must name each of the {n_classes} columns once, but is {index.tolist()}.")
        # pandas tells True from 1, where Python and NumPy do not.
        index, given = (each.astype(int) if each.dtype == bool else each for each in (index, pd.Index(y)))
        labels = index.get_indexer(given)
        refuse_rows(labels < 0, "y", f"is none of the classes {as_array(classes).tolist()}", y)
        return labels
    if y.dtype == object:
        y = np.array(y.tolist())
    if y.dtype.kind not in "biuf":
        raise ValueError(f"y holds names such as {str(y[0])!r}. Pass classes=[...] in the order of the columns.")
    refuse_rows((y < 0) | (y >= n_classes) | (y % 1 != 0), "y", f"is not a class from 0 to {n_classes - 1}", y)
    return y.astype(np.intp, copy=False)


def as_weights(values: Any, n_rows: int) -> np.ndarray:
    weights = as_floats(as_column(values, "sample_weight", n_rows), "sample_weight", ndim=1).astype(float)
    refuse_rows(weights < 0, "sample_weight", "is negative", weights)
    if not weights.any():
        raise ValueError("sample_weight is zero in every row.")
    return weights


def check_choice(value: Any, name: str, choices: Collection[Any]) -> None:
    if value not in list(choices):
        raise ValueError(f"{name} is {value!r}, but must be one of {', '.join(map(repr, choices))}.")


def suggestion(name: object, known: Iterable[str]) -> str:
    """A sentence to follow an error about an unknown name, or nothing if no known one is close."""
    return "".join(f" Did you mean {close!r}?" for close in difflib.get_close_matches(str(name), list(known), 1))


def check_number(value: Any, name: str, low: float = 0, high: float = np.inf) -> None:
    if not isinstance(value, Real) or not (low <= float(value) <= high and np.isfinite(float(value))):
        span = f"from {low:g} to {high:g}" if np.isfinite(high) else f"of {low:g} or more"
        raise ValueError(f"{name} is {value!r}, but must be a finite number {span}.")


def check_count(value: Any, name: str, low: int = 1) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < low:
        raise ValueError(f"{name} is {value!r}, but must be a whole number of {low} or more.")
