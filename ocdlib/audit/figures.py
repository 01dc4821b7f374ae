"""The figures of an audit's page, each narrow enough for a phone."""

from collections.abc import Iterator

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
    for name in IDEALS if rows.is_risk else ["ece"] * rows.domains_are_times:
        title = plots.TITLES[name]
        if rows.domains_are_times:
            plots.time_plot(table, name, ax=(figure := Figure(figsize=(3, 2))).subplots())
            yield figure_html(figure, f"{title} over time", f"{title} in each period, with its interval")
        if rows.is_risk and not (rows.domains_are_times and name != "oe_ratio"):
            height = 1 + 0.2 * len(table) if len(table) <= plots.MAX_NAMED else 3
            plots.forest_plot(table, name, ax=(figure := Figure(figsize=(3, height))).subplots())
            yield figure_html(figure, title, f"A forest plot: {title} in each domain, with its interval")


def curves(audit: Findings) -> Iterator[str]:
    """The calibration of all rows, and of each domain. Of many, only the worst get one."""
    predictions, shown = audit.predictions, audit.worst_first.index[:MAX_CURVES]
    parts = {}
    if len(shown) > 1:
        parts[f"All domains together: {audit.overall.verdict}"] = np.arange(len(predictions))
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
