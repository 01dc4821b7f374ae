"""The CTS paper's experiments against direct computation, and its claims on the shipped records."""

import re
from dataclasses import asdict, replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import ocdlib
from ocdlib.book.builder.notebooks import shipped_notebooks
from ocdlib.cli import main
from ocdlib.evaluation import METHODS, fit_method, predict
from ocdlib.evaluation.verdicts import at_most
from ocdlib.records.benchmarks import RECIPES, benchmark
from ocdlib.records.catalogue import fingerprint
from ocdlib.study import cts, papers
from ocdlib.study.cts import claims, comparisons


@pytest.fixture(scope="module")
def office():
    return ocdlib.load_runs("office_caltech10", seeds=0)


@pytest.mark.parametrize(("divergence", "tolerance"), [("reversed", 1e-5), ("printed", 0.01)])
def test_the_grid_equals_fitting_each_pair(office, divergence, tolerance):
    run = office[2]
    for row in cts.weight_grid([run], divergence, [0, 0.3, 1000], n_bins=15).itertuples():
        fitted = fit_method(run, ocdlib.ConsistencyTemperatureScaling(row.style_weight, row.content_weight, divergence))
        assert row.temperature == pytest.approx(fitted.temperature_, rel=tolerance)
        assert row.ece == pytest.approx(ocdlib.evaluate(run, ocdlib.FixedTemperature(row.temperature), 15)["ece"][0])


def test_the_best_pair_has_the_lowest_mean_and_is_an_oracle():
    grid = pd.DataFrame({"style_weight": [0, 0, 1, 1], "content_weight": [2, 2, 3, 3], "ece": [0.0, 0.5, 0.2, 0.2]})
    best = cts.best_pair(grid, "printed")
    assert (best.calibrator.style_weight, best.calibrator.content_weight, best.access) == (1, 3, "oracle")


def test_validated_weights_are_those_that_suit_the_left_out_domains(office):
    outputs, labels = office[0].validation, office[0].validation_labels

    def left_out_ece(weight, domain):
        out = outputs.domains == domain
        fitted = ocdlib.ConsistencyTemperatureScaling(weight, weight).fit(outputs[~out], labels[~out])
        return ocdlib.metrics.ece(labels[out], fitted.predict_proba(outputs[out]))

    errors = {weight: np.mean([left_out_ece(weight, d) for d in set(outputs.domains)]) for weight in (3, 0.1, 1)}
    validated = cts.ValidatedCTS(tuple(errors)).fit(outputs, labels)
    assert validated.weight_ == min(errors, key=errors.get) != 3
    direct = ocdlib.ConsistencyTemperatureScaling(validated.weight_, validated.weight_).fit(outputs, labels)
    assert validated.temperature_ == direct.temperature_


def test_weights_are_validated_on_a_single_domain_too(office):
    outputs, labels = office[0].validation, office[0].validation_labels
    one = outputs.domains == outputs.domains[0]
    validated = cts.ValidatedCTS((30, 0.1)).fit(outputs[one], labels[one])
    direct = ocdlib.ConsistencyTemperatureScaling(0.1, 0.1).fit(outputs[one], labels[one])
    assert (validated.weight_, validated.temperature_) == (0.1, direct.temperature_)


def test_figure_1s_numbers_are_a_regression_slope_and_welchs_difference(office):
    images = cts.steadiness(office[:1], n_groups=4, tail=0.2)
    rise, excess = cts.steadiness_verdicts(images).xs("style", level="kind")["These domains"]
    groups = cts.group_errors(images).query("kind == 'style'")
    assert rise.mean == pytest.approx(3 * stats.linregress(groups["group"], groups["ece"]).slope)

    run = office[0]
    proba, order = predict(run, "none"), np.argsort(run.extras["style_variance"], kind="stable")
    gaps = (proba.max(axis=1) - (proba.argmax(axis=1) == run.test_labels))[order]
    count = int(np.ceil(0.2 * len(gaps)))
    welch = stats.ttest_ind(gaps[-count:], gaps[:count], equal_var=False).confidence_interval()
    assert (excess.low, excess.high) == pytest.approx(welch, abs=0.001)


