"""Read a user's batches, whatever their form, as calls of the model with their labels.

A calibrator learns the class prior of its validation rows. So a loader that resamples them is refused, on any of three
kinds of evidence: the weights of its sampler, class counts unlike its dataset's, or a rare class whose rows repeat.
"""

import hashlib
import pickle
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from inspect import Parameter, signature
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from scipy.stats import chi2_contingency
from torch import Tensor, nn
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    Dataset,
    DistributedSampler,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

from ocdlib.core.checks import as_array, as_domains
from ocdlib.probing.frozen import Call, summary, unwrapped

LABEL_KEYS = ("labels", "label")
DOMAIN_KEYS = ("domains", "domain")
FORMS = "(inputs, labels), (inputs, labels, domains), or a dict with the key 'labels'"

REFERENCE_ROWS = 2000  # Read from a dataset, to compare its class counts with those that a custom sampler draws.
SIGNIFICANCE = 0.001  # Of that comparison.
# Discrete inputs repeat by nature, but then many rows of every class still come once, or few rows of any class do.
FEWEST_DISTINCT_ROWS = 10
# Shares of a class's distinct rows that come once.
FEW_SINGLETONS = 0.25
MANY_SINGLETONS = 2 / 3


class Batch(NamedTuple):
    call: Call
    labels: Any
    domains: Any


class Validation:
    """Labelled batches that can be read many times, in one order: the inputs on disk, the labels in memory.

    A loader may shuffle, augment at random, or run only once. The file has no name, so the operating system frees it
    even if the process is killed.
    """

    def __init__(self, model: nn.Module, data: Iterable[Any]) -> None:
        refuse_weighted_sampler(data, "data")
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._offsets: list[int] = []
        self._row_hashes: list[bytes] = []
        try:
            self._copy(read_batches(model, data, "data"))
            _refuse_other_class_counts(model, data, self.labels)
            _refuse_oversampled_class(self._row_hashes, self.labels)
        except BaseException:
            with suppress(OSError):  # Closing tries a failed write again.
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
            # A slice would be written with the whole tensor behind it.
            call = batch.call.map(lambda tensor: tensor.detach().to("cpu", copy=True))
            self._write(call)
            self._row_hashes += _hash_rows(call, len(labels[-1]))
        self.batch_labels = labels
        self.labels = np.concatenate(labels)
        self.domains = as_domains(np.concatenate(domains), len(self.labels)) if domains else None

    def _write(self, call: Call) -> None:
        self._offsets.append(self._file.tell())
        try:
            pickle.dump(call, self._file)
            self._file.flush()
        except OSError as error:
            raise OSError(
                f"The validation inputs cannot be kept in the temporary folder {tempfile.gettempdir()}: "
                f"{error.strerror}. Make room there, set TMPDIR to another folder, or pass fewer batches."
            ) from error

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
        raise ValueError(f"{name} must be a pair (inputs, labels) or yield batches, but is {summary(data)}.")
    parameters = forward_parameters(model)
    is_empty = True
    for item in data:
        batch = item if isinstance(item, Batch) else as_batch(item, parameters)
        if not any(tensor.shape[:1] == (0,) for tensor in batch.call.tensors[:1]):
            is_empty = False
            yield batch
    if is_empty:
        raise ValueError(f"{name} has no batches. A generator is empty once it has been read.")


def forward_parameters(model: nn.Module) -> list[Parameter]:
    if not isinstance(model, nn.Module):
        raise TypeError(
            "model must be a fitted scikit-learn classifier, a torch.nn.Module or a transformers.Pipeline, "
            f"but is {summary(model)}."
        )
    forward: Any = unwrapped(model).forward
    if isinstance(forward, torch.ScriptMethod):
        return [Parameter(argument.name, Parameter.POSITIONAL_OR_KEYWORD) for argument in forward.schema.arguments[1:]]
    return list(signature(forward).parameters.values())


def as_batch(item: Any, parameters: list[Parameter]) -> Batch:
    if isinstance(item, Mapping):
        return _from_mapping(item, parameters)
    return _from_sequence(item if isinstance(item, tuple | list) else [item], parameters)


def _from_mapping(item: Mapping[str, Any], parameters: list[Parameter]) -> Batch:
    inputs = {key: value for key, value in item.items() if key not in (*LABEL_KEYS, *DOMAIN_KEYS)}
    tensors = [value for value in inputs.values() if isinstance(value, Tensor)]
    is_renamed = len(tensors) == 1 and len(positional(parameters)) > 0 and not _keywords(inputs, parameters)
    call = _call([tensors[0] if is_renamed else inputs], parameters)  # As {"image": ...} is for forward(x).
    return Batch(call, _lookup(item, LABEL_KEYS), _lookup(item, DOMAIN_KEYS))


def _from_sequence(items: Sequence[Any], parameters: list[Parameter]) -> Batch:
    """The labels are the first item, after those that the model requires, that has one value a row."""
    places = positional(parameters)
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
        case [[Tensor(), *_] as several] if len(several) <= len(positional(parameters)) > 1:
            return Call(tuple(several), {})
    return Call(tuple(inputs), {})


def _keywords(named: Mapping[str, Any], parameters: list[Parameter]) -> dict[str, Any]:
    """What the model takes of ``named``. Columns such as the raw text are left out."""
    names = {parameter.name for parameter in parameters}
    takes_any = any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters)
    if not names & set(named) and positional(parameters):
        return {}
    return {key: value for key, value in named.items() if key in names or (takes_any and isinstance(value, Tensor))}


def positional(parameters: list[Parameter]) -> list[Parameter]:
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
            f"Batch {number} has no labels: it must be {FORMS}. Give all rows at once as the pair (inputs, labels)."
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


