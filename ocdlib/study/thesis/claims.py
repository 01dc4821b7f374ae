"""The thesis's claims, judged on the records with the chapters' default parameters."""

from collections.abc import Callable, Iterator

import pandas as pd

from ocdlib.stats import Estimate, mean_interval, paired_interval
from ocdlib.study.papers import THESIS_CHANGES, THESIS_TABLE_3, THESIS_TABLE_4
from ocdlib.study.thesis import domain_count, naive, selection
from ocdlib.study.verdicts import (
    ADDITIONS,
    FAILS,
    HOLDS,
    Claim,
    above_zero,
    below_zero,
    not_above_zero,
    not_below_zero,
    span,
)

METRICS = {"accuracy": "accuracy", "auroc": "AUROC"}
HELPED_BY_DOMAINS = THESIS_TABLE_3.query("Partial > 0.8")  # Those whose correlation the thesis calls high.


def claims() -> dict[str, list[Claim]]:
    """By the experiment that makes them."""
    counts = domain_count.results().query(f"n_spurious == {domain_count.N_SPURIOUS}")
    counts = counts.assign(accuracy=100 * counts["accuracy"])
    effects, networks = domain_count.doubling_effects(counts), selection.repeats()
    correlations = selection.correlations(networks, "thesis")
    by_ece = selection.rule_table(100 * selection.selected(networks)).loc[f"Mean {selection.MEASURE_TITLES['thesis']}"]
    return {
        "Experiment A": list(_naive()),
        "Experiment B": list(_domain_count(counts, effects)),
        "Experiment C": list(_selection(correlations, by_ece)),
        ADDITIONS: list(_additions(effects, correlations, by_ece)),
    }


def _naive() -> Iterator[Claim]:
    scores, page = naive.results(), "naive_calibration"
    scores[list(METRICS)] *= 100
    tables = {metric: naive.changes(scores, metric).set_index(["step", "classifier"]) for metric in METRICS}

    def judged(text: str, metric: str, arm: str, paper: pd.DataFrame, rule: Callable[[Estimate], str]) -> Claim:
        rows = tables[metric].loc[naive.ARMS[arm]].loc[paper.index]
        claim = Claim(text, page, span(100 * paper["mean"]))
        return claim.judged(dict(rows["estimate"]), rule, unclear=rows.index[~rows["significant"]])

    for metric, title in METRICS.items():
        gainers = THESIS_CHANGES[metric].query("p < 0.05")
        text = f"Calibration, as its code does it, raises the {title} of {len(gainers)} classifiers."
        yield judged(text, metric, "refit", gainers, above_zero)
        yield judged(
            f"So does the map alone, as its text describes it ({title}).", metric, "frozen", gainers, above_zero
        )
        yield judged(
            f"It clearly lowers no classifier's {title}.", metric, "refit", THESIS_CHANGES[metric], not_below_zero
        )

    theirs = THESIS_CHANGES["accuracy"].query("p >= 0.05").index
    ours = tables["accuracy"].loc[naive.ARMS["refit"]].query("not significant or mean <= 0").index
    paper, found = (f"no clear gain: {', '.join(names) or 'none'}" for names in (theirs, ours))
    yield Claim("It does not raise every classifier's accuracy.", page, paper, found, HOLDS if len(ours) else FAILS)


def _domain_count(scores: pd.DataFrame, effects: pd.DataFrame) -> Iterator[Claim]:
    page, paper = "domain_count", HELPED_BY_DOMAINS["Partial"]
    text = f"Accuracy rises with the number of domains for {len(paper)} classifiers (a partial correlation)."
    partial = domain_count.correlations(scores)["Partial"][paper.index]
    yield Claim(text, page, span(paper, "+.2f")).judged(dict(partial), above_zero, "+.2f")
    claim = Claim("More rows alone clearly help no classifier (ours: twice as many).", page)
    yield claim.judged(dict(effects["Twice the rows"]), not_above_zero)


def _selection(ours: pd.DataFrame, by_ece: pd.Series) -> Iterator[Claim]:
    page, paper = "ece_selection", THESIS_TABLE_4
    for column, text in {
        "ECE": "A low mean ECE goes with high accuracy (a correlation).",
        "Partial": "It still does with validation accuracy held fixed.",
    }.items():
        yield Claim(text, page, span(paper[column], "+.2f")).judged(
            {"": mean_interval(ours[column])}, below_zero, "+.2f"
        )

    text = "The correlation is strong: on average, as strong as the weakest of the thesis's three."
    verdict = below_zero(mean_interval(ours["ECE"] - paper["ECE"].max()))
    yield Claim(text, page, f"{paper['ECE'].max():+.2f}", f"{mean_interval(ours['ECE']):+.2f}", verdict)

    theirs, own = (table["ECE"].abs() - table["Validation accuracy"].abs() for table in (paper, ours))
    claim = Claim("It is larger in size than that of validation accuracy (the difference).", page, span(theirs, "+.2f"))
    yield claim.judged({"": mean_interval(own)}, above_zero, "+.2f")
    claim = Claim("Picking by mean ECE beats picking by validation accuracy.", page)
    yield claim.judged({"": by_ece["Minus validation accuracy"]}, above_zero)


def _additions(effects: pd.DataFrame, ours: pd.DataFrame, by_ece: pd.Series) -> Iterator[Claim]:
    text = f"At fixed rows, twice the domains raise the accuracy of those {len(HELPED_BY_DOMAINS)} classifiers."
    gains = effects["Twice the domains"][HELPED_BY_DOMAINS.index]
    yield Claim(text, "domain_count", "–").judged(dict(gains), above_zero)
    claim = Claim("With their signs, ECE's correlation is the better guide (the difference).", "ece_selection", "–")
    yield claim.judged({"": paired_interval(-ours["ECE"], ours["Validation accuracy"])}, above_zero, "+.2f")
    claim = Claim("Picking by mean ECE beats picking at random.", "ece_selection", "–")
    yield claim.judged({"": by_ece["Minus random"]}, above_zero)
