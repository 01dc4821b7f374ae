"""The thesis's claims, judged on the records with the chapters' default parameters."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import pandas as pd

from ocdlib.core.markup import english_list
from ocdlib.evaluation.verdicts import Claim, Rule, above_zero, at_least, at_most, below_zero
from ocdlib.stats import Estimate, mean_correlation, paired_interval
from ocdlib.study import thesis
from ocdlib.study.papers import ADDITIONS, THESIS_DOMAINS, THESIS_GAINS, THESIS_SELECTION, span

METRICS = {"accuracy": "accuracy", "auroc": "AUROC"}
HIGH = 0.8  # The thesis calls a correlation above this high.
HIGHLIGHTED_GAIN = 0.02
HELPED_BY_DOMAINS = list(THESIS_DOMAINS.index[THESIS_DOMAINS["partial"] > HIGH])
HELPED_BY_ROWS = ["svm", "forest", "tree", "bayes"]
LINEAR = ["logistic", "svm"]
ALONE = "Calibration alone"
NO_CHANGE = f"{100 * thesis.MARGIN:g} point"
IN_A_SENTENCE = {
    "logistic": "logistic regression",
    "svm": "the SVM",
    "tree": "the tree",
    "forest": "the forest",
    "network": "the network",
    "adaboost": "AdaBoost",
    "bayes": "naive Bayes",
}


def claims() -> dict[str, list[Claim]]:
    """By their subject, in the order of the thesis's Experiments A, B and C."""
    counts = thesis.experiment_b().query("n_spurious == 4")
    networks = thesis.experiment_c_repeated()
    effects = thesis.doubling_effects(counts)
    correlations = thesis.network_correlations(networks)
    picks = thesis.picks(networks)
    on_calibration = list(about_calibration(thesis.experiment_a()))
    return {
        "Calibration alone": [claim for claim in on_calibration if claim.text.startswith(ALONE)],
        "Its code, which refits": [claim for claim in on_calibration if not claim.text.startswith(ALONE)],
        "More domains": list(about_domains(thesis.curve_correlations(counts), effects)),
        "ECE as a guide": list(about_selection(correlations, picks)),
        ADDITIONS: list(additions(effects, correlations, picks)),
    }


def about_calibration(scores: pd.DataFrame) -> Iterator[Claim]:
    for metric, title in METRICS.items():
        paper = THESIS_GAINS[metric]
        page = f"naive_calibration#the-change-in-{metric}"
        gainers, others = paper.index[paper["p"] < 0.05], paper.index[paper["p"] >= 0.05]
        changes = {arm: thesis.paired_changes(scores, metric, "before", arm) for arm in ("refit", "frozen")}
        for arm, text in {
            "refit": f"Calibration, as its code does it, raises the {title} of {_named(gainers)}.",
            "frozen": f"{ALONE}, as its text describes it, raises the {title} of {_named(gainers)}.",
        }.items():
            ours = changes[arm].loc[gainers]
            unclear = [thesis.TITLES[name] for name in ours.index[ours["p"] >= 0.05]]
            claim = Claim(text, page, span(100 * paper["mean"][gainers]))
            yield claim.judged(_parts(ours["change"]), above_zero, unclear=unclear, scale=100)

        for text, names, rule, every in [
            (
                f"{_named(LINEAR, opening=True)} gain at least 2 points of {title}.",
                LINEAR,
                at_least(HIGHLIGHTED_GAIN),
                False,
            ),
            (
                f"{_named(others, opening=True)} gain no {title} (under {NO_CHANGE}).",
                others,
                at_most(thesis.MARGIN),
                False,
            ),
            (f"No classifier loses {title} (over {NO_CHANGE}).", paper.index, at_least(-thesis.MARGIN), True),
        ]:
            claim = Claim(text, page, span(100 * paper["mean"][names]))
            yield claim.judged(_parts(changes["refit"]["change"][names]), rule, every=every, scale=100)


