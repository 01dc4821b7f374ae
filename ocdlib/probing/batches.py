"""Read a user's batches, whatever their form, as calls of the model with their labels."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from inspect import Parameter, signature
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import Dataset, IterableDataset

from ocdlib.core.checks import as_array, as_domains
from ocdlib.probing.frozen import Call, summary, unwrapped

LABEL_KEYS = ("labels", "label")
DOMAIN_KEYS = ("domains", "domain")
FORMS = "(inputs, labels), (inputs, labels, domains), or a dict with the key 'labels'"


class Batch(NamedTuple):
    call: Call
    labels: Any
    domains: Any


class Validation:
    """Labelled batches that can be read many times, in one order: the inputs on disk, the labels in memory.

    A loader may shuffle, augment at random, or run only once.
    """

    def __init__(self, model: nn.Module, data: Iterable[Any]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._offsets: list[int] = []
        try:
            self._copy(read_batches(model, data, "data"))
        except BaseException:
            self._file.close()
            raise

    def _copy(self, batches: Iterable[Batch]) -> None:
        labels, domains = [], []
        for number, batch in enumerate(batches):
            labels.append(_checked_labels(batch, number))
            if batch.domains is not None:
                domains.append(_first_column(batch.domains))
            if domains and (len(domains) != len(labels) or len(domains[-1]) != len(labels[-1])):
                raise ValueError(f"Batch {number} needs a domain for each label, or else no batch may have domains.")
            self._offsets.append(self._file.tell())
            # A slice would be written with the whole tensor behind it.
            pickle.dump(batch.call.map(lambda tensor: tensor.detach().to("cpu", copy=True)), self._file)
        self.labels, self.batch_labels = np.concatenate(labels), labels
        self.domains = as_domains(np.concatenate(domains), len(self.labels)) if domains else None

    def __iter__(self) -> Iterator[Call]:
        for offset in self._offsets:
            self._file.seek(offset)
            yield pickle.load(self._file)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()


def read_batches(model: nn.Module, data: Iterable[Any], name: str) -> Iterator[Batch]:
    """Each batch that has rows, with None for labels or domains that it lacks."""
    if isinstance(data, Dataset) and not isinstance(data, IterableDataset):
        raise ValueError(f"{name} must yield batches, not single examples. Wrap a Dataset in a DataLoader.")
    if isinstance(data, Tensor | np.ndarray | Mapping) or not isinstance(data, Iterable):
        raise ValueError(f"{name} must yield batches, but is {summary(data)}. Put a single batch in a list.")
    parameters, is_empty = forward_parameters(model), True
    for item in data:
        if isinstance(item, Mapping):
            batch = _from_mapping(item, parameters)
        else:
            batch = _from_sequence(item if isinstance(item, tuple | list) else [item], parameters)
        if not any(tensor.shape[:1] == (0,) for tensor in batch.call.tensors[:1]):
            is_empty = False
            yield batch
    if is_empty:
        raise ValueError(f"{name} has no batches. A generator is empty once it has been read.")


def forward_parameters(model: nn.Module) -> list[Parameter]:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, but is {summary(model)}.")
    forward: Any = unwrapped(model).forward
    if isinstance(forward, torch.ScriptMethod):
        return [Parameter(argument.name, Parameter.POSITIONAL_OR_KEYWORD) for argument in forward.schema.arguments[1:]]
    return list(signature(forward).parameters.values())


def _from_mapping(item: Mapping[str, Any], parameters: list[Parameter]) -> Batch:
    inputs = {key: value for key, value in item.items() if key not in (*LABEL_KEYS, *DOMAIN_KEYS)}
    tensors = [value for value in inputs.values() if isinstance(value, Tensor)]
    is_renamed = len(tensors) == 1 and len(_places(parameters)) > 0 and not _keywords(inputs, parameters)
    call = _call([tensors[0] if is_renamed else inputs], parameters)  # As {"image": ...} is for forward(x).
    return Batch(call, _lookup(item, LABEL_KEYS), _lookup(item, DOMAIN_KEYS))


def _from_sequence(items: Sequence[Any], parameters: list[Parameter]) -> Batch:
    """The labels are the first item, after those that the model requires, that has one value a row."""
    places = _places(parameters)
    is_packed = bool(items) and isinstance(items[0], Mapping | tuple | list)
    n_required = 1 if is_packed else max(1, sum(place.default is Parameter.empty for place in places))
    later = range(n_required, min(len(items), len(places) + 1))
    n_inputs = next((at for at in later if getattr(items[at], "shape", ())[1:] in ((), (1,))), n_required)
    labels, metadata = [*items[n_inputs:], None, None][:2]
    domains = _lookup(metadata, DOMAIN_KEYS) if isinstance(metadata, Mapping) else metadata
    return Batch(_call(items[:n_inputs], parameters), labels, domains)


def _call(inputs: Sequence[Any], parameters: list[Parameter]) -> Call:
    """A lone dict or tuple is spread over the model's arguments if it has them, and is its one argument if not."""
    match inputs:
        case [Mapping() as named]:
            keywords = _keywords(named, parameters)
            return Call((), keywords) if keywords else Call((dict(named),), {})
        case [[Tensor(), *_] as several] if len(several) <= len(_places(parameters)) > 1:
            return Call(tuple(several), {})
    return Call(tuple(inputs), {})


def _keywords(named: Mapping[str, Any], parameters: list[Parameter]) -> dict[str, Any]:
    """What the model takes of ``named``. Columns such as the raw text are left out."""
    names = {parameter.name for parameter in parameters}
    takes_any = any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters)
    if not names & set(named) and _places(parameters):
        return {}
    return {key: value for key, value in named.items() if key in names or (takes_any and isinstance(value, Tensor))}


def _places(parameters: list[Parameter]) -> list[Parameter]:
    return [each for each in parameters if each.kind in (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)]


def _lookup(item: Mapping[str, Any], keys: Sequence[str]) -> Any:
    return next((item[key] for key in keys if key in item), None)


def _first_column(metadata: Any) -> np.ndarray:
    """Of several columns the first is the domain, as in WILDS. A loader may also give them as a list of columns."""
    is_list_of_columns = isinstance(metadata, list | tuple) and metadata and np.ndim(as_array(metadata[0]))
    columns = np.atleast_1d(as_array(metadata[0] if is_list_of_columns else metadata))
    return columns.reshape(len(columns), -1)[:, 0]


def _checked_labels(batch: Batch, number: int) -> np.ndarray:
    if batch.labels is None:
        raise ValueError(
            f"Batch {number} has no labels: it must be {FORMS}. Put a single batch in a list: [(inputs, labels)]."
        )
    labels = as_array(batch.labels)
    if labels.dtype.kind not in "biuf":
        raise ValueError(f"Labels must be column numbers of the logits, not values such as {str(labels.flat[0])!r}.")
    if not labels.ndim:
        raise ValueError(f"Batch {number} is a single example. Wrap a Dataset in a DataLoader.")
    if labels.size != len(labels):
        raise ValueError(
            f"Batch {number}'s labels have shape {labels.shape}, but each row needs one class. "
            "For one-hot labels, pass labels.argmax(dim=1)."
        )
    if batch.call.has_images and len(batch.call.images) != len(labels):
        raise ValueError(f"Batch {number} needs a label for each image, but has {len(labels)} for {batch.call}.")
    return labels.ravel()
