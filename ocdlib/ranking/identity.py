"""A hash of an object that changes with its parameters, and with all of the user's code that it can reach."""

import dis
import sys
import sysconfig
import uuid
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from importlib import import_module
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from joblib.hashing import NumpyHasher

from ocdlib.core.cache import code_version

INSTALLED = {"site-packages", "dist-packages"}
# What Python keeps in a class or a module that says nothing about what it does, or cannot be pickled.
BOOKKEEPING = {"__dict__", "__weakref__", "_abc_impl", "__slotnames__", "__firstlineno__", "__dataclass_fields__"}
BOOKKEEPING |= {"__builtins__", "__loader__", "__spec__", "__annotations__", "__dataclass_params__"}
READS = {"LOAD_GLOBAL", "LOAD_NAME"}
CACHED_FUNCTION = type(lru_cache(len))


def identity(thing: Any) -> str:
    """The same in every process, also for a class in a notebook. Files that the code reads do not count.

    What cannot be hashed, such as an object that holds an open connection, gets a new value each time.
    """
    try:
        return _CodeHasher().hash([thing, code_version()])
    except Exception:  # Pickling runs the user's own code, so it can raise anything.
        return uuid.uuid4().hex


class _CodeHasher(NumpyHasher):
    """Pickle gives a function, a class or a module by its name alone. This gives a user's by its content."""

    def __init__(self) -> None:
        super().__init__()
        self.visited: dict[int, Any] = {}

    def save(self, thing: Any) -> None:
        if isinstance(thing, FunctionType | type | ModuleType):
            is_new, self.visited[id(thing)] = id(thing) not in self.visited, thing
            thing = _content(thing) if is_new else getattr(thing, "__qualname__", thing.__name__)
        elif isinstance(thing, CodeType):
            thing = [thing.co_code, thing.co_consts, thing.co_names, thing.co_varnames]
        elif isinstance(thing, property):
            thing = [thing.fget, thing.fset]
        elif isinstance(thing, cached_property):
            thing = [thing.func]
        elif isinstance(thing, staticmethod | classmethod | CACHED_FUNCTION):
            thing = [thing.__wrapped__]
        super().save(thing)

    def memoize(self, thing: Any) -> None:
        """Equal values hash alike, whether or not they are one object. Only what may hold itself is remembered."""
        if not isinstance(thing, tuple | frozenset):
            super().memoize(thing)


def _content(thing: Any) -> list[Any]:
    module = thing if isinstance(thing, ModuleType) else sys.modules.get(thing.__module__)
    if (edition := _edition_of_library(module)) is not None:
        # A library's decorator may hide a user's function.
        return [getattr(thing, "__qualname__", ""), edition, getattr(thing, "__dict__", {}).get("__wrapped__")]
    if isinstance(thing, FunctionType):
        steps, known = list(_steps(thing.__code__)), thing.__globals__
        reached = {step.argval: known[step.argval] for step in steps if step.opname in READS and step.argval in known}
        imported = [_imported(step.argval, known.get("__package__")) for step in steps if step.opname == "IMPORT_NAME"]
        enclosed = [cell.cell_contents for cell in thing.__closure__ or ()]
        return [thing.__code__, thing.__defaults__, thing.__kwdefaults__, reached, imported, enclosed]
    members = {name: value for name, value in vars(thing).items() if name not in BOOKKEEPING}
    return [thing.__name__, members, getattr(thing, "__bases__", ())]


def _edition_of_library(module: ModuleType | None) -> str | None:
    """The name of a module that is not the user's own, with the time when it was installed."""
    if module is None:
        return None
    package, file = module.__name__.partition(".")[0], getattr(module, "__file__", None)
    if package == "ocdlib" or (package in sys.stdlib_module_names and not file):
        return module.__name__
    if file and (
        any(map(_holds_installs, Path(file).parents)) or Path(file).is_relative_to(sysconfig.get_path("stdlib"))
    ):
        return f"{module.__name__} {Path(file).stat().st_mtime}"
    return None


@lru_cache
def _holds_installs(folder: Path) -> bool:
    """Whether packages were installed into a folder, as into ``site-packages`` or by ``pip install --target``."""
    return folder.name in INSTALLED or any(folder.glob("*.dist-info"))


def _steps(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _steps(constant)


def _imported(name: str, package: str | None) -> ModuleType | None:
    """The module of an import inside a function, which may be relative, or may be allowed to fail."""
    for full_name in (name, f"{package}.{name}".rstrip(".")):
        with suppress(ImportError, ValueError):
            return import_module(full_name)
    return None