def test_figure_1s_claims_fail_when_the_ranking_is_turned_around():
    pacs = ocdlib.load_runs("pacs", seeds=0)[:2]
    turned = [replace(run, extras={name: -values for name, values in run.extras.items()}) for run in pacs]
    assert set(cts.steadiness_verdicts(cts.steadiness(pacs))["Verdict"]) == {"holds"}
    assert set(cts.steadiness_verdicts(cts.steadiness(turned))["Verdict"]) == {"does not hold"}
    with pytest.raises(ValueError, match="--seeds 0"):
        cts.steadiness([replace(pacs[0], extras={})])


def test_a_contest_is_computed_once_and_follows_the_data_the_bins_and_the_method(office, monkeypatch):
    cases = [
        (office[2:], "cts", 10),
        (office[2:], "cts", 3),
        (office[2:], METHODS["cts"].with_parameters(style_weight=2), 10),
        ([replace(run, test_labels=run.test_labels[::-1]) for run in office[2:]], "cts", 10),
    ]
    expected = [ocdlib.compare(runs, method, "ts", n_bins=n_bins) for runs, method, n_bins in cases]
    assert len({comparison.difference for comparison in expected}) == len(cases)
    for _ in range(2):
        for (runs, method, n_bins), comparison in zip(cases, expected, strict=True):
            row = cts.contests(runs, {"pair": (method, "ts")}, n_bins, at_most(1)).loc["pair"]
            assert row.tolist() == ["holds", comparison.resampled, comparison.over_domains, f"{comparison.wins} of 2"]
        monkeypatch.setattr(comparisons, "compare", None)


def test_a_contest_follows_an_edit_to_a_users_calibrator(office):
    class Mine(ocdlib.TemperatureScaling):
        pass

    def difference():
        return cts.contests(office[2:], {"mine": (Mine(), "ts")})["These domains"]["mine"].mean

    assert difference() == 0
    Mine._temperature = lambda self, outputs: 9.0
    assert difference() > 0.1


def test_the_gain_is_set_against_the_accuracy_lost(office):
    run = office[0]
    ts, reversed_ = ocdlib.evaluate(run, ["ts", "cts"]).to_dict("records")
    at_home = ocdlib.metrics.accuracy(run.validation_labels, fit_method(run, "none").predict_proba(run.validation))
    row = cts.gain_by_shift([run], "cts").loc[run.benchmark, run.target]
    assert row.tolist() == pytest.approx([at_home - ts["accuracy"], ts["ece"] - reversed_["ece"]])


def test_only_the_books_benchmarks_are_left_out_for_lack_of_records():
    assert cts.with_records(["vlcs", "pcas", "pacs", "pacs"], "cpu") == ["pcas", "pacs"]
    with pytest.raises(ValueError, match=r"ocdlib train .* --profile paper-adamw"):
        ocdlib.load_runs(cts.with_records("pacs", "paper-adamw"), "paper-adamw")


def test_the_verdicts_wait_for_a_whole_seed_of_a_closer_training(record_pacs_as, monkeypatch):
    monkeypatch.setattr(cts.runs, "PAPER_PROFILES", ("paper-adamw", "paper"))
    record_pacs_as("paper-adamw", ["photo", "sketch"])
    assert cts.closest_profile() == "paper"
    assert {run.profile for run in cts.closest_measured()} == {"paper"}
    assert {run.target for run in cts.paper_runs() if run.profile == "paper-adamw"} == {"photo", "sketch"}
    record_pacs_as("paper-adamw")
    assert cts.closest_profile() == "paper-adamw"
    assert {run.profile for run in cts.closest_measured()} == {"cpu"}  # The copies lack the variances.


def test_the_shipped_verdicts_rest_on_five_seeds_of_the_papers_recipe():
    runs = cts.closest_runs()["pacs"]
    assert {(run.seed, run.target) for run in runs} == set(product(range(5), runs[0].header["details"]["domains"]))
    assert {run.header["details"]["recipe"]["epochs"] for run in runs} == {50}
    assert len(cts.with_all_features(runs)) == len(runs)
    for run in cts.paper_runs():
        assert run.header["details"]["recipe"] | {"epochs": 50, "frozen": ()} == asdict(RECIPES["paper"])
        assert run.header["fingerprint"] == fingerprint("pacs", "cpu")


