"""The thesis's claims, judged on the records with the chapters' default parameters."""

from collections.abc import Iterator

import pandas as pd

from ocdlib.stats import mean_interval, paired_interval
from ocdlib.study.papers import THESIS_CHANGES, THESIS_TABLE_3, THESIS_TABLE_4
from ocdlib.study.thesis import domain_count, naive, selection
from ocdlib.study.verdicts import FAILS, HOLDS, Claim, above_zero, below_zero, not_below_zero, span


def claims() -> dict[str, list[Claim]]:
    """By the experiment that makes them."""
    return {"Experiment A": list(_naive()), "Experiment B": list(_domain_count()), "Experiment C": list(_selection())}


def _naive() -> Iterator[Claim]:
    scores, page = naive.results(), "naive_calibration"

    def changes(metric: str, start: str, end: str) -> pd.Series:
        return naive.changes(scores, metric, {"": (start, end)}).set_index("classifier")["estimate"]

    for metric, title in {"accuracy": "accuracy", "auroc": "AUROC"}.items():
        gainers = THESIS_CHANGES[metric].query("p < 0.05")["mean"]
        for text, start, end in [
            (f"Calibration, as its code does it, raises the {title} of {len(gainers)} classifiers.", "before", "refit"),
            (f"So does the map alone, as its text describes it ({title}).", "before", "frozen"),
        ]:
            parts = dict(changes(metric, start, end)[gainers.index])
            yield Claim(text, page, span(gainers, "+.3f")).judged(parts, above_zero, "+.3f")

    paper, refit = THESIS_CHANGES["accuracy"], changes("accuracy", "before", "refit")
    left = sum(above_zero(change) != HOLDS for change in refit)
    theirs, ours = (f"{count} of {len(paper)} without a clear gain" for count in ((paper["p"] >= 0.05).sum(), left))
    yield Claim("It does not raise every classifier's accuracy.", page, theirs, ours, HOLDS if left else FAILS)
    claim = Claim("It clearly lowers no classifier's accuracy.", page, span(paper["mean"], "+.3f"))
    yield claim.judged(dict(refit), not_below_zero, "+.3f")


def _domain_count() -> Iterator[Claim]:
    scores = domain_count.results()
    effects = domain_count.doubling_effects(scores[scores["n_spurious"] == domain_count.N_SPURIOUS])
    strong = THESIS_TABLE_3.query("Domains > 0.5")["Domains"]
    text = f"More domains raise the accuracy of {len(strong)} classifiers (ours: for twice as many, at fixed rows)."
    claim = Claim(text, "domain_count", f"correlations of {span(strong, '.2f')}")
    yield claim.judged(dict(effects["Twice the domains"][strong.index]), above_zero, "+.3f")


def _selection() -> Iterator[Claim]:
    networks, page, paper = selection.repeats(), "ece_selection", THESIS_TABLE_4
    ours, picks = selection.correlations(networks, "thesis"), 100 * selection.selected(networks)
    correlation, reported = mean_interval(ours["ECE"]), span(paper["ECE"], "+.2f")
    claim = Claim("A low mean ECE goes with high accuracy (a correlation).", page, reported)
    yield claim.judged({"": correlation}, below_zero, "+.2f")

    claim = Claim("That correlation is strong: on average, at least its own weakest.", page, reported)
    verdict = below_zero(mean_interval(ours["ECE"] - paper["ECE"].max()))
    yield claim._replace(ours=f"{correlation:+.2f}", verdict=verdict)

    edge = span(-paper["ECE"] - paper["Validation accuracy"], "+.2f")
    claim = Claim("It is stronger than that of validation accuracy (the difference).", page, edge)
    yield claim.judged({"": paired_interval(-ours["ECE"], ours["Validation accuracy"])}, above_zero, "+.2f")

    by_ece = picks[f"Mean {selection.MEASURE_TITLES['thesis']}"]
    for rival, title in {"Validation accuracy": "by validation accuracy", "Random": "at random"}.items():
        claim = Claim(f"Picking by mean ECE beats picking {title} (points of accuracy).", page)
        yield claim.judged({"": paired_interval(by_ece, picks[rival])}, above_zero)
