"""Every image calibrator under its one name, and its scores on recorded runs."""

import warnings
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from ocdlib import calibrators, metrics
from ocdlib.calibrators import CALIBRATORS, ShiftAwareTemperatureScaling
from ocdlib.calibrators.consistency import DIVERGENCES
from ocdlib.calibrators.saving import load, save
from ocdlib.files import cache_folder, digest
from ocdlib.outputs import Outputs
from ocdlib.study.cts.runs import Run

GROUPS = ("source only", "target-informed", "uses unlabelled target data", "oracle")
SOURCE, INFORMED, UNLABELLED, ORACLE = GROUPS


@dataclass(frozen=True)
class Method:
    """A calibrator, and what it knows of the target. An oracle with ``on_target`` is fitted on the target itself."""

    calibrator: Any
    group: str = SOURCE
    on_target: bool = False

    def fit(self, outputs: Outputs, labels: np.ndarray) -> Any:
        """A fitted copy. A search that ends at its bound is a result like any other here."""
        fitted = clone(self.calibrator, safe=False)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fitted.fit(outputs, labels)
        return fitted

    def fitted(self, run: Run) -> Any:
        """A copy fitted for a run. ocdlib's own calibrators are fitted once, and then come from the cache."""
        data = (run.test, run.test_labels) if self.on_target else (run.validation, run.validation_labels)
        if not type(self.calibrator).__module__.startswith("ocdlib.calibrators."):
            return self.fit(*deepcopy(data))  # Others may write into what they are given.
        key = digest([_source_code(), run.identity(), self.on_target, repr(self.calibrator)])
        if (path := cache_folder() / "calibrators" / f"{key[:32]}.npz").exists():
            return load(path)
        save(fitted := self.fit(*data), path)
        return fitted

    def predict_proba(self, run: Run) -> np.ndarray:
        return self.fitted(run).predict_proba(deepcopy(run.test))


def cts(group: str = INFORMED, **parameters: Any) -> Method:
    """CTS with other parameters. Its default weights were chosen after seeing target domains."""
    return Method(clone(CALIBRATORS["cts"]).set_params(**parameters), group)


METHODS = {
    "Uncalibrated": Method(CALIBRATORS["none"]),
    "TS": Method(CALIBRATORS["ts"]),
    "PerturbTS": Method(CALIBRATORS["perturb_ts"]),
    "MDTS": Method(CALIBRATORS["mdts"]),
    "CCDG-NN": Method(CALIBRATORS["ccdg_nn"]),
    "CCDG-Reg": Method(CALIBRATORS["ccdg_reg"]),
    "CCDG-Ens": Method(CALIBRATORS["ccdg_ens"]),
    "DAC": Method(CALIBRATORS["dac"]),
    "CTS printed": cts(divergence="printed"),
    "CTS tempered": cts(divergence="tempered"),
    "CTS reversed": cts(),
    "Shift-aware": Method(ShiftAwareTemperatureScaling("domains", "train"), INFORMED),
    "Shift-aware, validation only": Method(CALIBRATORS["shift_aware"], INFORMED),
    "ATC": Method(CALIBRATORS["atc"], UNLABELLED),
    "TS on the target (oracle)": Method(CALIBRATORS["ts"], ORACLE, on_target=True),
}
FEATURE_METHODS = ("MDTS", "CCDG-NN", "CCDG-Reg", "CCDG-Ens")


def with_weights(style_weight: float, content_weight: float) -> dict[str, Method]:
    """Every method, with each reading of CTS at the given weights."""
    return METHODS | {
        f"CTS {name}": cts(style_weight=style_weight, content_weight=content_weight, divergence=name)
        for name in DIVERGENCES
    }


def ablations(weight: float) -> dict[str, Method]:
    """The rows of the paper's Table 2, each with a total weight of twice ``weight``."""
    return {
        "CTS class-wise": cts(style_weight=0, content_weight=0, partner_weight=2 * weight),
        "CTS style only": cts(style_weight=2 * weight, content_weight=0),
        "CTS content only": cts(style_weight=0, content_weight=2 * weight),
        "CTS reversed": cts(style_weight=weight, content_weight=weight),
    }


def score(runs: Sequence[Run], methods: Mapping[str, Method], n_bins: int = 10, binning: str = "width") -> pd.DataFrame:
    """One row for each run and method, with its scores on the target."""
    return pd.DataFrame(
        run.keys()
        | {"method": name, "group": method.group}
        | metrics.scores(run.test_labels, method.predict_proba(run), n_bins, binning)
        for run in runs
        for name, method in methods.items()
    )


@cache
def _source_code() -> str:
    """A hash of the code between a record and a fitted calibrator, so that an edit never meets a stale cache."""
    package = Path(calibrators.__file__).parents[1]
    paths = [*sorted(package.glob("calibrators/*.py")), package / "outputs.py", package / "study/cts/runs.py"]
    return digest([path.read_text("utf-8") for path in paths])
