"""An audit as text for a terminal, and as one HTML page."""

import shlex
import textwrap
import warnings
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from ocdlib.audit import wording
from ocdlib.audit.findings import Findings
from ocdlib.audit.trials import Trial
from ocdlib.core.files import StrPath
from ocdlib.core.markup import cell, table_html
from ocdlib.stats import Estimate

WIDTH = 100
MAX_LISTED = 20  # Of more domains, the worst are shown, and the page folds the others away.
PERCENT = {
    "ece": "ECE",
    "floor": "Floor",
    "claimed": "Confidence %",
    "observed": "Accuracy %",
    "accuracy": "Accuracy %",
    "confidence": "Confidence %",
    "top_label_ece": "Top-label ECE",
}
RISKS = {"oe_ratio": "O/E", "intercept": "Intercept", "slope": "Slope"}
FRACTIONS = {"nll": "NLL", "brier": "Brier", "auroc": "AUROC"}
COUNTS = {"n": "Rows", "events": "Events", "expected": "Expected", "helps": "Domains helped"}
TITLES = PERCENT | RISKS | FRACTIONS | COUNTS | {"verdict": "Verdict", "gain": "Brier gain %"}
SPECS: dict[Any, str] = dict.fromkeys(FRACTIONS.values(), ".3f") | dict.fromkeys(RISKS.values(), ".2f")
SPECS |= {"Brier": ".4f"}


def text_page(audit: Findings) -> str:
    parts = []
    for headline, details, formulas in wording.paragraphs(audit):
        lines = [_wrapped(headline, ""), *(_wrapped(detail, "  ") for detail in details)]
        lines += [f"    {name}: {formula}" for name, formula in formulas[:MAX_LISTED]]
        parts.append("\n".join(lines + ["    The report has the others."] * (len(formulas) > MAX_LISTED)))
    tables = _domains(audit, _listed(audit)) | _across_domains(audit)
    tables["Calibrators on rows that they were not fitted on"] = _methods(audit, audit.known_domains)
    if audit.new_domains:
        tables["Calibrators on a domain that they were not fitted on"] = _methods(audit, audit.new_domains)
    for caption, table in tables.items():
        cells = {name: [cell(value, SPECS.get(name, ".1f")) for value in column] for name, column in table.items()}
        text = pd.DataFrame(cells, list(table.index)).to_string().replace("−", "-").replace("–", "-")
        parts.append(f"{caption}\n{text}")
    return "\n\n".join([*parts, "\n".join(_wrapped(note, "") for note in wording.notes(audit))])


def html_page(audit: Findings, saved_as: StrPath | None) -> str:
    from ocdlib.audit import figures  # Matplotlib takes a second to load.

    def html(tables: dict[str, pd.DataFrame]) -> list[str]:
        return [table_html(table, caption, SPECS) for caption, table in tables.items()]

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The tables show a name whose letters the figures' font lacks.
        drawn = {"comparisons": list(figures.comparisons(audit)), "curves": list(figures.curves(audit))}
    templates = jinja2.Environment(loader=jinja2.PackageLoader("ocdlib", "audit"), autoescape=True)
    return templates.get_template("report.html").render(
        title=audit.source.name if audit.source else "your predictions",
        audit=audit,
        paragraphs=wording.paragraphs(audit),
        notes=wording.notes(audit),
        saved_as=saved_as and shlex.quote(str(saved_as)),
        max_listed=MAX_LISTED,
        domains=html(_domains(audit, _listed(audit))),
        all_domains=html(_domains(audit, audit.by_domain)) if len(audit.by_domain) > MAX_LISTED else [],
        across=html(_across_domains(audit)),
        known=_trial_tables(audit, audit.known_domains),
        new=_trial_tables(audit, audit.new_domains) if audit.new_domains else [],
        meanings={audit.title(name): wording.meaning(audit, name) for name in audit.methods if name != "none"},
        **drawn,
    )


def _listed(audit: Findings) -> pd.DataFrame:
    worst = audit.worst_first[:MAX_LISTED]
    return audit.by_domain[audit.by_domain.index.isin(worst.index)] if audit.predictions.domains_are_times else worst


def _domains(audit: Findings, rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The tables of some domains, by caption."""
    which = "Each domain" if len(rows) == len(audit.by_domain) else f"The worst {len(rows)} domains"
    caption = f"{which}, as it is (ECE in points, {audit.n_bins} bins)"
    if not audit.predictions.is_risk:
        return {caption: _titled(rows.drop(columns="reason"))}
    scores = ["ece", "floor", "n", "auroc", "brier", "nll", "accuracy"]
    events = rows[["verdict", "events", "expected", *RISKS]]
    return {f"{which}: events observed (O) and expected (E)": _titled(events), caption: _titled(rows[scores])}


def _across_domains(audit: Findings) -> dict[str, pd.DataFrame]:
    if audit.across_domains is None or all(np.isnan(each.mean) for each in audit.across_domains["summary"]):
        return {}
    table = audit.across_domains.T.set_axis(["Summary", "A new domain"])
    table.iloc[1] = [each if np.isfinite(each.low) else None for each in table.iloc[1]]
    counts = [each.n for each in audit.across_domains["summary"]]
    domains = " to ".join(dict.fromkeys(map(str, [min(counts), max(counts)])))
    return {f"Random effects across the {domains} domains that have a figure": _titled(table)}


def _methods(audit: Findings, trial: Trial) -> pd.DataFrame:
    table = trial.summary[["gain", "helps", "ece", "floor", "accuracy", "nll", "brier"]].astype(object)
    table["gain"] = [gain.scaled(100 / (table.loc["none", "brier"] or 1)) for gain in table["gain"]]
    table.loc["none", ["gain", "helps"]] = None
    table = table.drop(columns=["helps"] * (len(audit.by_domain) == 1))
    return _titled(table.rename(lambda name: audit.title(name) + " (chosen)" * (name == trial.choice)))


def _trial_tables(audit: Findings, trial: Trial) -> list[str]:
    tables = [table_html(_methods(audit, trial), "Each domain counts by its rows.", SPECS, answer=TITLES["gain"])]
    if len(audit.by_domain) > 1:
        ece = 100 * trial.by_domain["ece"].unstack("method").loc[_listed(audit).index, trial.summary.index]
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