def refuse_weighted_sampler(data: Iterable[Any], name: str) -> None:
    """Refuse a loader whose ``WeightedRandomSampler`` draws some rows more often than others."""
    for sampler in _samplers(_find_loader(data)):
        if isinstance(sampler, WeightedRandomSampler):
            weights = sampler.weights[sampler.weights > 0]
            is_permutation = not sampler.replacement and sampler.num_samples >= len(weights)
            if len(weights.unique()) > 1 and not is_permutation:
                raise _resampling_error(name, "Its WeightedRandomSampler draws some rows more often than others.")


def _refuse_other_class_counts(model: nn.Module, data: Iterable[Any], labels: np.ndarray) -> None:
    """Refuse a custom sampler if a chi-squared test tells the labels that it drew from those of its dataset."""
    loader = _find_loader(data)
    if loader is None or all(map(_is_plain, _samplers(loader))):
        return
    try:
        reference = _dataset_labels(model, loader)
    except Exception:  # The dataset may take only the keys of its own sampler, so it offers nothing to compare with.
        return
    is_drawn = np.repeat([True, False], [len(labels), len(reference)])
    counts = pd.crosstab(is_drawn, np.concatenate([labels, reference]).astype(float))
    if chi2_contingency(counts).pvalue < SIGNIFICANCE:
        shares = counts.div(counts.sum(axis=1), axis=0)
        label = (shares.loc[True] - shares.loc[False]).idxmax()
        raise _resampling_error(
            "data",
            f"Its sampler draws class {label:g} in {shares[label][True]:.1%} of rows, where its dataset has "
            f"{shares[label][False]:.1%}.",
        )


def _refuse_oversampled_class(row_hashes: list[bytes], labels: np.ndarray) -> None:
    """Refuse batches that repeat nearly all rows of a rarer class, and few of the commonest. This needs no loader."""
    if len(row_hashes) != len(labels):
        return
    copies = pd.DataFrame({"label": labels.astype(float), "row": row_hashes}).value_counts()
    n_distinct = copies.groupby("label").size()
    singletons = (copies == 1).groupby("label").mean()
    is_oversampled = (singletons < FEW_SINGLETONS) & (n_distinct >= FEWEST_DISTINCT_ROWS)
    if is_oversampled.any() and singletons[n_distinct.idxmax()] > MANY_SINGLETONS:
        label = is_oversampled.idxmax()
        raise _resampling_error(
            "data",
            f"Its {np.sum(labels == label):,} rows of class {label:g} are copies of only {n_distinct[label]:,}, "
            f"while most rows of class {n_distinct.idxmax():g} come once.",
        )


def _resampling_error(name: str, evidence: str) -> ValueError:
    return ValueError(
        f"{name} resamples its rows, so the probabilities would be calibrated for the wrong mix of classes. {evidence} "
        "Pass a loader that gives each row once, without that sampler: DataLoader(dataset, batch_size=...). For part "
        "of a dataset, use torch.utils.data.Subset."
    )


def _find_loader(data: Iterable[Any]) -> DataLoader[Any] | None:
    """``data`` itself, or the loader that it wraps, as one that moves batches to a device does."""
    inner = getattr(data, "__dict__", {}).values()
    return next((each for each in (data, *inner) if isinstance(each, DataLoader)), None)


def _samplers(loader: DataLoader[Any] | None) -> list[Any]:
    """What picks the rows of a loader, from the outermost sampler inwards."""
    if loader is None or isinstance(loader.dataset, IterableDataset):
        return []
    found = [loader.sampler if loader.batch_sampler is None else loader.batch_sampler]
    while (inner := getattr(found[-1], "sampler", None)) is not None and not any(inner is each for each in found):
        found.append(inner)
    return found


def _is_plain(sampler: Any) -> bool:
    """Whether it is one of torch's own that favour no row of a dataset or of a subset. A subclass may do anything."""
    indices = sampler.indices if type(sampler) is SubsetRandomSampler else sampler
    if isinstance(indices, list | tuple | range | np.ndarray | Tensor):
        flat = np.hstack([as_array(each) for each in indices]) if isinstance(indices, list | tuple) else indices
        return len(np.unique(flat)) == as_array(flat).size
    return type(sampler) in (BatchSampler, SequentialSampler, RandomSampler, DistributedSampler)


def _dataset_labels(model: nn.Module, loader: DataLoader[Any]) -> np.ndarray:
    """The labels of a simple random sample of the loader's dataset."""
    dataset: Any = loader.dataset
    rows = np.random.default_rng(0).permutation(len(dataset))[:REFERENCE_ROWS].tolist()
    chunks = BatchSampler(rows, loader.batch_size or 32, drop_last=False)
    if loader.batch_sampler is None:  # The dataset itself takes a list of rows.
        uniform = DataLoader(dataset, batch_size=None, sampler=chunks, collate_fn=loader.collate_fn)
    else:
        uniform = DataLoader(dataset, batch_sampler=chunks, collate_fn=loader.collate_fn)
    batches = read_batches(model, uniform, "data")
    return np.concatenate([_checked_labels(batch, number) for number, batch in enumerate(batches)])


def _hash_rows(call: Call, n_rows: int) -> list[bytes]:
    """A hash of each row's inputs, or nothing if the inputs are not dense tensors with a row for each label."""
    is_dense = all(each.layout == torch.strided and not (each.is_nested or each.is_quantized) for each in call.tensors)
    if not is_dense or any(tensor.shape[:1] != (n_rows,) for tensor in call.tensors):
        return []
    rows = zip(*map(as_array, call.tensors), strict=True)
    return [hashlib.sha256(b"".join(part.tobytes() for part in row)).digest() for row in rows]
