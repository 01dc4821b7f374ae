"""Save and load fitted calibrators, without pickle."""

from functools import partial
from importlib import import_module
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.utils.validation import check_is_fitted

from ocdlib.calibrators import ESTIMATORS
from ocdlib.calibrators.upgrades import Build, from_version_1
from ocdlib.core.files import FORMAT_VERSIONS, StrPath, read_archive, write_archive

KIND = "calibrator"
# The classes that a file may name, with their modules. No other class is ever built from a file. A file names the class
# alone, so moving it to another module orphans no file.
SAVED_CLASSES = {name: f"ocdlib.calibrators.{module}" for module, names in ESTIMATORS.items() for name in names} | {
    "Neighbours": "ocdlib.calibrators._classifiers.neighbours",
    "ScoreCalibrator": "ocdlib.audit",
    "CalibratedModel": "ocdlib.probing",
    "CalibratedPipeline": "ocdlib.probing",
    "CalibratedClassifier": "ocdlib.serving",
    "Features": "ocdlib.serving.features",
}


class SavedEstimator(BaseEstimator):
    """An estimator whose state is its parameters and its learned values, all of them plain values or arrays."""

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"format_version": FORMAT_VERSIONS[KIND]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """What ``joblib.dump`` wrote goes through the same upgrades as what `save` wrote."""
        state = dict(state)
        version = state.pop("format_version", 1)
        if version == 1 and (learned := {name: value for name, value in state.items() if name.endswith("_")}):
            others = {name: value for name, value in state.items() if name not in learned}
            upgraded = from_version_1(type(self).__name__, {"parameters": others, "learned": learned}, restored)
            state = upgraded["parameters"] | upgraded["learned"]
        super().__setstate__(state)

    def _state(self) -> dict[str, Any]:
        check_is_fitted(self)
        learned = {name: value for name, value in vars(self).items() if name.endswith("_")}
        return {"parameters": self.get_params(deep=False), "learned": learned}

    @classmethod
    def _restore(cls, state: dict[str, Any], model: Any) -> Self:
        restored = cls(**state["parameters"])
        for name, value in state["learned"].items():
            setattr(restored, name, value)
        return restored


def save(calibrator: Any, path: StrPath) -> None:
    """Write a fitted calibrator to one file, which names its format version.

    For a `MultiDomainCalibrator`, or a model from `ocdlib.calibrate`, the file holds the calibration alone:
    keep the model that it wraps in your usual way.

    Parameters
    ----------
    calibrator : a fitted calibrator of ocdlib, or what `ocdlib.calibrate` returned
    path : str or path-like
    """
    if not hasattr(calibrator, "_state"):
        raise TypeError(f"Only ocdlib's own calibrators can be saved, and this is a {type(calibrator).__name__}.")
    arrays: dict[str, np.ndarray] = {}
    write_archive(path, KIND, {"calibrator": _encode(calibrator, arrays)}, arrays)


def load(path: StrPath, model: Any = None) -> Any:
    """Read what `save` wrote.

    Parameters
    ----------
    path : str or path-like
    model : fitted classifier, torch.nn.Module or transformers.Pipeline, optional
        What the calibration wraps, if it wraps anything. A calibrator of scores takes none.

    Returns
    -------
    calibrator : object
        Of the class that was saved.

    Examples
    --------
    >>> import ocdlib, tempfile
    >>> fitted = ocdlib.TemperatureScaling().fit([[2, 0]] * 100, [0, 0, 0, 1] * 25)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     ocdlib.save(fitted, f"{folder}/ts.npz")
    ...     round(ocdlib.load(f"{folder}/ts.npz").temperature_, 4)
    1.8205
    """
    header, arrays = read_archive(path, KIND)
    loaded = _decode(header["calibrator"], arrays, partial(restored, version=header["format_version"], model=model))
    if model is not None and isinstance(loaded, SavedEstimator) and not isinstance(loaded, MetaEstimatorMixin):
        raise ValueError(
            f"This file holds a {type(loaded).__name__}, which calibrates scores and wraps no model. "
            "Leave model out, and give the calibrator the model's scores."
        )
    return loaded


def restored(name: str, state: dict[str, Any], version: int = FORMAT_VERSIONS[KIND], model: Any = None) -> Any:
    """The object of ocdlib's class ``name``, from its state in a format ``version``."""
    if (kind := saved_class(name)) is None:
        raise ValueError(f"The file holds a {name}, which this ocdlib does not know. Upgrade ocdlib.")
    return kind._restore(from_version_1(name, state, restored) if version == 1 else state, model)


def saved_class(name: str) -> Any:
    """The class that a file means by ``name``, or None if it is not one of `SAVED_CLASSES`."""
    return getattr(import_module(SAVED_CLASSES[name]), name) if name in SAVED_CLASSES else None


def _encode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Turn a value into JSON, moving its arrays to ``arrays``. A dictionary in the result always has one tag."""
    if hasattr(value, "_state"):
        name = type(value).__name__
        if saved_class(name) is not type(value):
            raise TypeError(f"Only ocdlib's own calibrators can be saved, and this is a {name}.")
        return {"object": [name, _encode(value._state(), arrays)]}
    if isinstance(value, dict):
        return {"dict": {key: _encode(item, arrays) for key, item in value.items()}}
    if isinstance(value, list | tuple):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, np.ndarray):
        if value.dtype == object:
            return {"objects": [_encode(item, arrays) for item in value]}
        arrays[key := f"array{len(arrays)}"] = value
        return {"array": key}
    return value.item() if isinstance(value, np.generic) else value


def _decode(value: Any, arrays: dict[str, np.ndarray], build: Build) -> Any:
    match value:
        case {"object": [name, state]}:
            return build(name, _decode(state, arrays, build))
        case {"dict": items}:
            return {key: _decode(item, arrays, build) for key, item in items.items()}
        case [*items]:
            return [_decode(item, arrays, build) for item in items]
        case {"objects": items}:
            return np.array(items, dtype=object)
        case {"array": key}:
            return arrays[key]
    return value
