"""The CTS paper's claims, judged on the records with the chapters' default parameters.

Each claim names the section of a chapter that shows its numbers.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from ocdlib.evaluation import Method
from ocdlib.evaluation.verdicts import Claim, Rule, above_zero, at_least, at_most, below_zero
from ocdlib.methods import title
from ocdlib.records.benchmarks import CALIBRATING_LOSSES, TRAINING_VARIANTS, benchmark
from ocdlib.records.catalogue import load_runs
from ocdlib.records.run import Run
from ocdlib.stats import Estimate, correlation_interval
from ocdlib.study import papers
from ocdlib.study.cts import figure_1
from ocdlib.study.cts.comparisons import CLASS_WISE, CONTENT_ONLY, STYLE_ONLY, THESE, contests, gain_by_shift, variants
from ocdlib.study.cts.rivals import (
    ALONE,
    CUT_DOWN,
    FEATURE_METHODS,
    JUDGED_ON,
    THEN_TS,
    published_contests,
    training_contests,
)
from ocdlib.study.cts.runs import closest_runs, rescaled, with_records
from ocdlib.study.cts.weights import ValidatedCTS, best_pair, weight_grid

OURS = ["digits4", "office_caltech10"]  # The benchmarks that we add to Table 1.
EARLIER = ["perturb_ts", *FEATURE_METHODS]
IN_SUPPLEMENT = "in a supplement that we could not find"
IN_A_PLOT = "a plot without numbers"
AS_GOOD = "CTS reversed is about as good as training for calibration: at most a point worse than four such methods."
MARGIN = 0.01  # The paper gives no size for "little" or "as good". We take one point of ECE.

ON_PACS = "cts_checks#the-verdicts"
ELSEWHERE = "cts_checks#three-more-benchmarks"
RESCALED = "cts_checks#two-further-checks"
HALF_THE_GAIN = at_most((papers.CTS_MAIN["pacs"]["mean"]["cts"] - papers.CTS_MAIN["pacs"]["mean"]["ts"]) / 2)


def claims() -> dict[str, list[Claim]]:
    """By their subject, each with its main claim first. Those of Tables 1 and 2 come from `closest_runs`."""
    closest: dict[str, list[Run]] = {name: [] for name in papers.CTS_MAIN} | closest_runs()
    small = {name: load_runs(name, "cpu") for name in with_records([*papers.CTS_MAIN, *OURS], "cpu")}
    as_good, *more_on_training = _against_training()
    printed, best_printed, *reversed_, falls_short, earlier, photos = pacs_claims(closest["pacs"])
    return {
        "The problem": [falls_short, earlier],
        "Wavering predictions": list(_figure_1(figure_1.closest_measured())),
        "CTS as printed": [printed, best_printed],
        "CTS reversed": [*reversed_, photos, *_table_1_elsewhere(closest, small)],
        "CTS reversed: its parts": [*_table_2(closest), *_supplement(closest["pacs"])],
        "CTS reversed: other models": [*_table_3(), *_figure_3(), as_good],
        papers.ADDITIONS: [*further_claims(closest["pacs"]), *_additions(small), *more_on_training],
    }


def pacs_claims(runs: Sequence[Run], n_bins: int = 10) -> list[Claim]:
    """The claims that the paper rests on its Table 1, judged on some runs of PACS as the scorecard judges them.

    MDTS and CCDG count as published: see `published_contests`.

    Parameters
    ----------
    runs : sequence of Run
        Fine-tuned runs of PACS, of one profile.
    n_bins : int, default=10
        The bins of the ECE.

    Returns
    -------
    list of Claim
    """
    paper = papers.CTS_MAIN["pacs"]
    gain = _quoted(paper["mean"], ["cts"], ["ts"])

    def judged(claim: Claim, pairs: Mapping[str, tuple[Any, Any]], rule: Rule = below_zero) -> Claim:
        return _judged(claim, _differences(runs, pairs, n_bins), rule)

    photos = _differences([run for run in runs if run.target == "photo"], {"": ("cts", "none")}, n_bins)
    return [
        judged(Claim("CTS as printed beats TS on PACS.", ON_PACS, gain), {"": ("cts_printed", "ts")}),
        judged(
            Claim(
                "At its best weights (an oracle), the printed loss gains at least half as much as in the paper.",
                ON_PACS,
                gain,
            ),
            {"": (_best_printed(runs, n_bins), "ts")},
            HALF_THE_GAIN,
        ),
        judged(Claim("CTS reversed beats TS on PACS.", ON_PACS, gain), {"": ("cts", "ts")}),
        _beats_all("pacs", runs, ON_PACS, n_bins),
        judged(
            Claim(
                "TS falls short in a new domain: it is over a point worse than its oracle.",
                ON_PACS,
                _quoted(paper["mean"], ["ts"], ["oracle"]),
            ),
            {"": ("ts", "oracle")},
            at_least(MARGIN),
        ),
        _judged_as_published(
            Claim(
                "Every earlier method for new domains gains less than a point on TS.",
                ON_PACS,
                _quoted(paper["mean"], EARLIER, ["ts"]),
            ),
            runs,
            {name: (name, "ts") for name in EARLIER},
            n_bins,
            at_least(-MARGIN),
        ),
        _judged(
            Claim(
                "On photos, CTS reversed is worse than no calibration.",
                ON_PACS,
                _quoted(paper["photo"], ["cts"], ["none"]),
            ),
            photos,
            above_zero,
        ),
    ]


def _best_printed(runs: Sequence[Run], n_bins: int) -> Method:
    """The printed loss at the weights that score best on these runs' targets: an oracle."""
    return best_pair(weight_grid(runs, "printed", n_bins=n_bins), "printed")


