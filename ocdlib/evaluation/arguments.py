"""The ways in which users name runs and methods, each brought to one form."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from ocdlib.calibrators.registry import METHODS, Method
from ocdlib.core.checks import as_list, suggestion
from ocdlib.records.run import Run

Runs = Run | Sequence[Run]


def as_runs(runs: Runs) -> list[Run]:
    listed = as_list(runs)
    if not listed:
        raise ValueError("There are no runs.")
    for run in listed:
        if not isinstance(run, Run):
            raise TypeError(f"runs must hold ocdlib.Run objects, as ocdlib.load_runs gives, but holds {run!r:.60}.")
    return listed


def as_method(method: Any) -> Method:
    if not isinstance(method, str):
        return method if isinstance(method, Method) else Method(method)
    if method not in METHODS:
        with_that_title = [name for name, known in METHODS.items() if known.title.lower() == method.lower()]
        hint = f" Did you mean {with_that_title[0]!r}?" if with_that_title else suggestion(method, METHODS)
        raise ValueError(f"No method has the id {method!r}.{hint} The ids are: {', '.join(METHODS)}.")
    return METHODS[method]


def name_of(method: Any) -> str:
    """An id as it is, a `Method` by its title, and any other object by its class."""
    if isinstance(method, str):
        return method
    method = as_method(method)
    return method.title or type(method.calibrator).__name__


def as_methods(methods: Any) -> dict[str, Method]:
    if isinstance(methods, Mapping):
        named = list(methods.items())
    else:
        named = [(name_of(method), method) for method in ([methods] if hasattr(methods, "fit") else as_list(methods))]
    if not named:
        raise ValueError("There are no methods.")
    if repeated := [name for name, count in Counter(name for name, _ in named).items() if count > 1]:
        raise ValueError(f"Several methods are called {repeated[0]!r}. Name them in a dict: {{'first': ..., ...}}.")
    return {name: as_method(method) for name, method in named}
