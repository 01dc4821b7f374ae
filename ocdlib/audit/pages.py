"""An audit as text for a terminal, and as one HTML page with figures."""

import shlex
import textwrap
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np
import pandas as pd

from ocdlib.audit import wording
from ocdlib.audit.trials import Trial
from ocdlib.core.files import StrPath
from ocdlib.core.markup import cell, figure_html, table_html
from ocdlib.metrics.risks import IDEALS
from ocdlib.stats import Estimate

if TYPE_CHECKING:
    from ocdlib.audit.report import Audit

WIDTH = 100
MAX_LISTED = 20  # Of more domains, the worst are shown, and the page folds the others away.
MAX_CURVES = 11
PERCENT = {
    "ece": "ECE",
    "floor": "Floor",
    "claimed": "Confidence %",
    "observed": "Accuracy %",
    "accuracy": "Accuracy %",
}
RISKS = {"oe_ratio": "O/E", "intercept": "Intercept", "slope": "Slope"}
FRACTIONS = {"nll": "NLL", "brier": "Brier", "auroc": "AUROC"}
COUNTS = {"n": "Rows", "events": "Events", "expected": "Expected", "helps": "Domains helped"}
TITLES = PERCENT | RISKS | FRACTIONS | COUNTS | {"verdict": "Verdict", "gain": "Brier gain %"}
SPECS: dict[Any, str] = {"NLL": ".3f", "Brier": ".4f", "AUROC": ".3f"} | dict.fromkeys(RISKS.values(), ".2f")


def text_page(audit: "Audit") -> str:
    parts = []
    for headline, details, formulas in wording.paragraphs(audit):
        lines = [_wrapped(headline, ""), *(_wrapped(detail, "  ") for detail in details)]
        lines += [f"    {name}: {formula}" for name, formula in formulas[:MAX_LISTED]]
        if len(formulas) > MAX_LISTED:
            lines.append("    The report has the others.")
        parts.append("\n".join(lines))
    tables = _domains(audit, _shown(audit, MAX_LISTED)) | _across_domains(audit)
    tables["Calibrators on rows that they were not fitted on"] = _methods(audit, audit.known_domains)
    if audit.new_domains:
        tables["Calibrators on a domain that they were not fitted on"] = _methods(audit, audit.new_domains)
    for caption, table in tables.items():
        cells = {name: [cell(value, SPECS.get(name, ".1f")) for value in column] for name, column in table.items()}
        with pd.option_context("display.unicode.east_asian_width", True):
            text = pd.DataFrame(cells, list(table.index)).to_string().replace("−", "-").replace("–", "-")
        parts.append(f"{caption}\n{text}")
    return "\n\n".join([*parts, "\n".join(_wrapped(note, "") for note in wording.notes(audit))])


def html_page(audit: "Audit", saved_as: StrPath | None) -> str:
    def html(tables: dict[str, pd.DataFrame]) -> list[str]:
        return [table_html(table, caption, SPECS) for caption, table in tables.items()]

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # Names are text in an SVG, so the browser's fonts draw them.
        comparisons = list(_comparisons(audit))
    templates = jinja2.Environment(loader=jinja2.PackageLoader("ocdlib", "audit"), autoescape=True)
    return templates.get_template("report.html").render(
        title=audit.source.name if audit.source else "your predictions",
        audit=audit,
        paragraphs=wording.paragraphs(audit),
        notes=wording.notes(audit),
        saved_as=saved_as and shlex.quote(str(saved_as)),
        max_listed=MAX_LISTED,
        domains=html(_domains(audit, _shown(audit, MAX_LISTED))),
        all_domains=html(_domains(audit, audit.by_domain)) if len(audit.by_domain) > MAX_LISTED else [],
        across=html(_across_domains(audit)),
        known=_trial_tables(audit, audit.known_domains),
        new=_trial_tables(audit, audit.new_domains) if audit.new_domains else [],
        meanings={audit.title(name): wording.describe(audit, name).meaning for name in audit.methods if name != "none"},
        comparisons=comparisons,
        curves=list(_curves(audit)),
    )


def _shown(audit: "Audit", n_domains: int) -> pd.DataFrame:
    """The worst domains: the worst first or, if they are periods, in their order of time."""
    worst = audit.worst_first[:n_domains]
    return audit.by_domain[audit.by_domain.index.isin(worst.index)] if audit.predictions.domains_are_times else worst


