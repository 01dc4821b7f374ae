"""The comparisons that the CTS paper makes. Its chapters and the scorecard both take them from here."""

from collections.abc import Mapping, Sequence
from typing import Any

import joblib
import numpy as np
import pandas as pd

from ocdlib.core.cache import cached
from ocdlib.evaluation import compare, predict
from ocdlib.evaluation.verdicts import Rule, below_zero
from ocdlib.methods import METHODS, Method, as_method
from ocdlib.metrics import ece
from ocdlib.records.run import Run, as_runs, case_keys
from ocdlib.stats import Estimate

THESE = "These domains"
OTHERS = "Other domains"
CLASS_WISE = "CTS class-wise"
STYLE_ONLY = "CTS style only"
CONTENT_ONLY = "CTS content only"


def contests(
    runs: Sequence[Run], pairs: Mapping[str, tuple[Any, Any]], n_bins: int = 10, rule: Rule = below_zero
) -> pd.DataFrame:
    """`ocdlib.compare` for several pairs of methods, with a verdict on each.

    Parameters
    ----------
    runs : sequence of Run
    pairs : mapping of str to tuple
        For each row's name, a first and a second method: ids, `Method` objects or calibrators.
    n_bins : int, default=10
        The bins of the ECE.
    rule : callable, default=below_zero
        The claim about the first's ECE minus the second's, from `ocdlib.evaluation.verdicts`. By default, that the
        first is better.

    Returns
    -------
    DataFrame
        ``These domains`` is the difference with its resampled interval, and ``Verdict`` rests on that. ``Other
        domains`` has the interval over the targets. ``Targets won`` counts those on which the first is better.

    Examples
    --------
    >>> import ocdlib
    >>> contests(ocdlib.load_runs("pacs", seeds=0), {"CTS beats TS": ("cts", "ts")})["Verdict"].to_dict()
    {'CTS beats TS': 'holds'}
    """
    runs = as_runs(runs)
    rows = {}
    fingerprint = joblib.hash([joblib.hash(run, "sha1") for run in runs])
    for name, pair in pairs.items():
        methods = [as_method(method) for method in pair]
        # The scorecard repeats the chapters' comparisons. A refit runs the run's classifier, which may be a user's.
        if all(method.is_builtin and not method.refits for method in methods):
            these, others, wins = cached(_contest, runs, methods, n_bins, key=[fingerprint, methods, n_bins])
        else:
            these, others, wins = _contest(runs, methods, n_bins)
        rows[name] = {"Verdict": rule(these), THESE: these, OTHERS: others, "Targets won": f"{wins} of {others.n}"}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("method")


def variants(weight: float = 0.3) -> dict[str, Method]:
    """The four kinds of CTS in the paper's Table 2. Each is reversed, and has a total weight of twice ``weight``.

    Parameters
    ----------
    weight : float, default=0.3
        That of each term, where there are two.

    Returns
    -------
    dict of str to Method
    """
    cts = METHODS["cts"].with_parameters
    return {
        CLASS_WISE: cts(style_weight=0, content_weight=0, partner_weight=2 * weight),
        STYLE_ONLY: cts(style_weight=2 * weight, content_weight=0),
        CONTENT_ONLY: cts(style_weight=0, content_weight=2 * weight),
        "cts": cts(style_weight=weight, content_weight=weight),
    }


def gain_by_shift(runs: Sequence[Run], method: Any, n_bins: int = 10) -> pd.DataFrame:
    """How far each target lies from its sources, and what a method gains there.

    Parameters
    ----------
    runs : sequence of Run
    method : str, Method or calibrator
    n_bins : int, default=10
        The bins of the ECE.

    Returns
    -------
    DataFrame
        A row for each ``benchmark`` and ``target``, with means over its models. ``lost`` is the validation accuracy
        minus the target's, and ``gain`` is the ECE of TS minus the method's.
    """
    rows = []
    for run in runs:
        at_home = np.mean(run.validation.logits.argmax(axis=1) == run.validation_labels)
        away = np.mean(run.test.logits.argmax(axis=1) == run.test_labels)
        before, after = (ece(run.test_labels, predict(run, each), n_bins) for each in ("ts", method))
        rows.append(run.keys() | {"lost": at_home - away, "gain": before - after})
    table = pd.DataFrame(rows)
    return table.groupby([*case_keys(table), "target"], sort=False)[["lost", "gain"]].mean()


def _contest(runs: Sequence[Run], pair: list[Method], n_bins: int) -> tuple[Estimate, Estimate, int]:
    first, second = pair
    comparison = compare(runs, first, second, n_bins=n_bins)
    return comparison.resampled, comparison.over_domains, comparison.wins