def _differences(runs: Sequence[Run], pairs: Mapping[str, tuple[Any, Any]], n_bins: int = 10) -> dict[str, Estimate]:
    """Each pair's difference in ECE on these domains, under its name's title. Without runs there is none."""
    return contests(runs, pairs, n_bins)[THESE].rename(title).to_dict() if runs else {}


def _judged(claim: Claim, parts: Mapping[str, Estimate], rule: Rule = below_zero) -> Claim:
    """In points. Each of the paper's claims of several parts is about every one of them."""
    return claim.judged(parts, rule, every=True, scale=100)


def _judged_as_published(
    claim: Claim, runs: Sequence[Run], pairs: Mapping[str, tuple[Any, Any]], n_bins: int = 10, rule: Rule = below_zero
) -> Claim:
    """As `_judged`, for a claim whose rivals include MDTS and CCDG."""
    if not runs:
        return claim
    table = published_contests(runs, pairs, n_bins, rule).rename(title)
    unclear = list(table.index[table[JUDGED_ON] == CUT_DOWN])
    return claim.judged(table[THESE].to_dict(), rule, unclear=unclear, every=True, scale=100)


def _quoted(paper: pd.Series, firsts: Sequence[str], seconds: Sequence[str]) -> str:
    """The paper's differences between some methods and some others, in points."""
    return papers.span([100 * (paper[first] - paper[second]) for first in firsts for second in seconds])


def _beats_all(name: str, runs: Sequence[Run], page: str, n_bins: int = 10) -> Claim:
    quoted = _quoted(papers.CTS_MAIN[name]["mean"], ["cts"], papers.CTS_RIVALS)
    claim = Claim(f"CTS reversed beats every baseline on {benchmark(name).title}.", page, quoted)
    return _judged_as_published(claim, runs, {rival: ("cts", rival) for rival in papers.CTS_RIVALS}, n_bins)


def _table_1_elsewhere(closest: Mapping[str, list[Run]], small: Mapping[str, list[Run]]) -> Iterator[Claim]:
    gains = gain_by_shift([run for runs in small.values() for run in runs], "cts")
    claim = Claim(
        "CTS reversed gains more under a larger shift (a correlation).",
        "cts_tables#does-it-gain-more-under-a-larger-shift",
    )
    yield claim.judged({"": correlation_interval(gains["lost"], gains["gain"])}, above_zero, "+.2f")
    for name in ["vlcs", "office_home", "digits_dg"]:
        yield _beats_all(name, closest[name], ELSEWHERE)


def _figure_1(pacs: Sequence[Run]) -> Iterator[Claim]:
    page = "cts_consistency#the-verdicts-on-the-scorecard"
    measured = figure_1.steadiness_verdicts(figure_1.steadiness(pacs)).loc["pacs", THESE]
    read = papers.CTS_FIGURE_1_GROUPS.pivot_table("ece", "kind", "group")
    rises = 100 * read @ figure_1.rise_weights(read.shape[1])
    for kind in figure_1.KINDS:
        claim = Claim(f"Predictions that waver when the {kind} changes are more over-confident.", page, IN_A_PLOT)
        yield _judged(claim, {"": measured[figure_1.EXCESS, kind]}, above_zero)
        text = f"The more they waver when the {kind} changes, the higher their ECE."
        claim = Claim(text, page, f"about {rises[kind]:+.0f} in its plot")
        yield _judged(claim, {"": measured[figure_1.RISE, kind]}, above_zero)


def _table_2(runs: Mapping[str, list[Run]]) -> Iterator[Claim]:
    methods = {"ts": "ts", **variants()}
    for text, name, first, seconds in [
        ("Both terms together beat every simpler variant", "pacs", "cts", [CLASS_WISE, STYLE_ONLY, CONTENT_ONLY]),
        ("The class-wise variant beats TS", "pacs", CLASS_WISE, ["ts"]),
        ("Style alone beats content alone", "pacs", STYLE_ONLY, [CONTENT_ONLY]),
        ("Style alone beats content alone", "digits_dg", STYLE_ONLY, [CONTENT_ONLY]),
        ("Content alone beats style alone", "office_home", CONTENT_ONLY, [STYLE_ONLY]),
    ]:
        page = "cts_ablations#the-verdicts-on-the-scorecard" if runs[name] else ELSEWHERE
        claim = Claim(f"{text} on {benchmark(name).title}.", page, _quoted(papers.CTS_VARIANTS[name], [first], seconds))
        yield _judged(
            claim, _differences(runs[name], {second: (methods[first], methods[second]) for second in seconds})
        )


