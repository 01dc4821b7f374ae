"""Out-of-domain calibration. ``__init__.pyi`` lists the public names, each of which is imported on first use."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

import lazy_loader

__version__ = "0.3.0"
_lazy_attribute, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


class _WithoutTorch:
    """Stands in for what needs torch, so that ``hasattr`` and ``help`` work without it, and a call says what to do."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        import_module("ocdlib.probing")  # This fails, and says how to install torch.


def _sweep_without_book(*arguments: Any, **options: Any) -> None:
    """Stands in for `sweep` likewise."""
    import_module("ocdlib.book.builder.sweeps")  # This fails, and says what to install.


def __getattr__(name: str) -> Any:
    if name == "sweep":
        try:
            return _lazy_attribute(name)
        except ImportError:
            return _sweep_without_book
    if name in ("CalibratedModel", "CalibratedPipeline"):
        return getattr(import_module("ocdlib.probing"), name) if find_spec("torch") else _WithoutTorch
    if name == "vision":
        try:
            return import_module("ocdlib.vision")
        except ImportError as error:
            raise AttributeError(str(error)) from error  # The only error that `hasattr` takes for a no.
    return _lazy_attribute(name)
