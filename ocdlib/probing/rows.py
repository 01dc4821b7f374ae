"""Cut inputs that a user gives all at once, as in scikit-learn, into the batches that a loader would give."""

from collections.abc import Iterable, Mapping
from inspect import Parameter
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.utils import gen_batches
from torch import Tensor, nn

from ocdlib.core.checks import as_array, as_domains, check_length
from ocdlib.probing.batches import Batch, as_batch, forward_parameters, positional
from ocdlib.probing.frozen import summary

BATCH_SIZE = 64
ARRAYS = Tensor | np.ndarray | pd.DataFrame | pd.Series


def as_pair(data: Any) -> tuple[Any, Any] | None:
    """``data`` as inputs and labels, if it is that. The second of two labelled batches is never a column of values."""
    if not (isinstance(data, tuple | list) and len(data) == 2):
        return None
    inputs, labels = data
    return (inputs, labels) if isinstance(labels, ARRAYS) or _is_values(labels) else None


def labelled_batches(model: nn.Module, data: Any, domains: Any = None) -> Iterable[Any]:
    """The batches of a pair of inputs and labels. Batches stay as they are."""
    if (pair := as_pair(data)) is not None:
        return _cut(model, *pair, domains)
    if domains is not None:
        raise ValueError("domains=... goes with a pair (X, y). Let batches yield (inputs, labels, domains).")
    return data


def unlabelled_batches(model: nn.Module, data: Any) -> Iterable[Any]:
    """The batches of inputs. Batches stay as they are."""
    n_required = sum(place.default is Parameter.empty for place in positional(forward_parameters(model)))
    is_arguments = isinstance(data, tuple) and n_required > 1 and all(isinstance(each, ARRAYS) for each in data)
    return _cut(model, data) if isinstance(data, ARRAYS | Mapping) or is_arguments or _is_values(data) else data


def _is_values(data: Any) -> bool:
    """Whether it is a list of numbers or of texts, or a list of lists of numbers."""
    if not isinstance(data, list | tuple | range) or not len(data):
        return False
    first = data[0]
    return isinstance(first, str) or isinstance(
        first[0] if isinstance(first, list) and first else first, Number | np.bool
    )


def _cut(model: nn.Module, inputs: Any, labels: Any = None, domains: Any = None) -> list[Batch]:
    parameters = forward_parameters(model)
    dtype = next((each.dtype for each in model.parameters() if each.is_floating_point()), torch.get_default_dtype())
    if isinstance(inputs, Mapping):  # Columns of text, such as the sentences themselves, are left out.
        whole = as_batch({key: _tensor(each, dtype) for key, each in inputs.items() if not _is_text(each)}, parameters)
    elif isinstance(inputs, tuple | list) and not _is_values(inputs):
        whole = as_batch([tuple(_tensor(each, dtype) for each in inputs)], parameters)
    else:
        whole = as_batch([_tensor(inputs, dtype)], parameters)
    n_rows = next((len(tensor) for tensor in whole.call.tensors if tensor.ndim), 0)
    if not n_rows:
        raise ValueError("The inputs have no rows.")
    if labels is not None:
        check_length(labels := as_array(labels), "y", n_rows)
    domains = None if domains is None else as_domains(domains, n_rows)
    return [
        Batch(whole.call.rows(rows, n_rows), *(None if each is None else each[rows] for each in (labels, domains)))
        for rows in gen_batches(n_rows, BATCH_SIZE)
    ]


def _is_text(values: Any) -> bool:
    return isinstance(values, list | tuple | np.ndarray | pd.Series) and isinstance(next(iter(values), None), str)


def _tensor(values: Any, dtype: torch.dtype) -> Any:
    """A tensor stays as it is. Floats from NumPy get the type of the model's weights."""
    if not isinstance(values, np.ndarray | pd.DataFrame | pd.Series | list | tuple):
        return values
    if _is_text(values):
        raise ValueError(
            "A torch module takes tensors, not texts. Pass tokenizer(texts, padding=True, truncation=True), or "
            "calibrate a transformers.pipeline in place of its model."
        )
    try:
        tensor = torch.tensor(np.ascontiguousarray(values))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The inputs must be numbers, as many in each row, but {summary(values)} among them is not. "
            "A tokenizer needs padding=True."
        ) from error
    return tensor.to(dtype) if tensor.is_floating_point() else tensor
