"""Every method that the book scores, by id. A calibrator that is added here is known to all of ocdlib."""

from dataclasses import dataclass, replace
from typing import Any

from sklearn.base import clone

from ocdlib.calibrators.base import Calibrator
from ocdlib.calibrators.consistency import ConsistencyTemperatureScaling
from ocdlib.calibrators.cross_domain import CrossDomainCalibrator
from ocdlib.calibrators.density import DensityAwareTemperatureScaling
from ocdlib.calibrators.groups import ClusterTemperatureScaling, MultiDomainTemperatureScaling
from ocdlib.calibrators.rivals import FoldCalibrator, UnrelatedTemperatureScaling
from ocdlib.calibrators.shift_aware import ShiftAwareTemperatureScaling
from ocdlib.calibrators.temperature import (
    FixedTemperature,
    PerturbedTemperatureScaling,
    SoftenedTemperatureScaling,
    TemperatureScaling,
)
from ocdlib.calibrators.transductive import ATCTemperatureScaling
from ocdlib.core.checks import check_choice

# What a method may see of the target. A target-informed one sees nothing, but its designers saw the targets' scores.
ACCESS = ("source only", "target-informed", "uses unlabelled target data", "oracle", "yours")
SOURCE, INFORMED, UNLABELLED, ORACLE, YOURS = ACCESS

# seaborn's palette "colorblind". A family of methods shares a colour.
BLUE, ORANGE, GREEN, RED, PURPLE = "#0173b2", "#de8f05", "#029e73", "#d55e00", "#cc78bc"
BROWN, PINK, GREY, YELLOW, SKY = "#ca9161", "#fbafe4", "#949494", "#ece133", "#56b4e9"
BLACK, NAVY, SLATE = "#000000", "#1b3a6b", "#5d5d81"


@dataclass(frozen=True)
class Method:
    """A calibrator with its place in the book's tables.

    Parameters
    ----------
    calibrator
        Any object with ``fit`` and ``predict_proba``. Only copies of it are fitted.
    title, colour
        How it is shown.
    access
        What it may see of the target: one of `ACCESS`.
    fitted_on
        ``"validation"``: it gets a run's validation outputs and labels. ``"target"``: it gets the test outputs and
        their labels, which makes it an oracle. ``"training"``: it refits the model, so it gets `Run.training`: the
        classifier as its parameter ``estimator``, and then ``fit(features, labels, domains=domains)``.
    """

    calibrator: Any
    title: str = ""
    colour: str = SLATE
    access: str = YOURS
    fitted_on: str = "validation"

    def __post_init__(self) -> None:
        check_choice(self.access, "access", ACCESS)
        check_choice(self.fitted_on, "fitted_on", ["validation", "target", "training"])
        given = self.calibrator
        if isinstance(given, type) or not (hasattr(given, "fit") and hasattr(given, "predict_proba")):
            raise TypeError(f"calibrator must be an object with fit and predict_proba, but is {given!r}.")
        if self.fitted_on == "target":
            object.__setattr__(self, "access", ORACLE)

    def with_parameters(self, **parameters: Any) -> "Method":
        """The same method with other parameters of its calibrator.

        Examples
        --------
        >>> METHODS["cts"].with_parameters(style_weight=1).calibrator
        ConsistencyTemperatureScaling(style_weight=1)
        """
        return replace(self, calibrator=clone(self.calibrator).set_params(**parameters))


METHODS = {
    "none": Method(FixedTemperature(), "Uncalibrated", GREY, SOURCE),
    "ts": Method(TemperatureScaling(), "TS", BLUE, SOURCE),
    "perturb_ts": Method(PerturbedTemperatureScaling(), "PerturbTS", BROWN, SOURCE),
    "mdts": Method(MultiDomainTemperatureScaling(), "MDTS", SKY, SOURCE),
    "ccdg_nn": Method(ClusterTemperatureScaling("nearest"), "CCDG-NN", SKY, SOURCE),
    "ccdg_reg": Method(ClusterTemperatureScaling("regression"), "CCDG-Reg", SKY, SOURCE),
    "ccdg_ens": Method(ClusterTemperatureScaling("ensemble"), "CCDG-Ens", SKY, SOURCE),
    "dac": Method(DensityAwareTemperatureScaling(), "DAC", PINK, SOURCE),
    "cts_printed": Method(ConsistencyTemperatureScaling(divergence="printed"), "CTS printed", RED, INFORMED),
    "cts_tempered": Method(ConsistencyTemperatureScaling(divergence="tempered"), "CTS tempered", YELLOW, INFORMED),
    "cts": Method(ConsistencyTemperatureScaling(), "CTS reversed", ORANGE, INFORMED),
    "ts_softened": Method(SoftenedTemperatureScaling(), "TS × 4/3", NAVY, INFORMED),
    "ts_unrelated": Method(UnrelatedTemperatureScaling(), "TS + unrelated data", BROWN, SOURCE),
    "sklearn_random": Method(FoldCalibrator(), "scikit-learn, random folds", SKY, SOURCE, "training"),
    "sklearn_grouped": Method(
        FoldCalibrator(method="temperature", grouped=True), "scikit-learn, grouped folds", PINK, SOURCE, "training"
    ),
    "shift_aware_released": Method(
        ShiftAwareTemperatureScaling(check_views=False), "Shift-aware, unchecked", RED, INFORMED
    ),
    "shift_aware_train": Method(ShiftAwareTemperatureScaling("domains", "train"), "Shift-aware", GREEN, INFORMED),
    "shift_aware": Method(ShiftAwareTemperatureScaling(), "Shift-aware, validation only", GREEN, INFORMED),
    "cross_domain": Method(CrossDomainCalibrator(None), "Cross-domain", GREEN, INFORMED, "training"),
    "atc": Method(ATCTemperatureScaling(), "ATC", PURPLE, UNLABELLED),
    "oracle": Method(TemperatureScaling(), "TS on the target (oracle)", BLACK, ORACLE, fitted_on="target"),
}


def temperature_methods() -> dict[str, Calibrator]:
    """By id, the temperature methods that are fitted on validation data alone. Clone one before fitting it."""
    fitted_on_validation = {name: each.calibrator for name, each in METHODS.items() if each.fitted_on == "validation"}
    del fitted_on_validation["ts_unrelated"]
    return {name: each for name, each in fitted_on_validation.items() if isinstance(each, Calibrator)}


def title(method: str) -> str:
    """How a method's id is shown. Any other name is shown as it is."""
    return METHODS[method].title if method in METHODS else method


def colour(method: str) -> str:
    """A method's one colour in the book. All other names share one."""
    return METHODS[method].colour if method in METHODS else SLATE