def test_what_the_chapter_says_of_the_length_of_the_training():
    def measured(profile):
        runs = ocdlib.load_runs("pacs", profile)
        ts, printed = (ocdlib.evaluate(runs, [method]) for method in ["ts", "cts_printed"])
        ts = ts.assign(T=[fit_method(run, "ts").temperature_ for run in runs], gain=ts["ece"] - printed["ece"])
        return ts.groupby("target")[["T", "gain"]].mean()

    lengths = [measured(profile) for profile in reversed(cts.runs.PAPER_PROFILES)]
    assert (np.diff([length["T"] for length in lengths], axis=0) > 0).all()
    assert lengths[-1]["T"].min() > 1
    five, ten, twenty, fifty = (length["gain"].mean() for length in lengths)
    assert five > 0 > ten > twenty > fifty


def test_what_the_chapter_says_of_our_models_and_the_papers():
    scores = ocdlib.evaluate(ocdlib.load_runs("pacs", "paper"), ["none", "ts", "perturb_ts"])
    ours, paper = scores.pivot_table("ece", "method", "target"), papers.CTS_MAIN["pacs"]
    mean = ours.mean(axis=1)
    assert scores["accuracy"].mean() == pytest.approx(papers.CTS_ACCURACY["three_sources"], abs=0.01)
    assert mean["none"] == pytest.approx(paper["mean"]["none"], abs=0.01)
    assert ours["sketch"]["none"] < paper["sketch"]["none"] - 0.03
    assert mean["none"] - mean["ts"] > paper["mean"]["none"] - paper["mean"]["ts"]
    perturbed = scores[scores["method"] == "perturb_ts"]
    assert (perturbed["confidence"] < perturbed["accuracy"]).all()
    assert mean["perturb_ts"] > paper["mean"]["perturb_ts"] + 0.05


@pytest.mark.parametrize("temperature", [0.7, 1, 1.5])
def test_rescaling_moves_the_temperature_of_ts_and_not_its_probabilities(office, temperature):
    run, other = office[0], cts.rescaled(office[0], temperature)
    found = fit_method(run, "ts").temperature_
    assert fit_method(other, "ts").temperature_ == pytest.approx(temperature, rel=1e-4)
    assert predict(other, "ts") == pytest.approx(predict(run, "ts"), abs=1e-4)
    assert other.validation.views["style"] == pytest.approx(run.validation.views["style"] * temperature / found, 1e-5)


@pytest.mark.parametrize("temperature", [0.6, 1.6])
def test_where_swaps_change_nothing_the_printed_loss_pulls_the_temperature_to_1(office, temperature):
    run = cts.rescaled(office[0], temperature)
    logits = run.validation.logits
    unchanged = ocdlib.Outputs(logits, views={"style": logits[None], "content": logits[None]})
    fitted = ocdlib.ConsistencyTemperatureScaling(1000, 1000, "printed").fit(unchanged, run.validation_labels)
    assert fitted.temperature_ == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("temperature", [0.7, 1, 1.5])
def test_on_the_papers_models_large_weights_of_the_printed_loss_end_below_1(temperature):
    runs = [cts.rescaled(run, temperature) for run in ocdlib.load_runs("pacs", "paper", seeds=0)]
    printed = ocdlib.ConsistencyTemperatureScaling(1000, 1000, "printed")
    assert np.median([fit_method(run, printed).temperature_ for run in runs]) < 1


@pytest.mark.slow
def test_the_claims_on_the_shipped_records():
    rows = [claim for group in claims.claims().values() for claim in group]
    judged = {claim.text: claim for claim in rows}
    for claim in rows:
        chapter, anchor = claim.chapter.split("#")
        titles = re.findall(r'"#+ ([^\\"]+)', shipped_notebooks()[chapter].read_text())
        assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], claim.text
    for text, paper, mean, verdict in [
        ("CTS as printed beats TS on PACS.", "-4.8", "+1.9 [", "does not hold"),
        ("CTS reversed beats TS on PACS.", "-4.8", "-3.3 [", "holds"),
        ("CTS reversed beats every baseline on PACS.", "-5.5 to -4.5", "Holds for 7 of 7", "holds"),
        ("CTS reversed beats every baseline on VLCS.", "-4.0 to -0.2", "–", "not rerun"),
        ("CTS reversed gains more under a larger shift (a correlation).", "no number", "+0.90 [+0.66, +0.97]", "holds"),
        (
            "The more they waver when the style changes, the higher their ECE.",
            "about +16 in its plot",
            "+12.1 [",
            "holds",
        ),
        ("The class-wise variant beats TS on PACS.", "-2.8", "-3.2 [", "holds"),
        ("CTS reversed beats every baseline on top of DSU.", claims.IN_A_PLOT, "PerturbTS: -2.2 [", "holds"),
        (
            "With one training domain, CTS reversed beats MDTS and every form of CCDG.",
            "-1.7 to -0.9",
            "+2.6 [",
            "does not hold",
        ),
        (claims.AS_GOOD, claims.IN_SUPPLEMENT, "Mixup: -0.3 [", "undecided"),
        ("CTS reversed beats TS on Office-Caltech-10.", "–", "+3.5 [", "does not hold"),
    ]:
        assert (judged[text].paper, mean in judged[text].ours, judged[text].verdict) == (paper, True, verdict), text