def _domains(audit: "Audit", rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The tables of some domains, by caption."""
    which = "Each domain" if len(rows) == len(audit.by_domain) else f"The worst {len(rows)} domains"
    caption = f"{which}, as it is (ECE in points, {audit.n_bins} bins)"
    if not audit.predictions.is_risk:
        return {caption: _titled(rows.drop(columns=["reason", "severity"]))}
    scores = rows[["ece", "floor", "n", "auroc", "brier", "nll", "accuracy"]]
    events = rows[["verdict", "events", "expected", *RISKS]]
    return {f"{which}: events observed (O) and expected (E)": _titled(events), caption: _titled(scores)}


def _across_domains(audit: "Audit") -> dict[str, pd.DataFrame]:
    if audit.across_domains is None or all(np.isnan(each.mean) for each in audit.across_domains["summary"]):
        return {}
    table = audit.across_domains.T.copy()
    table.loc["new_domain"] = [each if np.isfinite(each.low) else None for each in table.loc["new_domain"]]
    if not wording.is_informative(audit.across_domains.loc["oe_ratio", "new_domain"]):
        table = table.drop("new_domain")
    counts = [each.n for each in audit.across_domains["summary"]]
    domains = " to ".join(dict.fromkeys(map(str, [min(counts), max(counts)])))
    table = table.rename({"summary": "Summary", "new_domain": "A new domain"})
    return {f"Random effects across the {domains} domains that have a figure": _titled(table)}


def _methods(audit: "Audit", trial: Trial) -> pd.DataFrame:
    table = trial.summary[["gain", "helps", "ece", "floor", "accuracy", "nll", "brier"]].astype(object)
    table["gain"] = [gain.scaled(100 / (table.loc["none", "brier"] or 1)) for gain in table["gain"]]
    table.loc["none", ["gain", "helps"]] = None
    if len(audit.by_domain) == 1:
        table = table.drop(columns="helps")
    titles = {name: audit.title(name) for name in table.index}
    titles[trial.choice] += " (chosen)"
    return _titled(table.rename(titles))


def _trial_tables(audit: "Audit", trial: Trial) -> list[str]:
    tables = [table_html(_methods(audit, trial), "Each domain counts by its rows.", SPECS, answer=TITLES["gain"])]
    if len(audit.by_domain) > 1:
        ece = 100 * trial.by_domain["ece"].unstack("method").loc[_shown(audit, MAX_LISTED).index, trial.summary.index]
        ece = ece.rename(columns=audit.title).rename_axis(index=None, columns=None)
        tables.append(table_html(ece, "The ECE in each domain listed above.", answer=audit.title(trial.choice)))
    return tables


def _titled(table: pd.DataFrame) -> pd.DataFrame:
    def shown(value: Any, name: str) -> Any:
        if isinstance(value, Estimate):
            return None if np.isnan(value.mean) else value.scaled(100 if name in PERCENT else 1)
        if name in ("n", "events", "expected"):
            return f"{value:,.1f}" if name == "expected" else f"{value:,}"
        return 100 * value if name in PERCENT else value

    columns = {TITLES[name]: [shown(value, name) for value in column] for name, column in table.items()}
    return pd.DataFrame(columns, list(table.index), dtype=object)


def _wrapped(text: str, indent: str) -> str:
    return textwrap.fill(text, WIDTH, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False)


def _comparisons(audit: "Audit") -> Iterator[str]:
    """Figures of the domains side by side, or over time. Each is narrow enough for a phone."""
    from matplotlib.figure import Figure  # It takes a second to load, which a printed audit can spare.

    from ocdlib import plots

    table = _shown(audit, len(audit.by_domain))
    if len(table) == 1:
        return
    risk_figures = list(IDEALS) if audit.predictions.is_risk else []
    if audit.predictions.domains_are_times:
        for name in risk_figures or ["ece"]:
            figure = Figure(figsize=(3, 2))
            plots.time_plot(table, name, ax=figure.subplots())
            alt = "The figure of each period, with its interval"
            yield figure_html(figure, f"{plots.TITLES[name]} over time", alt, format="svg")
    for name in risk_figures:
        figure = Figure(figsize=(2.2, 3))
        ax = plots.forest_plot(table, name, ax=figure.subplots())
        if len(table) <= plots.MAX_NAMED:
            n_lines = max(label.get_text().count("\n") + 1 for label in ax.get_yticklabels())
            figure.set_figheight((len(table) + 3) * (0.07 + 0.2 * n_lines))
        alt = "A forest plot of each domain's figure, with its interval"
        yield figure_html(figure, plots.TITLES[name], alt, format="svg")


def _curves(audit: "Audit") -> Iterator[str]:
    """Figures of the calibration of all rows, and of each domain. Of many, only the worst get one."""
    from matplotlib.figure import Figure

    from ocdlib import plots

    predictions = audit.predictions
    parts = {"All domains together": predictions} if len(audit.by_domain) > 1 else {}
    for name, verdict in _shown(audit, MAX_CURVES)["verdict"].items():
        parts[f"{name}: {verdict}"] = predictions[predictions.domains == predictions.domain_names.index(name)]
    for caption, rows in parts.items():
        figure = Figure(figsize=(2.7, 2.7))
        ax = figure.subplots()
        if rows.is_risk:
            plots.calibration_plot(rows.labels, rows.proba, groups=rows.groups, ax=ax)
        else:
            plots.reliability_diagram(rows.labels, rows.judged(rows.proba), audit.n_bins, ax=ax)
            ax.set(xlabel="Confidence", ylabel="Accuracy")
        yield figure_html(figure, caption, f"{ax.get_ylabel()} against {ax.get_xlabel().lower()}. {caption}")
