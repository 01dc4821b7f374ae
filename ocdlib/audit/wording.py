"""An audit's findings in plain sentences. They hold a user's names as they are, so a page must escape them."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ocdlib.audit.candidates import candidate_of, is_per_domain
from ocdlib.audit.findings import Findings
from ocdlib.audit.trials import Trial
from ocdlib.audit.verdicts import RARE
from ocdlib.methods import UNLABELLED
from ocdlib.metrics.risks import FEWEST_TO_POOL

MAX_NAMED = 5
SETTLES = "It learns from the new domain's unlabelled scores. It is shown for comparison, and never saved."


class Paragraph(NamedTuple):
    """A sentence to read first, those that back it up, and formulas by what they are for."""

    headline: str
    details: list[str]
    formulas: tuple[tuple[str, str], ...] = ()


def paragraphs(audit: Findings) -> list[Paragraph]:
    return [_which_are_off(audit), _in_known_domains(audit), _in_new_domains(audit)]


def verdict_text(audit: Findings) -> str:
    return "\n\n".join(
        "\n".join([headline, *details, *map(": ".join, formulas)]) for headline, details, formulas in paragraphs(audit)
    )


def notes(audit: Findings) -> list[str]:
    """How the table was read, and what else bears on the figures."""
    predictions, used = audit.predictions, audit.known_domains.by_domain.loc["none", "n"].sum()
    pairs = zip(predictions.columns, predictions.classes[-len(predictions.columns) :], strict=True)
    if predictions.kind == "confidence":
        said = [f"The column {predictions.columns[0]} was read as the probability that the prediction is right."]
    elif predictions.columns == predictions.classes:
        said = ["Each score column was read as the class of its name."]
    else:
        said = [f"The score columns were read as: {', '.join(f'{column} for {name}' for column, name in pairs)}."]
    if used < len(predictions):
        said.append(f"The calibrators were tried on a seeded sample of {used:,} rows.")
    if predictions.groups is None:
        said.append("Each row counts as a case of its own. If a patient has several, name their column with --group.")
    said.append(
        "All of this assumes that the model was not trained on these rows, and that they are a random sample of their "
        "domain. If the classes were balanced on purpose, a calibrator learns the wrong shares."
    )
    complaints = audit.known_domains.notes + (audit.new_domains.notes if audit.new_domains else [])
    return said + list(dict.fromkeys(complaints))


def meaning(audit: Findings, name: str) -> str:
    method = audit.methods[name]
    if method.track == UNLABELLED:
        return SETTLES
    return candidate.meaning if (candidate := candidate_of(method)) else "You asked for it."


def _which_are_off(audit: Findings) -> Paragraph:
    table, overall = audit.worst_first, audit.overall
    off, fine, unclear = (list(table.index[table["verdict"] == verdict]) for verdict in ("off", "fine", "unclear"))
    if len(table) == 1:
        headline = {
            "off": "The probabilities are off.",
            "fine": "The probabilities are fine.",
            "unclear": "These rows cannot tell whether the probabilities are right.",
        }[overall.verdict]
        return Paragraph(headline, [_evidence(table.iloc[0]), *_terms(audit)])
    details = [f"{name}: {_evidence(table.loc[name])}" for name in off[:MAX_NAMED] or unclear[:1]]
    for verdict, names in {"Also off": off[MAX_NAMED:], "Fine": fine, "Unclear from these rows": unclear}.items():
        details += [f"{verdict}: {_listed(names)}."] * bool(names)
    together = [f"All rows together are off. {overall.reason}"] * (overall.verdict == "off")
    if off:
        details += together
        headline = f"The probabilities are off in {len(off)} of {len(table)} domains: {_listed(off)}."
    elif together:
        headline, details = "The probabilities are off, though no domain alone shows it.", together + details
    else:
        headline = "No domain is clearly off." if unclear else "The probabilities are fine in every domain."
    return Paragraph(headline, [*details, *_terms(audit)])


def _evidence(row: pd.Series) -> str:
    slope = ""
    if _has_wrong_slope(row):
        fault = "too timid" if row["slope"].low > 1 else "reversed" if row["slope"].high < 0 else "too extreme"
        slope = f" The risks are {fault}: their slope is {row['slope']:.2f}, where 1 is right."
    return f"{row['reason']}{slope} ECE {row['ece'].scaled(100):.1f} in {row['n']:,} row{'s' * int(row['n'] > 1)}."


def _has_wrong_slope(row: pd.Series) -> bool:
    return "slope" in row and (row["slope"].high < 0.9 or row["slope"].low > 1.1)


def _terms(audit: Findings) -> list[str]:
    """What counts as a case, an event, and an error."""
    rows, said = audit.predictions, []
    if rows.groups is not None and audit.group_column is None:
        said.append(
            f"The {len(rows):,} rows repeat, and count as about {len(np.unique(rows.groups)):,} cases: neighbouring "
            "rows share their outcome too often. Name the patient's column with --group, for exact intervals."
        )
    elif rows.groups is not None:
        said.append(f"The {len(rows):,} rows are {len(np.unique(rows.groups)):,} groups by {audit.group_column}.")
    event = f'An event is the class "{rows.classes[1]}". ' * rows.is_risk
    points = f"{100 * audit.tolerance:g} point{'s' * (audit.tolerance != 0.01)}"
    said.append(
        f'{event}"Off" means clearly wrong by more than {points}, or in rare outcomes by a factor above '
        f"{1 + audit.tolerance / RARE:.3g}. ECE, the expected calibration error, is the mean gap between a probability "
        "and how often it comes true, in percentage points. Brackets hold 95% intervals."
    )
    return said


def _in_known_domains(audit: Findings) -> Paragraph:
    trial, names = audit.known_domains, list(audit.by_domain.index)
    where = "rows like these" if len(names) == 1 else "these domains"
    is_off = audit.overall.verdict == "off" or (audit.by_domain["verdict"] == "off").any()
    if trial.choice == "none":
        details = ["None that was tried did clearly better than the scores as they are, on rows that it had not seen."]
        return Paragraph(f"For {where}, use no calibrator.", details + ["More labels may change that."] * int(is_off))
    is_each = is_per_domain(audit.methods[trial.choice]) and len(names) > 1
    details = [_introduced(audit, trial.choice), f"On rows that it was not fitted on, {_gain(trial)}"]
    if not is_off:
        details.append("The choice rests on the Brier score, which can show an error that is within the tolerance.")
    wrong = [str(name) for name, row in audit.worst_first.iterrows() if _has_wrong_slope(row)]
    if wrong and trial.choice in ("intercept", "own_intercept"):
        remedy = "own_logistic" if len(names) > 1 else "logistic"
        details.append(f"It leaves the slope wrong in {_listed(wrong)}. To try for that too, add --methods {remedy}.")
    formulas = audit.calibrator.formulas()
    for_each = tuple((name if is_each else "New probability", formulas[name]) for name in names if name in formulas)
    headline = f"For {where}, use {_phrase(audit, trial.choice)}{' for each' * is_each}."
    return Paragraph(headline, details, for_each if is_each else for_each[:1])


def _in_new_domains(audit: Findings) -> Paragraph:
    trial, label_some = audit.new_domains, "If you can, label some of its rows at random, and audit those."
    if trial is None:
        cause = "That takes rows from two domains or more, such as hospitals or cameras, and a column that names them."
        return Paragraph("What would happen in a new domain was not tested.", [cause])
    if trial.choice == "none":
        tried = "With each domain left out of the fit in turn, none both gained clearly and helped in most domains."
        details = [tried, *_range_for_a_new_domain(audit), f"A new domain may still be off. {label_some}"]
        return Paragraph("For a new domain, use no calibrator.", details)
    details = [
        *[_introduced(audit, trial.choice)] * (trial.choice != audit.known_domains.choice),
        f"With each domain left out of the fit in turn, {_gain(trial)}",
        *_range_for_a_new_domain(audit),
        f"The calibrator helped in {trial.summary.loc[trial.choice, 'helps']} of {len(audit.by_domain)} domains, and a "
        f"new one may differ from them all. {label_some}",
    ]
    formula = audit.calibrator.formulas().get(None)
    headline = f"For a new domain, use {_phrase(audit, trial.choice)}."
    return Paragraph(headline, details, (("New probability", formula),) if formula else ())


def _range_for_a_new_domain(audit: Findings) -> list[str]:
    if audit.across_domains is None:
        return []
    if np.isfinite((ratio := audit.across_domains.loc["oe_ratio", "new_domain"]).low):
        return [f"Uncalibrated, a new domain may have {ratio.low:.2f} to {ratio.high:.2f} times the events expected."]
    return [f"To foretell its figures takes three domains, most with {FEWEST_TO_POOL} events and as many other rows."]


def _phrase(audit: Findings, name: str) -> str:
    candidate = candidate_of(audit.methods[name])
    return candidate.phrase if candidate else audit.title(name)


def _introduced(audit: Findings, name: str) -> str:
    return f'{meaning(audit, name)} The tables call this "{audit.title(name)}".'


def _gain(trial: Trial) -> str:
    before, after = trial.summary.loc["none"], trial.summary.loc[trial.choice]
    changes = "It changes no prediction."
    if after["changes"]:
        changes = (
            f"It changes {after['changes']:.1%} of the predictions, and accuracy goes from {before['accuracy']:.1%} "
            f"to {after['accuracy']:.1%}."
        )
    return (
        f"the ECE goes from {100 * before['ece']:.1f} to {100 * after['ece']:.1f}, where chance alone would leave "
        f"{100 * after['floor']:.1f}. The Brier score, the squared error of the probabilities, falls by "
        f"{after['gain'].scaled(1 / before['brier']):.1%}. {changes}"
    )


def _listed(names: list[str]) -> str:
    if len(names) > MAX_NAMED + 1:
        names = [*names[:MAX_NAMED], f"{len(names) - MAX_NAMED} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