@pytest.mark.slow
def test_the_claims_on_the_small_models_have_the_means_that_ocdlib_0_1_printed():
    small = ocdlib.load_runs("pacs", "cpu")
    rows = [*cts.pacs_claims(small), *claims._table_2({"pacs": small, "digits_dg": [], "office_home": []})]
    judged = {claim.text: claim for claim in rows}
    for text, mean, verdict in [
        ("CTS as printed beats TS on PACS.", "+0.3 [", "does not hold"),
        ("CTS reversed beats TS on PACS.", "-5.8 [", "holds"),
        ("CTS reversed beats every baseline on PACS.", "PerturbTS: -2.1 [", "undecided"),
        ("The class-wise variant beats TS on PACS.", "-6.0 [", "holds"),
        ("Style alone beats content alone on PACS.", "+2.3 [", "does not hold"),
    ]:
        assert (mean in judged[text].ours, judged[text].verdict) == (True, verdict), text


def test_one_clear_loss_refutes_every_baseline(office):
    verdicts = {claim.text: (claim.verdict, claim.ours) for claim in cts.pacs_claims(office[1:2])}
    verdict, ours = verdicts["CTS reversed beats every baseline on PACS."]
    assert verdict == "does not hold"
    assert verdicts["On photos, CTS reversed is worse than no calibration."][0] == "not rerun"
    assert "of 7. The weakest" in ours


def test_mdts_on_all_features_is_the_recorded_temperatures_and_gains_over_a_point_on_pacs():
    runs = cts.with_all_features(ocdlib.load_runs("pacs", seeds=[0, 1]))
    assert [run.seed for run in runs] == [0] * 4
    mdts, run = cts.published_rivals()["mdts"], runs[0]
    temperatures = run.extras["all_features/MDTS"].astype(float)
    assert predict(run, mdts) == pytest.approx(special.softmax(run.test.logits / temperatures[:, None], axis=1))
    ece = ocdlib.evaluate(runs, {"ts": "ts", "published": mdts, "cut down": "mdts"}).groupby("method")["ece"].mean()
    assert ece["published"] + 0.01 < ece["ts"] < ece["cut down"]


def test_no_verdict_on_mdts_rests_on_32_components(office):
    pairs, always = {"ts": ("cts", "ts"), "mdts": ("cts", "mdts")}, at_most(1)
    published = ocdlib.compare(cts.with_all_features(office), "cts", cts.published_rivals()["mdts"]).resampled
    later_seed = ocdlib.load_runs("office_caltech10", seeds=1)
    table = cts.published_contests(office + later_seed, pairs, rule=always)
    assert table["These domains"].tolist() == [ocdlib.compare(office + later_seed, "cts", "ts").resampled, published]
    assert table["Judged on"].tolist() == ["2 seeds", "1 seed"]

    table = cts.published_contests(later_seed, pairs, rule=always)
    assert table["Verdict"].tolist() == ["holds", "undecided"]
    assert table["Judged on"]["mdts"] == "32 components only"


def test_a_table_never_mixes_the_two_forms_of_mdts(office):
    def errors(runs, methods):
        return ocdlib.evaluate(runs, methods)["ece"].tolist()

    methods, mixed = {"ts": "ts", "mdts": "mdts"}, office[:1] + ocdlib.load_runs("office_caltech10", seeds=1)[:1]
    published = errors(cts.with_all_features(office[:1]), methods | {"mdts": cts.published_rivals()["mdts"]})
    assert errors(*cts.as_published(office[:1], methods)) == published != errors(office[:1], methods)
    assert errors(*cts.as_published(mixed, methods)) == errors(mixed, methods)


