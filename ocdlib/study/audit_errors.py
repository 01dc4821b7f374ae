"""How often an audit errs, on simulated risk models whose true risks are known."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from ocdlib.audit import audit
from ocdlib.audit.groups import find_groups
from ocdlib.audit.verdicts import each_domain, judge
from ocdlib.core.checks import as_list, check_choice
from ocdlib.core.files import digest
from ocdlib.reading.predictions import Predictions, read_predictions, read_scores
from ocdlib.records.store import Experiment, Parameters, Result, records_table, seed_of

__all__ = ["N_CHOICES", "N_VERDICTS", "SETTINGS", "TRUTHS", "load_audits", "simulate"]

EXPERIMENT = Experiment("audit_errors", 2)
# Tables a task. The choice of a calibrator is slow, so only the first get one.
N_VERDICTS = 200
N_CHOICES = 40


class Setting(NamedTuple):
    title: str
    n_sites: int
    n_patients: int  # At each site.
    risk: float = 0.2  # The median. The log-odds have a standard deviation of 1.
    n_repeats: int = 1  # Rows a patient, all with one outcome.
    wander: float = 0.0  # The standard deviation of a patient's log-odds from row to row.
    patient_column: str = "present"  # Or "named" with --group, or "absent" from the audited table.
    is_shuffled: bool = False


SETTINGS = {
    "common": Setting("Common events: 10,000 rows", 1, 10_000),
    "rare": Setting("Rare events: 10,000 rows, 0.5%", 1, 10_000, risk=0.003),
    "small": Setting("Small sites: 4 × 40 rows", 4, 40),
    "many": Setting("Many sites: 30 × 100 rows", 30, 100),
    "grouped": Setting("100 patients × 30 rows, --group", 1, 100, n_repeats=30, wander=0.1, patient_column="named"),
    "in_order": Setting("The same, no --group", 1, 100, n_repeats=30, wander=0.1),
    "shuffled": Setting("The same, shuffled", 1, 100, n_repeats=30, wander=0.1, is_shuffled=True),
    "equal": Setting("No patient column, equal rows", 1, 100, n_repeats=30, patient_column="absent", is_shuffled=True),
    "hidden": Setting("No patient column, unequal rows", 1, 100, n_repeats=30, wander=0.1, patient_column="absent"),
}
TRUTHS = {
    "right": lambda risk: risk,
    "just_off": lambda risk: risk * min(1.3, 1 + 0.024 / risk.mean()),  # A fifth past the default tolerance.
    "far_off": lambda risk: expit(logit(risk) + np.log(3)),
}


def simulate(setting: str, truth: str, rng: np.random.Generator) -> pd.DataFrame:
    """Draw one table of a risk model's predictions.

    Parameters
    ----------
    setting : str
        A key of `SETTINGS`.
    truth : {"right", "just_off", "far_off"}
        How the true risks differ from the model's.
    rng : numpy.random.Generator

    Returns
    -------
    table : DataFrame
        With the columns ``site``, ``patient``, ``risk`` and ``event``.
    """
    chosen = SETTINGS[setting]
    log_odds = rng.normal(logit(chosen.risk), 1, chosen.n_sites * chosen.n_patients)
    events = rng.random(len(log_odds)) < TRUTHS[truth](expit(log_odds))
    patient = np.repeat(np.arange(len(log_odds)), chosen.n_repeats)
    risk = expit(rng.normal(log_odds[patient], chosen.wander))
    table = pd.DataFrame({"site": patient % chosen.n_sites, "patient": patient, "risk": risk, "event": events[patient]})
    return table.sample(frac=1, random_state=rng) if chosen.is_shuffled else table


def load_audits(settings: str | list[str]) -> pd.DataFrame:
    """The audits of many simulated tables. What is not recorded is computed.

    Parameters
    ----------
    settings : str or list of str
        Keys of `SETTINGS`.

    Returns
    -------
    audits : DataFrame
        A row for each table, with its ``setting`` and ``truth``. ``off`` and ``fine`` say whether any site, or all rows
        together, got that verdict. ``calibrated`` is 1 if the audit chose any calibrator and 0 if not. It is NaN where
        no choice was made: in all but the first tables of a right model.
    """
    for setting in (settings := as_list(settings)):
        check_choice(setting, "setting", SETTINGS)
    tasks = [{"setting": setting, "truth": truth} for setting in settings for truth in TRUTHS]
    return records_table(EXPERIMENT.run(_audits, tasks, workers=1))


def _audits(task: Parameters) -> Result:
    rng = np.random.default_rng(seed_of(task))
    patient_column = SETTINGS[task["setting"]].patient_column
    group = "patient" if patient_column == "named" else None
    columns: dict[str, Any] = {"label": "event", "domain": "site", "group": group, "classes": ["False", "True"]}
    like = read_predictions(simulate(**task, rng=rng), columns=["risk"], kind="probabilities", **columns)
    rows = []
    for number in range(N_VERDICTS):
        table = simulate(**task, rng=rng)
        if patient_column == "absent":
            table = table.drop(columns="patient")
        calibrated = np.nan
        if number < N_CHOICES and task["truth"] == "right":
            calibrated = float(set(audit(table, probabilities="risk", **columns).calibrator.fits_) != {"none"})
        verdicts = _verdicts(table, like)
        rows.append({"off": "off" in verdicts, "fine": "fine" in verdicts, "calibrated": calibrated})
    return Result.from_rows(rows, digest(task)[:16])


def _verdicts(table: pd.DataFrame, like: Predictions) -> set[str]:
    """Those of `audit` at its defaults, without its other work. ``like`` was read from a table of the same form."""
    outputs, proba = read_scores(table[["risk"]], "probabilities", table["site"].to_numpy())
    rows = replace(like, outputs=outputs, proba=proba, labels=table["event"].to_numpy(int))
    groups = find_groups(rows, table.filter(["patient"]))[1] if like.groups is None else table["patient"].to_numpy()
    rows = replace(rows, groups=groups)
    n_sites = len(rows.domain_names)
    return {judge(rows, 10, 0.02).verdict, *(judge(site, 10, 0.02, n_sites).verdict for site in each_domain(rows))}
