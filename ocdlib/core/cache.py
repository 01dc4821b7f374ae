"""Keep the results of slow, pure functions on disk, so that chapters share their fits and comparisons."""

import warnings
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import joblib

from ocdlib.core.files import cache_folder


def remembered(function: Callable[..., Any], *arguments: Any, ignore: Sequence[str] = ()) -> Any:
    """``function(*arguments)``, computed once. It must run no code but ocdlib's and its libraries'."""
    memory = joblib.Memory(cache_folder() / "results" / code_version(), verbose=0)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Persisting input arguments")  # joblib says this whenever the disk is slow.
        return memory.cache(function, ignore=list(ignore))(*arguments)


def is_ours(calibrator: Any) -> bool:
    """Whether a calibrator's results may be remembered. A user's code can change unseen."""
    return type(calibrator).__module__.startswith("ocdlib.")


@cache
def code_version() -> str:
    """joblib sees an edit of the function itself, but not of what it calls. So any edit of ocdlib starts afresh."""
    return joblib.hash([path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))])
