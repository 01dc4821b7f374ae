"""An audit as text for a terminal, and as one HTML page."""

import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import jinja2
import pandas as pd

from ocdlib.audit import trials, wording
from ocdlib.calibrators.registry import METHODS
from ocdlib.core.markup import cell, figure_html, table_html
from ocdlib.stats import Estimate

if TYPE_CHECKING:
    from ocdlib.audit.report import Audit

WIDTH = 100
TITLES = {name: method.title for name, method in METHODS.items()} | {"atc": "ATC (unlabelled target)"}
PERCENT = {
    "ece": "ECE",
    "floor": "Floor",
    "claimed": "Confidence %",
    "observed": "Accuracy %",
    "accuracy": "Accuracy %",
    "confidence": "Confidence %",
    "top_label_ece": "Top-label ECE",
}
OF_A_CLASS = {"claimed": "Said %", "observed": "Base rate %"}
FRACTIONS = {"gain": "Brier gain", "nll": "NLL", "brier": "Brier", "auroc": "AUROC"}
OTHERS = {"verdict": "Verdict", "n": "Rows", "helps": "Domains helped"}
SPECS: dict[Any, str] = dict.fromkeys(FRACTIONS.values(), ".3f")


def text_page(audit: "Audit") -> str:
    parts = [
        "\n".join([_wrapped(finding.headline, ""), *(_wrapped(detail, "  ") for detail in finding.details)])
        for finding in wording.findings(audit)
    ]
    tables = {f"Each domain, as it is (ECE in points, {audit.n_bins} bins)": _domains(audit)}
    tables["Calibrators on rows that they were not fitted on"] = _methods(audit.known_domains)
    if audit.new_domains:
        tables["Calibrators on a domain that they were not fitted on"] = _methods(audit.new_domains)
    for caption, table in tables.items():
        cells = {name: [cell(value, SPECS.get(name, ".1f")) for value in column] for name, column in table.items()}
        text = pd.DataFrame(cells, list(table.index)).to_string().replace("−", "-").replace("–", "-")
        parts.append(f"{caption}\n{text}")
    return "\n\n".join([*parts, "\n".join(_wrapped(note, "") for note in wording.notes(audit))])


def html_page(audit: "Audit") -> str:
    known, new = audit.known_domains, audit.new_domains
    tried = dict.fromkeys([*known.summary.index, *(new.summary.index if new else [])])
    templates = jinja2.Environment(loader=jinja2.PackageLoader("ocdlib", "audit"), autoescape=True)
    return templates.get_template("report.html").render(
        title=audit.source.name if audit.source else "your predictions",
        audit=audit,
        findings=wording.findings(audit),
        notes=wording.notes(audit),
        event=wording.event(audit) if wording.is_about_a_class(audit) else "",
        domains=table_html(_domains(audit), "ECE and floor are in percentage points.", SPECS),
        diagrams=list(_diagrams(audit)),
        known=_trial_tables(known, "On rows that the calibrator was not fitted on"),
        new=_trial_tables(new, "On a domain that the calibrator was not fitted on") if new else [],
        meanings={TITLES[method]: wording.meaning(audit, method) for method in tried if method != "none"},
        n_folds=trials.N_FOLDS,
    )


def _domains(audit: "Audit") -> pd.DataFrame:
    table = wording.worst_first(audit)
    return _titled(table, PERCENT | (OF_A_CLASS if wording.is_about_a_class(audit) else {})).rename_axis(None)


def _methods(trial: trials.Trial) -> pd.DataFrame:
    table = trial.summary[["ece", "floor", "gain", "helps", "accuracy", "nll", "brier"]].astype(object)
    table.loc["none", ["gain", "helps"]] = None
    if len(trial.by_domain.loc["none"]) == 1:
        table = table.drop(columns="helps")
    titles = TITLES | {trial.choice: f"{TITLES[trial.choice]} (chosen)"}
    return _titled(table, PERCENT).rename(titles).rename_axis(None)


def _trial_tables(trial: trials.Trial, where: str) -> list[str]:
    tables = [table_html(_methods(trial), f"{where}. Each domain counts by its rows.", SPECS, answer="ECE")]
    if len(trial.by_domain.loc["none"]) > 1:
        methods = dict.fromkeys(["none", trial.choice, *trial.summary.index])
        ece = pd.DataFrame({TITLES[method]: 100 * trial.by_domain.loc[method, "ece"] for method in methods})
        tables.append(table_html(ece.rename_axis(None), "The ECE in each domain.", answer=TITLES[trial.choice]))
    return tables


def _titled(table: pd.DataFrame, percent: dict[str, str]) -> pd.DataFrame:
    def scaled(value: Any) -> Any:
        return value.scaled(100) if isinstance(value, Estimate) else 100 * value

    table = table.assign(**{name: table[name].map(scaled) for name in percent if name in table})
    if "n" in table:
        table["n"] = table["n"].map("{:,}".format)
    return table.rename(columns=percent | FRACTIONS | OTHERS)


def _diagrams(audit: "Audit") -> Iterator[str]:
    from matplotlib.figure import Figure

    from ocdlib.plots import reliability_diagram

    predictions = audit.predictions
    for name in wording.worst_first(audit).index:
        rows, figure = predictions.domains == predictions.domain_names.index(name), Figure(figsize=(2.9, 2.9))
        proba = predictions.judged(predictions.proba[rows])
        ax = reliability_diagram(predictions.labels[rows], proba, audit.n_bins, ax=figure.subplots())
        if predictions.kind == "confidence":
            ax.set(xlabel="Confidence", ylabel="Accuracy")
        caption = f"{name}: {audit.by_domain.loc[name, 'verdict']}"
        yield figure_html(figure, caption, f"{ax.get_ylabel()} against {ax.get_xlabel().lower()} in {name}")


def _wrapped(text: str, indent: str) -> str:
    return textwrap.fill(text, WIDTH, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False)
