"""Which methods an audit tries, and how it fits one on a table's predictions."""

from typing import Any, NamedTuple

import numpy as np

from ocdlib.core.outputs import Outputs
from ocdlib.evaluation import fitting
from ocdlib.methods import METHODS, NOTHING, UNLABELLED, Method, as_methods
from ocdlib.reading.predictions import Predictions
from ocdlib.records.run import Run

# What a file of predictions holds: scores of three or more classes, scores of two, or a prediction's confidence alone.
TASKS = MANY_CLASSES, TWO_CLASSES, CONFIDENCE = ("many classes", "two classes", "confidence")
BINARY = (TWO_CLASSES, CONFIDENCE)
MAX_DOMAINS_TO_BALANCE = 20  # The search for a map that serves its worst domain slows with each further one.


class Candidate(NamedTuple):
    """What an audit needs to know in order to try a method without being asked."""

    tasks: tuple[str, ...]  # Those of `TASKS` that the method suits.
    phrase: str  # It completes "For a new domain, use ...".
    meaning: str  # What the method does, for a reader who has never heard of it.
    rows_a_class: int = 0  # With fewer rows for each class, it has too much to learn, and is not tried.


INTERCEPT = "One number, the intercept, raises or lowers all probabilities."
SLOPE = "Another, the slope, spreads them out or draws them together."
TEMPERATURE = "A temperature makes predictions less sure, or surer."
OFFSET = "An offset makes one class likelier, or less likely."
EACH = "Each domain gets its own, from its own labels."
# By id, from the least flexible on. The audit keeps an earlier one unless a later one is clearly better.
CANDIDATES = {
    "none": Candidate(TASKS, "no calibrator", ""),
    "intercept": Candidate(BINARY, "a new intercept", INTERCEPT),
    # A temperature pulls towards one half, which means nothing for the confidence in one of many classes.
    "ts": Candidate(
        (MANY_CLASSES, TWO_CLASSES),
        "temperature scaling",
        "One number, the temperature, makes all predictions less sure, or all surer.",
    ),
    "logistic": Candidate(BINARY, "a logistic update", f"{INTERCEPT} {SLOPE}"),
    "vector": Candidate(
        (MANY_CLASSES,), "vector scaling", "Each class's score is stretched and shifted by two numbers of its own.", 20
    ),
    "own_intercept": Candidate(BINARY, "a new intercept", f"{INTERCEPT} {EACH}"),
    "own_temperature": Candidate((MANY_CLASSES,), "a temperature", f"{TEMPERATURE} {EACH}"),
    "own_logistic": Candidate(BINARY, "a logistic update", f"{INTERCEPT} {SLOPE} {EACH}"),
    "own_offsets": Candidate((MANY_CLASSES,), "a temperature and class offsets", f"{TEMPERATURE} {OFFSET} {EACH}", 20),
    "naive": Candidate(
        BINARY, "isotonic regression", "A rising curve of any shape turns each score into a probability."
    ),
    "robust": Candidate(
        BINARY, "robust isotonic regression", "It is the rising curve that does best in its worst domain."
    ),
    "bbq": Candidate(
        BINARY, "Bayesian binning", "It puts scores into bins in several ways, and averages what came true in them."
    ),
}


def candidate_of(method: Method) -> Candidate | None:
    return next((candidate for name, candidate in CANDIDATES.items() if METHODS[name] is method), None)


def to_try(rows: Predictions, asked: Any = None) -> dict[str, Method]:
    """No calibration, and then the methods that were ``asked`` for, or else those that suit these rows."""
    methods = _suitable(rows) if asked is None else as_methods(asked)
    if methods.get("none", METHODS["none"]) is not METHODS["none"]:
        raise ValueError("The name 'none' stands for no calibration. Give your method another.")
    for name, method in methods.items():
        if method.refits or method.track not in (NOTHING, UNLABELLED):
            does = "refits the model" if method.refits else "is fitted on the rows that score it"
            raise ValueError(f"An audit cannot try {name!r}, which {does}.")
        if missing := sorted((method.needs(fitting=True) | method.needs(fitting=False)) - {"domains"}):
            raise ValueError(f"An audit cannot try {name!r}: it needs {missing[0]!r}, and a table has only scores.")
        if method.track == UNLABELLED and (len(rows.domain_names) == 1 or is_per_domain(method)):
            raise ValueError(f"An audit can score {name!r} only on a domain that it leaves out, and it has none here.")
    return {"none": METHODS["none"]} | methods


def is_per_domain(method: Method) -> bool:
    """Whether it treats each domain on its own, so that a new domain cannot use it."""
    return "domains" in method.needs(fitting=False)


def fit(method: Method, rows: Predictions) -> Any:
    """A fitted copy. One of the track "unlabelled" is settled on these rows, until it is given others."""
    run = Run(validation=rows.outputs, validation_labels=rows.labels, test=rows.outputs, test_labels=rows.labels)
    return fitting.fit_calibrator(run, method)


def predict(name: str, fitted: Any, outputs: Outputs, proba: np.ndarray) -> np.ndarray:
    """Calibrated probabilities, (n, K). No calibration gives back the model's ``proba``, digit for digit."""
    if name == "none":
        return proba
    return fitting.probabilities(Method(fitted), fitted, outputs)


def _suitable(rows: Predictions) -> dict[str, Method]:
    """From the simplest on. ATC comes last, for comparison."""
    task = CONFIDENCE if rows.kind == "confidence" else TWO_CLASSES if rows.is_binary else MANY_CLASSES
    n_domains, names = len(rows.domain_names), []
    for name, candidate in CANDIDATES.items():
        method = METHODS[name]
        most_domains = np.inf if is_per_domain(method) else MAX_DOMAINS_TO_BALANCE
        has_domains = "domains" not in method.needs(fitting=True) or 1 < n_domains <= most_domains
        if task in candidate.tasks and has_domains and len(rows) >= candidate.rows_a_class * len(rows.classes):
            names.append(name)
    if n_domains > 1 and task != CONFIDENCE:
        names.append("atc")
    return {name: METHODS[name] for name in names}
