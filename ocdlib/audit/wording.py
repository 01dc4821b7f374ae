"""An audit's findings in plain sentences. They hold a user's names as they are, so a page must escape them."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from ocdlib.audit.trials import STRONG_EVIDENCE, Trial, is_per_domain
from ocdlib.audit.verdicts import RARE
from ocdlib.core.markup import english_list
from ocdlib.methods import METHODS, UNLABELLED
from ocdlib.metrics.risks import FEWEST_TO_POOL
from ocdlib.stats import Estimate

if TYPE_CHECKING:
    from ocdlib.audit.report import Audit

MAX_NAMED = 5
WIDEST_RATIO = 25  # A prediction interval for O/E whose ends are further apart than this factor tells nothing.


class Paragraph(NamedTuple):
    """A sentence to read first, those that back it up, and formulas by what they are for."""

    headline: str
    details: list[str]
    formulas: tuple[tuple[str, str], ...] = ()


class Description(NamedTuple):
    phrase: str  # It completes "For a new domain, use ...".
    meaning: str  # What the method does, for a reader who has never heard of it.


INTERCEPT = "One number, the intercept, raises or lowers all probabilities."
SLOPE = "Another, the slope, spreads them out or draws them together."
TEMPERATURE = "One number, the temperature, makes all predictions less sure, or all surer."
OFFSET = "An offset makes one class likelier, or less likely."
EACH = "Each domain gets its own, from its own labels."
SETTLES = "It learns from the new domain's unlabelled scores. It is shown for comparison, and never saved."
DESCRIPTIONS = {
    "intercept": Description("a new intercept", INTERCEPT),
    "ts": Description("temperature scaling", TEMPERATURE),
    "logistic": Description("a logistic update", f"{INTERCEPT} {SLOPE}"),
    "vector": Description("vector scaling", "Each class's score is stretched and shifted by two numbers of its own."),
    "own_intercept": Description("a new intercept", f"{INTERCEPT} {EACH}"),
    "own_temperature": Description("a temperature", f"{TEMPERATURE} {EACH}"),
    "own_logistic": Description("a logistic update", f"{INTERCEPT} {SLOPE} {EACH}"),
    "own_offsets": Description("a temperature and class offsets", f"{TEMPERATURE} {OFFSET} {EACH}"),
    "naive": Description("isotonic regression", "A rising curve of any shape turns each score into a probability."),
    "robust": Description("robust isotonic regression", "It is the rising curve that does best in its worst domain."),
    "bbq": Description(
        "Bayesian binning", "It puts scores into bins in several ways, and averages what came true in them."
    ),
}


def paragraphs(audit: "Audit") -> list[Paragraph]:
    return [_which_are_off(audit), _in_known_domains(audit), _in_new_domains(audit)]


def verdict_text(audit: "Audit") -> str:
    return "\n\n".join(
        "\n".join([headline, *details, *map(": ".join, formulas)]) for headline, details, formulas in paragraphs(audit)
    )


def notes(audit: "Audit") -> list[str]:
    """How the table was read, and what else bears on the figures."""
    rows = audit.predictions
    if rows.kind == "confidence":
        sentences = [f"The column {rows.columns[0]} was read as the probability that the prediction is right."]
    elif rows.columns == rows.classes:
        sentences = ["Each score column was read as the class of its name."]
    else:
        pairs = zip(rows.columns, rows.classes[-len(rows.columns) :], strict=True)
        sentences = [f"The score columns were read as: {', '.join(f'{column} for {name}' for column, name in pairs)}."]
    if (n_used := audit.known_domains.by_domain.loc["none", "n"].sum()) < len(rows):
        sentences.append(f"The calibrators were tried on a seeded sample of {n_used:,} rows.")
    if rows.groups is None:
        sentences.append(
            "Each row counts as a case of its own. If a patient has several, name their column with --group."
        )
    sentences.append(
        "All of this assumes that the model was not trained on these rows, and that they are a random sample of their "
        "domain. If the classes were balanced on purpose, a calibrator learns the wrong shares."
    )
    ruled_out = audit.known_domains.notes + (audit.new_domains.notes if audit.new_domains else [])
    return sentences + list(dict.fromkeys(ruled_out))


def describe(audit: "Audit", name: str) -> Description:
    method = audit.methods[name]
    for known, description in DESCRIPTIONS.items():
        if method is METHODS[known]:
            return description
    return Description(audit.title(name), SETTLES if method.track == UNLABELLED else "You asked for it.")


def is_informative(ratio: Estimate) -> bool:
    """Whether an interval for observed over expected is narrow enough to be worth reading."""
    return bool(ratio.high < WIDEST_RATIO * ratio.low)


def _which_are_off(audit: "Audit") -> Paragraph:
    table = audit.worst_first
    if len(table) == 1:
        headline = {
            "off": "The probabilities are off.",
            "fine": "The probabilities are fine.",
            "unclear": "These rows cannot tell whether the probabilities are right.",
        }[audit.overall.verdict]
        return Paragraph(headline, [_evidence(table.iloc[0]), *_terms(audit)])
    off, fine, unclear = (list(table.index[table["verdict"] == verdict]) for verdict in ("off", "fine", "unclear"))
    details = [f"{name}: {_evidence(table.loc[name])}" for name in off[:MAX_NAMED] or unclear[:1]]
    for verdict, names in {"Also off": off[MAX_NAMED:], "Fine": fine, "Unclear from these rows": unclear}.items():
        if names:
            details.append(f"{verdict}: {_listed(names)}.")
    if audit.overall.verdict == "off":
        details.insert(len(details) if off else 0, f"All rows together are off. {audit.overall.reason}")
    if off:
        headline = f"The probabilities are off in {len(off)} of {len(table)} domains: {_listed(off)}."
    elif audit.overall.verdict == "off":
        headline = "The probabilities are off, though no domain alone shows it."
    else:
        headline = "No domain is clearly off." if unclear else "The probabilities are fine in every domain."
    return Paragraph(headline, [*details, *_terms(audit)])


def _evidence(row: pd.Series) -> str:
    sentences = [row["reason"]]
    if _has_wrong_slope(row):
        fault = "too moderate" if row["slope"].low > 1 else "reversed" if row["slope"].high < 0 else "too extreme"
        slope = f"slope is {row['slope']:.2f}, where 1 is right."
        sentences.append(f"Their {slope}" if fault in row["reason"] else f"The risks are {fault}: their {slope}")
    sentences.append(f"ECE {row['ece'].scaled(100):.1f} in {_counted(row['n'], 'row')}.")
    return " ".join(sentences)


def _has_wrong_slope(row: pd.Series) -> bool:
    return "slope" in row and (row["slope"].high < 0.9 or row["slope"].low > 1.1)


def _terms(audit: "Audit") -> list[str]:
    """What counts as a case, an event, and an error."""
    rows = audit.predictions
    sentences = []
    if rows.groups is not None:
        n_groups = len(np.unique(rows.groups))
        if audit.group_column is None:
            sentences.append(
                f"The {len(rows):,} rows repeat, and count as about {n_groups:,} cases: rows with nearly the same "
                "score share their outcome too often. Name the patient's column with --group, for exact intervals."
            )
        else:
            sentences.append(f"The {len(rows):,} rows are {n_groups:,} groups by {audit.group_column}.")
        if audit.group_column is not None and not audit.is_group_given:
            sentences[-1] += (
                " That column repeats, and rows with one value err together, so it was taken for the patient. If it is "
                "not, name the right one with --group, or remove it."
            )
    event = f'An event is the class "{rows.classes[1]}". ' if rows.is_risk else ""
    sentences.append(
        f'{event}"Off" means clearly wrong by more than {_counted(100 * audit.tolerance, "point")}, or in rare '
        f"outcomes by a factor above {1 + audit.tolerance / RARE:.3g}. ECE, the expected calibration error, is the "
        "mean gap between a probability and how often it comes true, in percentage points. Brackets hold 95% intervals."
    )
    return sentences


def _in_known_domains(audit: "Audit") -> Paragraph:
    trial = audit.known_domains
    has_several = len(audit.by_domain) > 1
    where = "these domains" if has_several else "rows like these"
    still_off = ""
    if audit.still_off:
        still_off = f" That leaves {_listed(list(audit.still_off)) if has_several else 'the probabilities'} off."
    is_any_off = audit.overall.verdict == "off" or (audit.by_domain["verdict"] == "off").any()
    if trial.choice == "none":
        details = ["None that was tried did clearly better than the scores as they are, on rows that it had not seen."]
        if is_any_off:
            details.append("More labels may change that.")
        return Paragraph(f"For {where}, use no calibrator.{still_off}", details)

    details = [_introduced(audit, trial.choice)]
    if unchanged := list(audit.calibrator.unchanged_domains_):
        details.append(f"It is not applied to {_listed(unchanged)}, where the rows do not show that it would help.")
    if has_several and (unconfirmed := _unconfirmed(audit)):
        details.append(
            f"It is applied to {_listed(unconfirmed)} on the strength of the other domains, and may not help."
        )
    for name, reason in list(audit.still_off.items())[:MAX_NAMED]:
        details.append(f"Still off in {name}: {reason}" if has_several else f"Still off: {reason}")
    details.append(f"On rows that it was not fitted on, {_gain(audit, trial)}")
    if not is_any_off:
        details.append("The choice rests on the Brier score, which can show an error that is within the tolerance.")
    elif not audit.still_off and (audit.by_domain["verdict"] == "off").any():
        details.append(f"With it, {'no domain is' if has_several else 'these rows are no longer'} clearly off.")
    wrong = [str(name) for name, row in audit.worst_first.iterrows() if _has_wrong_slope(row)]
    if wrong and trial.choice in ("intercept", "own_intercept"):
        remedy = "own_logistic" if has_several else "logistic"
        details.append(f"It leaves the slope wrong in {_listed(wrong)}. To try for that too, add --methods {remedy}.")

    phrase = describe(audit, trial.choice).phrase
    formulas = tuple((name, formula) for name, formula in audit.calibrator.formulas().items() if name is not None)
    if has_several and is_per_domain(audit.methods[trial.choice]):
        phrase += " for each"
    else:
        formulas = tuple(("New probability", formula) for _, formula in formulas[:1])
    if unchanged:
        phrase += f", but leave {len(unchanged)} of the {len(audit.by_domain)} alone"
    return Paragraph(f"For {where}, use {phrase}.{still_off}", details, formulas)


def _unconfirmed(audit: "Audit") -> list[str]:
    """The domains that get the calibrator, though their own rows are too few to call for it."""
    scores = audit.known_domains.by_domain
    evidence = scores.loc["none", "n"] * (scores.loc["none", "nll"] - scores.loc[audit.known_domains.choice, "nll"])
    is_weak = (evidence < STRONG_EVIDENCE) & (audit.by_domain["verdict"] != "off")
    return [name for name in evidence.index[is_weak] if name not in audit.calibrator.unchanged_domains_]


def _in_new_domains(audit: "Audit") -> Paragraph:
    trial = audit.new_domains
    advice = "If you can, label some of its rows at random, and audit those."
    if trial is None:
        cause = "That takes rows from two domains or more, such as hospitals or cameras, and a column that names them."
        return Paragraph("What would happen in a new domain was not tested.", [cause])
    if trial.choice == "none":
        tried = (
            "With each domain left out of the fit in turn, no calibrator clearly helped most of them without harming "
            "others."
        )
        details = [tried, *_prediction_interval(audit), f"A new domain may still be off. {advice}"]
        return Paragraph("For a new domain, use no calibrator.", details)

    details = [] if trial.choice == audit.known_domains.choice else [_introduced(audit, trial.choice)]
    details += [f"With each domain left out of the fit in turn, {_gain(audit, trial)}", *_prediction_interval(audit)]
    helped = f"The calibrator helped in {trial.summary.loc[trial.choice, 'helps']} of {len(audit.by_domain)} domains"
    if trial.unsupported:
        helped += f", but made {_listed(list(trial.unsupported))} worse"
    details.append(f"{helped}. A new one may differ from them all, and stay off or get worse. {advice}")
    formula = audit.calibrator.formulas().get(None)
    headline = f"For a new domain, use {describe(audit, trial.choice).phrase}."
    return Paragraph(headline, details, (("New probability", formula),) if formula else ())


def _prediction_interval(audit: "Audit") -> list[str]:
    if audit.across_domains is None:
        return []
    ratio = audit.across_domains.loc["oe_ratio", "new_domain"]
    if np.isnan(ratio.low):
        return [
            f"A prediction interval needs at least 3 domains, most of them with {FEWEST_TO_POOL} events and "
            f"{FEWEST_TO_POOL} non-events."
        ]
    if not is_informative(ratio):
        return [f"These {ratio.n} domains are too few to tell how far off a new one may be, given how they differ."]
    return [f"Uncalibrated, a new domain may have {ratio.low:.2f} to {ratio.high:.2f} times the events expected."]


def _introduced(audit: "Audit", name: str) -> str:
    return f'{describe(audit, name).meaning} The tables call this "{audit.title(name)}".'


def _gain(audit: "Audit", trial: Trial) -> str:
    before = trial.summary.loc["none"]
    after = trial.summary.loc[trial.choice]
    if audit.predictions.is_risk:
        changes = f"It moves {after['changes']:.1%} of the risks across 50%." if after["changes"] else ""
    elif after["changes"]:
        changes = (
            f"It changes {after['changes']:.1%} of the predictions, and accuracy goes from {before['accuracy']:.1%} "
            f"to {after['accuracy']:.1%}."
        )
    else:
        changes = "It changes no prediction."
    return (
        f"the ECE goes from {100 * before['ece']:.1f} to {100 * after['ece']:.1f}, where chance alone would leave "
        f"{100 * after['floor']:.1f}. The Brier score, the squared error of the probabilities, falls by "
        f"{after['gain'].scaled(1 / before['brier']):.1%}. {changes}"
    ).strip()


def _counted(count: float, noun: str) -> str:
    return f"{count:,.10g} {noun}" if count == 1 else f"{count:,.10g} {noun}s"


def _listed(names: list[str]) -> str:
    if len(names) > MAX_NAMED + 1:
        names = [*names[:MAX_NAMED], f"{len(names) - MAX_NAMED} more"]
    return english_list(names)
