"""The thesis's three claims, each judged on effects that are means over its classifiers and data sets."""

from collections.abc import Mapping

import pandas as pd

from ocdlib.evaluation.verdicts import Claim, above_zero, at_least, at_most, below_zero, combined
from ocdlib.stats import Estimate, mean_correlation, paired_interval
from ocdlib.study.papers import THESIS_GAINS, THESIS_SELECTION, span
from ocdlib.study.thesis.analysis import MARGIN, doubling_effects, network_correlations, paired_changes, picks
from ocdlib.study.thesis.domain_count import experiment_b
from ocdlib.study.thesis.ece_selection import experiment_c_repeated
from ocdlib.study.thesis.naive_calibration import experiment_a

PAGE = "thesis#the-verdicts"
CLAIMS = {
    "calibration": "Calibration raises accuracy in unseen domains, by a point or more.",
    "domains": "More training domains raise accuracy in unseen ones.",
    "selection": "A low calibration error is a strong sign of an accurate model.",
}


def calibration_effects(scores: pd.DataFrame) -> pd.Series:
    """The change in accuracy from the trained model in each arm, as a mean over the classifiers.

    Parameters
    ----------
    scores : DataFrame
        From `experiment_a`.

    Returns
    -------
    Series of Estimate
        Under the arms ``frozen``, ``control`` and ``refit``, with intervals over the data sets.
    """
    means = _mean_classifier(scores, ["dataset", "arm"])
    arms = ["frozen", "control", "refit"]
    return pd.Series({arm: paired_changes(means, "accuracy", "before", arm)["change"].iloc[0] for arm in arms})


def domain_effects(scores: pd.DataFrame) -> pd.Series:
    """`doubling_effects` of the classifiers' mean accuracy, with the thesis's four spurious features.

    Parameters
    ----------
    scores : DataFrame
        From `experiment_b`.

    Returns
    -------
    Series of Estimate
        Under ``domains`` and ``rows``, with intervals over the data sets.
    """
    fit = ["dataset", "order", "design", "k", "n_domains", "size"]
    return doubling_effects(_mean_classifier(scores.query("n_spurious == 4"), fit)).iloc[0].rename(None)


def selection_effects(networks: pd.DataFrame, measure: str = "thesis") -> pd.Series:
    """How well a low calibration error marks the networks that are accurate in unseen domains.

    Parameters
    ----------
    networks : DataFrame
        From `experiment_c_repeated`.
    measure : {"thesis", "rms", "ece", "density"}, default="thesis"
        The measure of calibration error.

    Returns
    -------
    Series of Estimate
        The mean ``correlation`` of the two, and the accuracy that picking by that error gains on picking at ``random``
        and by ``validation`` accuracy. The intervals are over the data sets.
    """
    correlation = mean_correlation(network_correlations(networks, measure)["error"])
    picked = picks(networks)
    gains = {rival: paired_interval(picked[f"{measure}_mean"], picked[rival]) for rival in ["random", "validation"]}
    return pd.Series({"correlation": correlation} | gains)


def main_claims(effects: Mapping[str, Estimate] | pd.Series) -> dict[str, Claim]:
    """The verdict on each of the three claims.

    The third has three parts: that the correlation is negative, that it is as strong as the weakest that the thesis
    found, and that the error is a better guide than validation accuracy.

    Parameters
    ----------
    effects : Series of Estimate
        Those of `calibration_effects`, `domain_effects` and `selection_effects` together.

    Returns
    -------
    dict of str to Claim
        Under ``"calibration"``, ``"domains"`` and ``"selection"``.
    """
    gains = span(100 * THESIS_GAINS["accuracy"]["mean"])
    correlations = THESIS_SELECTION["error"]
    calibration = Claim(CLAIMS["calibration"], PAGE, gains)
    domains = Claim(CLAIMS["domains"], PAGE)
    selection = Claim(CLAIMS["selection"], PAGE, span(correlations, "+.2f"))
    selection = selection.judged({"": effects["correlation"]}, below_zero, "+.2f")
    parts = [selection.verdict, at_most(correlations.max())(effects["correlation"]), above_zero(effects["validation"])]
    return {
        "calibration": calibration.judged({"": effects["frozen"]}, at_least(MARGIN), scale=100),
        "domains": domains.judged({"": effects["domains"]}, above_zero, scale=100),
        "selection": selection._replace(ours=f"A correlation of {selection.ours}", verdict=combined(parts)),
    }


def book_effects() -> pd.Series:
    """The effects of all three claims, on the book's records."""
    return pd.concat(
        [
            calibration_effects(experiment_a()),
            domain_effects(experiment_b()),
            selection_effects(experiment_c_repeated()),
        ]
    )


def _mean_classifier(scores: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    return scores.groupby(keys, as_index=False, sort=False)["accuracy"].mean().assign(classifier="mean")
