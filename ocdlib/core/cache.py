"""Keep the results of slow, pure functions on disk, so that chapters share their fits and comparisons."""

import pickle
import platform
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import joblib

from ocdlib.core.files import atomic_write, cache_folder

LIBRARIES = ("numpy", "pandas", "scikit-learn", "scipy", "statsmodels")
# A result that is larger than the first is kept only while all results together are smaller than the second.
LARGE_BYTES = 100_000
MOST_BYTES = 500_000_000
Result = TypeVar("Result")


def cached(function: Callable[..., Result], *arguments: Any, key: Any = None) -> Result:
    """``function(*arguments)``, computed once. ``key`` stands for arguments that would be slow to hash.

    The function must run no code of a user's, because no key can follow what that imports or reads. A cache that cannot
    be read or written costs time and nothing else.
    """
    name = joblib.hash([function.__module__, function.__qualname__, arguments if key is None else key])
    path = cache_folder() / "results" / code_version() / f"{name}.pkl"
    with suppress(Exception):  # A missing or damaged pickle shows as almost any kind of error.
        return pickle.loads(path.read_bytes())
    result = function(*arguments)
    content = pickle.dumps(result)
    with suppress(OSError):
        if len(content) < LARGE_BYTES or sum(each.stat().st_size for each in path.parent.glob("*.pkl")) < MOST_BYTES:
            with atomic_write(path) as scratch:
                scratch.write_bytes(content)
    return result


@cache
def code_version() -> str:
    """A hash that changes with any edit of ocdlib, and with the version of Python or of a numerical library."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    return joblib.hash([sources, platform.python_version(), [version(name) for name in LIBRARIES]])
