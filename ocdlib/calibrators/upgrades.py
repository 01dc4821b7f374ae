"""Bring calibrations that an earlier ocdlib saved to today's form.

A *state* is what `ocdlib.save` holds of one object. Each step keeps the results that the file gave.
"""

import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

State = dict[str, Any]
Build = Callable[[str, State], Any]  # From a class's name and a state in today's form to the object.

# A pickle names the module of each class. These are the modules of this package that releases had, and where their
# classes are now.
FORMER_MODULES = {
    "class_shares": ["em"],
    "consistency": ["cts"],
    "density": ["dac"],
    "groups": ["mdts", "ccdg"],
    "importance": ["cpcs"],
    "neighbours": ["_classifiers.neighbours"],
    "posterior": ["_numerics.posterior"],
    "rivals": ["folds", "temperature"],
    "transductive": ["atc"],
    "transport": ["cot"],
}


def register_former_modules() -> None:
    """Let each of `FORMER_MODULES` be imported. Its classes load on first use."""
    for name, successors in FORMER_MODULES.items():
        module = ModuleType(f"{__package__}.{name}")
        vars(module)["__getattr__"] = partial(_moved_class, successors)
        sys.modules[module.__name__] = module
        setattr(sys.modules[__package__], name, module)


def _moved_class(successors: list[str], name: str) -> Any:
    if not name.startswith("__"):  # Tools that look for __file__ in every module must not load any.
        for successor in successors:
            if hasattr(module := import_module(f"{__package__}.{successor}"), name):
                return getattr(module, name)
    raise AttributeError(name)


def from_version_1(name: str, state: State, build: Build) -> State:
    if name == "CalibratedModel":
        probe: State = {"forks": False, "output": None, "single": False, "casts": True, "channels_last": []}
        return {"method": type(state["calibrator"]).__name__} | state | {"probe": probe | state["probe"]}
    parameters = state["parameters"]
    learned = dict(state["learned"])
    if name == "ShiftAwareTemperatureScaling":
        parameters, learned = {"check_views": False} | parameters, {"trust_": 1.0, "checked_": False} | learned
    if name == "ATCTemperatureScaling":
        learned["trust_"] = 1.0
    if name == "FewLabelCalibrator":
        learned["cautious_confidence_"] = learned["confidence_"]
    if name == "MultiDomainCalibrator" and "map_" in learned:
        learned |= {"maps_": [learned.pop("map_")], "reads_decisions_": False}
    if name == "MultiDomainCalibrator":
        learned["has_own_rule_"] = False
    if name == "CrossDomainCalibrator":
        learned |= {"response_": None, "offsets_": 0.0}
    if name == "Neighbours":
        learned["columns_"] = None
    if name == "ScoreCalibrator":
        learned["fits_"] = {method: _audited(method, fit, learned, build) for method, fit in learned["fits_"].items()}
        learned["floor_"] = learned.pop("zero_")
    return {"parameters": parameters, "learned": {"floors_zeros_": True} | learned}


def unwrap_as_version_1(model: Any, X: Any) -> tuple[Any, Any, str]:
    """The classifier, its input and its response method, for a `CrossDomainCalibrator` whose ``response_`` is None.

    Version 1 looked into plain pipelines alone, and its reference rows are the input of whatever it found there.
    """
    from sklearn.pipeline import Pipeline  # Every import of this package loads this module.

    while type(model) is Pipeline:
        for _, step in model.steps[:-1]:
            X = step.transform(X) if hasattr(step, "transform") else X
        model = model[-1]
    return model, X, "decision_function" if hasattr(model, "decision_function") else "predict_proba"


def _audited(method: str, fit: Any, audit: State, build: Build) -> Any:
    """An audit held bare numbers for each of its methods, where it now holds a calibrator."""
    learned: State
    if method in ("none", "ts"):
        name = "FixedTemperature"
        parameters = {"temperature": fit or 1.0}
        learned = {"temperature_": fit or 1.0}
    elif method.startswith("own_"):
        name = "PerDomainCalibrator"
        parameters = {"class_shift": method == "own_offsets"}
        learned = {"domains_": np.arange(len(fit)), "fits_": fit, "pooled_": None}
    else:
        name = "ProbabilityMap"
        parameters = {"method": method}
        learned = {"maps_": [fit]}
    learned |= {"classes_": np.arange(len(audit["classes_"])), "floors_zeros_": True}
    return build(name, {"parameters": parameters, "learned": learned})
