"""An audit's findings in plain sentences. They hold a user's names as they are, so a page must escape them."""

from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from ocdlib.audit import trials
from ocdlib.audit.candidates import CANDIDATES, is_per_domain
from ocdlib.calibrators.registry import title

if TYPE_CHECKING:
    from ocdlib.audit.report import Audit

MAX_NAMED = 5
ATC = "A temperature from the new domain's unlabelled scores. It is shown for comparison, and never saved."


class Finding(NamedTuple):
    """A sentence to read first, and those that back it up."""

    headline: str
    details: list[str]


def findings(audit: "Audit") -> list[Finding]:
    return [_which_are_off(audit), _in_known_domains(audit), _in_new_domains(audit)]


def verdict_text(audit: "Audit") -> str:
    return "\n\n".join("\n".join([finding.headline, *finding.details]) for finding in findings(audit))


def notes(audit: "Audit") -> list[str]:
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
        said.append(f"The calibrators were tried and fitted on a seeded sample of {used:,} rows.")
    said.append(
        "All of this assumes that the model was not trained on these rows, and that they are a random sample of their "
        "domain. If the classes were balanced on purpose, a calibrator learns the wrong shares."
    )
    complaints = audit.known_domains.notes + (audit.new_domains.notes if audit.new_domains else [])
    return said + list(dict.fromkeys(complaints))


def meaning(audit: "Audit", method: str) -> str:
    text = CANDIDATES[method].meaning if method in CANDIDATES else ATC
    if audit.predictions.kind == "confidence":
        text = text.replace("makes one class likelier, or less likely", "raises or lowers every confidence")
    return text if len(audit.by_domain) > 1 else text.partition(" Each domain")[0]


def worst_first(audit: "Audit") -> pd.DataFrame:
    """The domains by the error that they are sure to have, so that a small one cannot lead by chance."""
    return audit.by_domain.sort_values("ece", key=lambda eces: eces.map(lambda ece: -ece.low), kind="stable")


def event(audit: "Audit") -> str:
    """What the probability is of, in a binary task."""
    return f'the class "{audit.predictions.classes[1]}"'


def is_about_a_class(audit: "Audit") -> bool:
    """Whether the ECE judges the probability of one class, and not the confidence of the prediction."""
    return audit.predictions.is_binary and audit.predictions.kind != "confidence"


def ece_meaning(audit: "Audit") -> str:
    gap = (
        f"the probability given to {event(audit)} and how often that class occurs"
        if is_about_a_class(audit)
        else "the model's confidence in a prediction and how often it is right"
    )
    return (
        f"ECE, the expected calibration error, is the mean gap between {gap}, in percentage points. Brackets hold 95% "
        f'intervals. "Off" means that the whole interval is above {_tolerance(audit)}.'
    )


def _which_are_off(audit: "Audit") -> Finding:
    table = worst_first(audit)
    off, fine, unclear = (list(table.index[table["verdict"] == verdict]) for verdict in ("off", "fine", "unclear"))
    if len(table) == 1:
        headline = {
            "off": "The probabilities are off.",
            "fine": f"The probabilities are fine: they are right to within {_tolerance(audit)}.",
            "unclear": f"These rows cannot tell whether the probabilities are right to within {_tolerance(audit)}.",
        }[table["verdict"].item()]
        return Finding(headline, [_evidence(audit, table.index[0]), ece_meaning(audit)])
    details = [f"{name}: {_evidence(audit, name)}" for name in off[:MAX_NAMED]]
    if off[MAX_NAMED:]:
        details.append(f"Also off: {_listed(off[MAX_NAMED:])}.")
    if fine:
        details.append(f"Right to within {_tolerance(audit)}: {_listed(fine)}.")
    if unclear:
        details.append(
            f"Unclear, as these rows cannot tell whether the ECE is above {_tolerance(audit)}: {_listed(unclear)}."
        )
    if off:
        headline = f"The probabilities are off in {len(off)} of {len(table)} domains: {_listed(off)}."
    else:
        headline = "No domain is clearly off." if unclear else "The probabilities are fine in every domain."
    return Finding(headline, [*details, ece_meaning(audit)])


def _evidence(audit: "Audit", domain: str) -> str:
    row = audit.by_domain.loc[domain]
    claimed, observed = f"{row['claimed']:.1%}", f"{row['observed']:.1%}"
    if is_about_a_class(audit):
        gap = f"The model gives {event(audit)} {claimed} on average, and its base rate is {observed}"
    else:
        gap = f"The model is {claimed} confident on average, and right in {observed}"
    return f"ECE {row['ece'].scaled(100):.1f}. {gap} of {row['n']:,} rows."


def _in_known_domains(audit: "Audit") -> Finding:
    trial, where = audit.known_domains, "rows like these" if len(audit.by_domain) == 1 else "these domains"
    if trial.choice == "none":
        details = ["None that was tried did clearly better than the scores as they are, on rows that it had not seen."]
        if (audit.by_domain["verdict"] == "off").any():
            details.append("More labelled rows may change that.")
        return Finding(f"For {where}, use no calibrator.", details)
    each = " for each" * (is_per_domain(trial.choice) and len(audit.by_domain) > 1)
    details = [_introduced(audit, trial.choice), f"On rows that it was not fitted on, {_gain(trial)}"]
    if not (audit.by_domain["verdict"] == "off").any():
        details.append("The choice rests on the Brier score, which can show an error where the ECE cannot.")
    return Finding(f"For {where}, use {CANDIDATES[trial.choice].phrase}{each}.", details)


def _in_new_domains(audit: "Audit") -> Finding:
    trial, label_some = audit.new_domains, "If you can, label some of its rows at random, and audit those."
    if trial is None:
        cause = "That takes rows from two domains or more, such as hospitals or cameras, and a column that names them."
        return Finding("What would happen in a new domain was not tested.", [cause])
    if trial.choice == "none":
        return Finding(
            "For a new domain, use no calibrator.",
            [
                "Each domain was left out in turn, and the calibrators were fitted on the others. None both gained "
                "clearly and helped in most domains.",
                f"A new domain may still be off. {label_some}",
            ],
        )
    return Finding(
        f"For a new domain, use {CANDIDATES[trial.choice].phrase}.",
        [
            *([_introduced(audit, trial.choice)] if trial.choice != audit.known_domains.choice else []),
            f"With each domain left out of the fit in turn, {_gain(trial)}",
            f"It helped in {trial.summary.loc[trial.choice, 'helps']} of {len(audit.by_domain)} domains, and a new one "
            f"may differ from them all. {label_some}",
        ],
    )


def _introduced(audit: "Audit", method: str) -> str:
    return f'{meaning(audit, method)} The tables call this "{title(method)}".'


def _gain(trial: trials.Trial) -> str:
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


def _tolerance(audit: "Audit") -> str:
    return f"{100 * audit.tolerance:g} point{'s' * (audit.tolerance != 0.01)}"


def _listed(names: list[str]) -> str:
    if len(names) > MAX_NAMED + 1:
        names = [*names[:MAX_NAMED], f"{len(names) - MAX_NAMED} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