def about_domains(correlations: pd.DataFrame, effects: pd.DataFrame) -> Iterator[Claim]:
    def judged(text: str, column: str, names: Sequence[str], rule: Rule) -> Claim:
        claim = Claim(text, "domain_count#the-correlations", span(THESIS_DOMAINS[column][names], "+.2f"))
        return claim.judged(_parts(correlations[column][names]), rule, "+.2f")

    helped = HELPED_BY_DOMAINS
    text = f"Accuracy rises with the number of domains for {_named(helped)} (a correlation)."
    yield judged(text, "domains", helped, above_zero)
    yield judged("It still does with the effect of more rows removed.", "partial", helped, above_zero)
    yield judged(f"That correlation is high: above {HIGH}.", "partial", helped, at_least(HIGH))
    yield judged(
        "AdaBoost's correlation with the number of domains is positive too.", "domains", ["adaboost"], above_zero
    )
    text = "More rows of one domain harm logistic regression and the network (a correlation)."
    yield judged(text, "rows", ["logistic", "network"], below_zero)
    text = f"More rows of one domain seem to help {_named(HELPED_BY_ROWS)} (a correlation)."
    yield judged(text, "rows", HELPED_BY_ROWS, above_zero)
    claim = Claim(
        f"More rows alone help no classifier (twice as many: under {NO_CHANGE}).", "domain_count#domains-or-rows"
    )
    yield claim.judged(_parts(effects["rows"]), at_most(thesis.MARGIN), every=True, scale=100)


def about_selection(correlations: pd.DataFrame, picks: pd.DataFrame) -> Iterator[Claim]:
    page = "ece_selection#the-mean-correlations"
    paper = THESIS_SELECTION
    strong = at_most(paper["error"].max())
    for text, column, rule in [
        ("A low mean ECE goes with high accuracy (a correlation).", "error", below_zero),
        ("It still does with validation accuracy held fixed.", "partial", below_zero),
        ("The correlation is strong: on average, as strong as the weakest of the thesis's three.", "error", strong),
        ("High validation accuracy goes with high accuracy too (a correlation).", "validation", above_zero),
    ]:
        yield Claim(text, page, span(paper[column], "+.2f")).judged(
            {"": mean_correlation(correlations[column])}, rule, "+.2f"
        )

    text = "ECE's correlation is the larger of the two in size (the difference)."
    claim = Claim(text, page, span(paper["error"].abs() - paper["validation"].abs(), "+.2f"))
    larger = paired_interval(correlations["error"].abs(), correlations["validation"].abs())
    yield claim.judged({"": larger}, above_zero, "+.2f")
    claim = Claim("Picking by mean ECE beats picking by validation accuracy.", "ece_selection#what-each-rule-picks")
    yield claim.judged({"": paired_interval(picks["thesis_mean"], picks["validation"])}, above_zero, scale=100)


def additions(effects: pd.DataFrame, correlations: pd.DataFrame, picks: pd.DataFrame) -> Iterator[Claim]:
    text = f"At fixed rows, twice the domains raise the accuracy of {_named(HELPED_BY_DOMAINS)}."
    gains = _parts(effects["domains"][HELPED_BY_DOMAINS])
    yield Claim(text, "domain_count#domains-or-rows", "–").judged(gains, above_zero, scale=100)
    text = "With their signs, ECE's correlation is the better guide (the difference)."
    better = paired_interval(-correlations["error"], correlations["validation"])
    yield Claim(text, "ece_selection#the-mean-correlations", "–").judged({"": better}, above_zero, "+.2f")
    claim = Claim("Picking by mean ECE beats picking at random.", "ece_selection#what-each-rule-picks", "–")
    yield claim.judged({"": paired_interval(picks["thesis_mean"], picks["random"])}, above_zero, scale=100)


def _named(classifiers: Iterable[str], opening: bool = False) -> str:
    """Classifiers as an English list, with a capital if it opens a sentence."""
    words = english_list([IN_A_SENTENCE[name] for name in classifiers])
    return words[0].upper() + words[1:] if opening else words


def _parts(by_classifier: pd.Series) -> Mapping[str, Estimate]:
    return dict(by_classifier.rename(thesis.CLASSIFIERS))
