"""Score each domain, try the calibrators on each as a domain left out, and write it up."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import jinja2
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ocdlib import metrics
from ocdlib.audit.predictions import Predictions
from ocdlib.calibrators.binary import TITLES, apply_map, fit_map
from ocdlib.calibrators.temperature import TemperatureScaling
from ocdlib.calibrators.transductive import ATCTemperatureScaling
from ocdlib.files import whole_or_nothing
from ocdlib.markup import figure_html, table_html
from ocdlib.plots import reliability_diagram

MAX_FIT_ROWS = 100_000
FEW_ROWS = 200
COLUMNS = {
    "n": "Rows",
    "accuracy": "Accuracy %",
    "confidence": "Confidence %",
    "ece": "ECE %",
    "nll": "NLL",
    "brier": "Brier",
    "auroc": "AUROC",
}


@dataclass(frozen=True)
class Audit:
    """``by_domain`` scores the predictions as they are. ``left_out`` has a row for each domain and calibrator."""

    predictions: Predictions
    n_bins: int
    by_domain: pd.DataFrame
    left_out: pd.DataFrame
    notes: list[str]

    def summary(self) -> pd.DataFrame:
        """Each calibrator's scores over the domains left out."""
        methods = self.left_out.groupby("method", sort=False)
        means = _titled(methods[["accuracy", "ece", "nll", "brier"]].mean())
        return means.assign(**{"Worst ECE %": 100 * methods["ece"].max()}).rename_axis(None)

    def text(self) -> str:
        parts = [f"Calibration of each domain (top label, {self.n_bins} bins)", _text(self.by_domain)]
        if len(self.left_out):
            parts += ["Calibrators, each scored on a domain left out of its fit (means)", _text(self.summary())]
        return "\n\n".join(parts + self.notes)

    def write(self, path: Path, title: str) -> None:
        """One HTML file that needs nothing else."""
        tables = []
        if len(self.left_out):
            ece = 100 * self.left_out.pivot_table("ece", "domain", "method", sort=False).rename_axis(None)
            tables = [
                table_html(self.summary(), "Means over the domains left out.", ".3f"),
                table_html(ece, "ECE in percent, for each domain left out.", ".2f"),
            ]
        templates = jinja2.Environment(loader=jinja2.PackageLoader("ocdlib", "audit"), autoescape=True)
        page = templates.get_template("report.html").render(
            title=title,
            audit=self,
            worst=self.by_domain["ECE %"].iloc[:-2].idxmax(),
            by_domain=table_html(self.by_domain, "Each domain counts once in the mean.", ".3f"),
            diagrams=list(self._diagrams()),
            left_out=tables,
            max_fit_rows=f"{MAX_FIT_ROWS:,}",
        )
        with whole_or_nothing(path) as scratch:
            scratch.write_text(page, encoding="utf-8")

    def _diagrams(self) -> Iterator[str]:
        for number, name in enumerate(self.predictions.domain_names):
            rows, figure = self.predictions.domains == number, Figure(figsize=(3, 3))
            reliability_diagram(
                self.predictions.labels[rows], self.predictions.proba[rows], self.n_bins, ax=figure.subplots()
            )
            yield figure_html(figure, name, f"Accuracy against confidence in the domain {name}")


def audit(predictions: Predictions, n_bins: int = 10) -> Audit:
    names, y, domains = predictions.domain_names, predictions.labels, predictions.domains
    by_domain = _titled(metrics.domain_table(y, predictions.proba, domains, n_bins)).rename(dict(enumerate(names)))
    rows, notes = [], [f"The score columns were read as: {predictions.reading}."]
    if small := [name for name, size in zip(names, np.bincount(domains), strict=True) if size < FEW_ROWS]:
        notes.append(f"ECE is biased upwards in the domains with fewer than {FEW_ROWS} rows: {', '.join(small)}.")
    if len(names) == 1:
        return Audit(predictions, n_bins, by_domain, pd.DataFrame(), [*notes, "With one domain, none can be left out."])
    for number, name in enumerate(names):
        target = domains == number
        with warnings.catch_warnings(record=True, action="always") as caught:
            for method, proba in _calibrated(predictions, target):
                rows.append({"domain": name, "method": method, **metrics.scores(y[target], proba, n_bins)})
        notes += [f"{name}: {message}" for message in dict.fromkeys(str(warning.message) for warning in caught)]
    return Audit(predictions, n_bins, by_domain, pd.DataFrame(rows), notes)


def _calibrated(predictions: Predictions, target: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """The target's probabilities under each calibrator that needs only scores and domains."""
    logits, proba, y = predictions.logits, predictions.proba, predictions.labels
    source = np.flatnonzero(~target)
    if len(source) > MAX_FIT_ROWS:
        source = np.random.default_rng(0).choice(source, MAX_FIT_ROWS, replace=False)
    yield "Uncalibrated", proba[target]
    yield "TS", TemperatureScaling().fit(logits[source], y[source]).predict_proba(logits[target])
    if proba.shape[1] == 2:
        for method, title in TITLES.items():
            fitted = fit_map(method, proba[source, 1], y[source], predictions.domains[source])
            positive = apply_map(method, fitted, proba[target, 1])
            yield title, np.column_stack([1 - positive, positive])
    yield (
        "ATC (unlabelled target)",
        ATCTemperatureScaling().fit(logits[source], y[source]).predict_proba(logits[target]),
    )
    yield "TS on the target (oracle)", TemperatureScaling().fit(logits[target], y[target]).predict_proba(logits[target])


def _titled(table: pd.DataFrame) -> pd.DataFrame:
    table = table.rename(columns=COLUMNS)
    return table.assign(**{name: 100 * table[name] for name in table if name.endswith("%")})


def _text(table: pd.DataFrame) -> str:
    return table.astype(object).where(table.notna(), "").to_string(float_format="{:.3f}".format)