def _figure_3() -> Iterator[Claim]:
    for augmentation in ("mixstyle", "dsu"):
        text = f"CTS reversed beats every baseline on top of {TRAINING_VARIANTS[augmentation]}."
        runs = load_runs("pacs", "cpu", augmentation)
        pairs = {rival: ("cts", rival) for rival in papers.CTS_RIVALS}
        yield _judged_as_published(Claim(text, "cts_generalization#verdicts", IN_A_PLOT), runs, pairs)


def _table_3() -> Iterator[Claim]:
    paper = papers.CTS_ONE_SOURCE["mean"]
    rivals = paper.index.drop("cts").tolist()
    text = "With one training domain, CTS reversed beats MDTS and every form of CCDG."
    claim = Claim(text, "cts_domain_composition#verdicts", _quoted(paper, ["cts"], rivals))
    runs = load_runs("pacs", "cpu", single_source=True)
    yield _judged_as_published(claim, runs, {rival: ("cts", rival) for rival in rivals})


def _supplement(pacs: Sequence[Run]) -> Iterator[Claim]:
    text = "The weights can be chosen on validation data: by our reading, they come within a point of our defaults."
    claim = Claim(text, "cts_ablations#the-verdicts-on-the-scorecard")
    yield _judged(claim, _differences(pacs, {"": (ValidatedCTS(), "cts")}), at_most(MARGIN))
    for text in ["CTS also works on a large data set.", "The supplement's ablations of the weights and of the layer."]:
        yield Claim(text, "cts_checks#what-is-not-rerun", IN_SUPPLEMENT)


def _against_training() -> Iterator[Claim]:
    """That CTS is at most a point worse than each calibrating loss: the paper's claim, and then our additions."""
    pacs, digits = (load_runs(name, "cpu", ["plain", *CALIBRATING_LOSSES]) for name in ("pacs", "digits4"))
    on_pacs, on_digits = (training_contests(runs, "cts")[THESE] for runs in (pacs, digits))
    printed = training_contests(pacs, "cts_printed")[THESE]
    close = "is at most a point worse than each calibrating loss"
    for text, paper, parts in [
        (AS_GOOD, IN_SUPPLEMENT, on_pacs[ALONE]),
        (f"On PACS, CTS as printed {close}.", "–", printed[ALONE]),
        (f"On PACS, CTS reversed {close} followed by TS.", "–", on_pacs[THEN_TS]),
        (f"On Digits-4, CTS reversed {close}.", "–", on_digits[ALONE]),
        (f"On Digits-4, CTS reversed {close} followed by TS.", "–", on_digits[THEN_TS]),
    ]:
        section = "the-printed-loss" if "printed" in text else "the-reversed-loss"
        yield _judged(Claim(text, f"cts_training_time#{section}", paper), parts.to_dict(), at_most(MARGIN))


def further_claims(runs: Sequence[Run], n_bins: int = 10) -> list[Claim]:
    """Our own questions: does the reversed loss do more than soften, and would the printed one gain on other models?

    Parameters
    ----------
    runs : sequence of Run
        Fine-tuned runs of PACS, of one profile.
    n_bins : int, default=10
        The bins of the ECE.

    Returns
    -------
    list of Claim
    """
    at_home = list(map(rescaled, runs))
    if_at_home = "On models that are calibrated at home,"
    half_the_gain = "the printed loss at its best weights (an oracle) gains half as much as in the paper."
    return [
        _judged(Claim(text, RESCALED, "–"), _differences(models, {"": pair}, n_bins), rule)
        for text, models, pair, rule in [
            ("CTS reversed beats a simple control, TS × 4/3, on PACS.", runs, ("cts", "ts_softened"), below_zero),
            ("CTS as printed beats no calibration on PACS.", runs, ("cts_printed", "none"), below_zero),
            (f"{if_at_home} CTS as printed beats TS.", at_home, ("cts_printed", "ts"), below_zero),
            (f"{if_at_home} {half_the_gain}", at_home, (_best_printed(at_home, n_bins), "ts"), HALF_THE_GAIN),
        ]
    ]


def _additions(runs: Mapping[str, list[Run]]) -> Iterator[Claim]:
    for name in OURS:
        claim = Claim(f"CTS reversed beats TS on {benchmark(name).title}.", "cts_tables#each-reading-against-ts", "–")
        yield _judged(claim, _differences(runs[name], {"": ("cts", "ts")}))
    for name in ["pacs", *OURS]:
        text = f"With the small models, CTS reversed beats TS × 4/3 on {benchmark(name).title}."
        claim = Claim(text, "cts_tables#is-it-more-than-a-higher-temperature", "–")
        yield _judged(claim, _differences(runs[name], {"": ("cts", "ts_softened")}))
