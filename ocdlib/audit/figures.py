"""The figures of an audit's page, each narrow enough for a phone."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ocdlib import plots
from ocdlib.audit.findings import Findings
from ocdlib.core.markup import figure_html
from ocdlib.metrics.risks import IDEALS

MAX_CURVES = 11


def comparisons(audit: Findings) -> Iterator[str]:
    """The domains side by side, or over time."""
    rows, table = audit.predictions, audit.by_domain
    if len(table) == 1:
        return
    risk_figures = list(IDEALS) if rows.is_risk else []
    for name in (risk_figures or ["ece"]) if rows.domains_are_times else []:
        plots.time_plot(table, name, ax=(figure := Figure(figsize=(3, 2))).subplots())
        yield figure_html(figure, f"{plots.TITLES[name]} over time", "The figure of each period, with its interval")
    height = 1 + 0.2 * len(table) if len(table) <= plots.MAX_NAMED else 3
    for name in risk_figures:
        plots.forest_plot(table, name, ax=(figure := Figure(figsize=(3, height))).subplots())
        yield figure_html(figure, plots.TITLES[name], "A forest plot of each domain's figure, with its interval")


def curves(audit: Findings) -> Iterator[str]:
    """The calibration of all rows, and of each domain. Of many, only the worst get one."""
    predictions, shown = audit.predictions, audit.worst_first.index[:MAX_CURVES]
    parts: dict[str, Any] = {}
    if len(shown) > 1:
        parts["All domains together"] = slice(None)
    for number, (name, verdict) in enumerate(audit.by_domain["verdict"].items()):
        if name in shown:
            parts[f"{name}: {verdict}"] = np.flatnonzero(predictions.domains == number)
    for caption, part in parts.items():
        rows, ax = predictions[part], (figure := Figure(figsize=(2.7, 2.7))).subplots()
        if rows.is_risk:
            plots.calibration_plot(rows.labels, rows.proba, groups=rows.groups, ax=ax)
        else:
            plots.reliability_diagram(rows.labels, rows.judged(rows.proba), audit.n_bins, ax=ax)
            ax.set(xlabel="Confidence", ylabel="Accuracy")
        yield figure_html(figure, caption, f"{ax.get_ylabel()} against {ax.get_xlabel().lower()}. {caption}")