def test_a_training_contest_is_the_difference_between_two_models_scores():
    runs = ocdlib.load_runs("digits4", "cpu", ["plain", "mixup"], seeds=[0, 1])
    plain, mixup = ([run for run in runs if run.augmentation == name] for name in ["plain", "mixup"])
    table = cts.training_contests(runs, "cts", n_bins=15)["These domains"]
    for form, method in {"Alone": "none", "Followed by TS": "ts"}.items():
        gap = ocdlib.evaluate(plain, "cts", 15)["ece"].mean() - ocdlib.evaluate(mixup, method, 15)["ece"].mean()
        assert table[form, "Mixup"].mean == pytest.approx(gap, abs=1e-6)


def test_a_training_contest_refuses_models_without_a_partner_or_with_other_images():
    plain, focal = (ocdlib.load_runs("digits4", "cpu", name, seeds=0) for name in ["plain", "focal"])
    with pytest.raises(ValueError, match="no plain model with another of the same target and seed"):
        cts.training_contests([plain[0], focal[1]], "cts")
    with pytest.raises(ValueError, match="different images"):
        cts.training_contests([plain[0], replace(focal[0], test_labels=focal[0].test_labels[::-1])], "cts")


def test_what_the_chapter_says_of_the_temperatures_after_a_calibrating_loss():
    for name, loss in product(["pacs", "digits4"], ["mixup", "focal", "mbls"]):
        runs = ocdlib.load_runs(name, "cpu", loss)
        found, needed = (np.median([fit_method(run, each).temperature_ for run in runs]) for each in ["ts", "oracle"])
        assert found < min(1, needed)


def test_the_two_verdicts_that_the_scorecard_says_turn_around_on_the_small_models():
    small, variants = ocdlib.load_runs("pacs", "cpu"), cts.variants()
    terms = {"": (variants["CTS content only"], variants["CTS style only"])}
    assert cts.contests(small, terms)["Verdict"].tolist() == ["holds"]
    earlier = {name: (name, "ts") for name in ["perturb_ts", "mdts"]}
    assert set(cts.published_contests(small, earlier, rule=at_most(-0.01))["Verdict"]) == {"holds"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "profile", "layout", "domains", "splits"),
    [
        ("vlcs", "cpu", "VLCS/{domain}/{split}", ["CALTECH", "LABELME", "SUN"], ["train", "crossval", "test", "full"]),
        ("vlcs", "paper", "VLCS/{domain}", ["Caltech101", "LabelMe", "SUN09"], [""]),
        ("office_home", "cpu", "office_home/{domain}", ["Art", "Clipart", "Real World"], [""]),
        ("digits_dg", "cpu", "digits_dg/{domain}/{split}", ["mnist", "svhn", "syn"], ["train", "val"]),
    ],
)
def test_a_readers_copy_of_a_benchmark_fills_in_its_rows(
    name, profile, layout, domains, splits, make_tree, tmp_path, monkeypatch
):
    def verdicts():
        closest = {name: [] for name in papers.CTS_MAIN} | cts.closest_runs() | {"pacs": []}
        rows = [*claims._table_1_elsewhere(closest, {"pacs": ocdlib.load_runs("pacs", seeds=0)})]
        return {claim.text: claim.verdict for claim in [*rows, *claims._table_2(closest)]}

    before = verdicts()
    monkeypatch.setitem(RECIPES, profile, replace(RECIPES["cpu"], backbone="small_cnn", size=12, frozen=(), layer=""))
    images = make_tree(tmp_path / "data", layout + "/{label}/{number}.jpg", domains, splits=splits, count=15)
    assert main(["train", name, "--data", str(images), "--profile", profile, "--seeds", "0", "--workers", "1"]) == 0

    after, title = verdicts(), benchmark(name).title
    changed = [text for text in after if after[text] != before[text]]
    assert f"CTS reversed beats every baseline on {title}." in changed
    assert changed == [text for text in after if text.endswith(f" on {title}.")]
    table = cts.published_contests(cts.closest_runs()[name], {"mdts": ("cts", "mdts")})
    assert table["Judged on"]["mdts"] == "1 seed"
