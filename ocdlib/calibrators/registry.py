"""Every method by its id, for `evaluate`, `calibrate` and `audit` alike.

Each file of this package lists its own methods in ``METHODS``, so a new method is one new file.
"""

from collections import Counter
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Any

from ocdlib.calibrators.method import ACCESS, SLATE, Method
from ocdlib.core.checks import as_list, suggestion


def _collect() -> dict[str, Method]:
    """In the order of `ACCESS`. Within each, the plain temperatures come first."""
    files = [module.name for module in iter_modules([str(Path(__file__).parent)]) if module.name != "registry"]
    found: dict[str, Method] = {}
    for file in sorted(files, key=lambda name: name != "temperature"):
        listed = getattr(import_module(f"{__package__}.{file}"), "METHODS", {})
        if taken := sorted(listed.keys() & found.keys()):
            raise ValueError(f"{file}.py lists the id {taken[0]!r}, which another method has.")
        found |= listed
    return dict(sorted(found.items(), key=lambda item: ACCESS.index(item[1].access)))


METHODS = _collect()


def title(method: str) -> str:
    """How a method's id is shown. Any other name is shown as it is."""
    return METHODS[method].title if method in METHODS else method


def colour(method: str) -> str:
    """A method's one colour in the book. All other names share one."""
    return METHODS[method].colour if method in METHODS else SLATE


def as_method(method: Any) -> Method:
    """From an id, an object with ``fit`` and ``predict_proba``, or a `Method`."""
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
    """By name, from one method, a list of them, or a dict."""
    if isinstance(methods, Mapping):
        named = list(methods.items())
    else:
        named = [(name_of(method), method) for method in ([methods] if hasattr(methods, "fit") else as_list(methods))]
    if not named:
        raise ValueError("There are no methods.")
    if repeated := [name for name, count in Counter(name for name, _ in named).items() if count > 1]:
        raise ValueError(f"Several methods are called {repeated[0]!r}. Name them in a dict: {{'first': ..., ...}}.")
    return {name: as_method(method) for name, method in named}
