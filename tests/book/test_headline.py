"""The words of the answers follow their intervals, and the first picture follows the runs."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import ocdlib
from ocdlib.book import figures, headline, show
from ocdlib.core.files import shipped
from ocdlib.stats import Estimate
from ocdlib.study import thesis


@pytest.fixture(scope="module")
def runs():
    return ocdlib.load_runs("pacs", "paper")


def test_the_wording_follows_the_number_of_seeds_and_how_far_they_agree(runs):
    scores = ocdlib.evaluate(runs, ["ts", "cts_printed"])
    one_seed = scores[scores["seed"] == 0]
    assert headline.agreement(one_seed, "cts_printed") == "That rests on one training for each domain."
    assert "worse than TS in all 5 repeats" in headline.agreement(scores, "cts_printed")
    photos = scores[scores["target"] == "photo"]
    ece = photos.set_index(["method", "seed"])["ece"]
    gaps = ece["cts_printed"] - ece["ts"]
    assert (gaps.mean() < 0, (gaps < 0).sum()) == (True, 4)
    assert "better than TS in only 4 of 5 repeats" in headline.agreement(photos, "cts_printed")


def test_the_answer_follows_the_verdicts_and_names_the_worst_domain(runs):
    runs = [run for run in runs if run.seed < 2]
    printed, reversed_, _ = headline.on_cts(runs)
    assert printed.startswith("**As printed, CTS did worse than TS.**")
    gain = ocdlib.compare(runs, "ts", "cts").resampled.scaled(100)
    assert f"{gain.mean:.1f} points less than TS (95% interval: {gain.low:.1f} to {gain.high:.1f})" in reversed_
    assert "But in its worst domain, *photo*" in reversed_
    assert "it did worse than TS" in headline.on_cts([run for run in runs if run.target == "photo"])[1]
    assert "In no domain" in headline.on_cts([run for run in runs if run.target == "cartoon"])[1]
    assert "it did the same as TS" in headline.on_cts(runs[:1], weights={"style_weight": 0, "content_weight": 0})[1]


@pytest.mark.parametrize(
    ("gain", "correlation", "half_width", "replies"),
    [
        (0.05, -0.9, 0.01, ["Yes", "Yes", "Yes"]),
        (0.005, -0.3, 0.001, ["No", "Yes", "In part"]),
        (-0.05, 0.5, 0.01, ["No", "No", "No"]),
        (0, 0, 0.9, ["We cannot tell"] * 3),
    ],
)
def test_each_verdict_on_the_thesis_follows_its_intervals(gain, correlation, half_width, replies):
    means = dict.fromkeys(["frozen", "control", "domains", "random", "validation"], gain) | {"correlation": correlation}
    effects = pd.Series({name: Estimate(mean, mean - half_width, mean + half_width, 9) for name, mean in means.items()})
    paragraphs = headline.on_thesis(effects)
    assert [paragraph.split("? ")[1].split(".**")[0] for paragraph in paragraphs] == replies
    assert "comes from refitting" not in paragraphs[0]


def test_the_effects_of_the_mean_classifier_are_the_means_of_the_classifiers_effects():
    def mean(estimates):
        return np.mean([estimate.mean for estimate in estimates])

    scores, curves = thesis.experiment_a(20), thesis.experiment_b()
    changes = thesis.paired_changes(scores, "accuracy", "before", "control")["change"]
    assert thesis.calibration_effects(scores)["control"].mean == pytest.approx(mean(changes))
    doubled = thesis.doubling_effects(curves.query("n_spurious == 4"))["domains"]
    assert thesis.domain_effects(curves)["domains"].mean == pytest.approx(mean(doubled))


def test_the_first_picture_counts_the_answers_that_are_90_percent_sure():
    def run(target, n_right):
        """The last 50 answers are all but certain, and do not count."""
        test, labels = [[np.log(9), 0]] * 100 + [[20, 0]] * 50, [0] * n_right + [1] * (150 - n_right)
        at_home = {"validation": test[:100] * 10, "validation_labels": ([0] * 90 + [1] * 10) * 10}
        return ocdlib.Run(**at_home, test=test, test_labels=labels, target=target)

    figure = figures.under_shift([run("near", 80), run("far", 60)])
    assert [len(ax.collections[0].get_offsets()) for ax in figure.axes] == [90, 70, 60]
    assert figure.get_label().endswith("In the worst new domain, far: 60 right.")


def test_the_readmes_picture_has_the_numbers_of_the_records(runs, tmp_path):
    show.begin({})
    figure, fresh = figures.under_shift(runs), tmp_path / "under_shift.png"
    figure.savefig(fresh, dpi=120, bbox_inches="tight", metadata={"Description": figure.get_label()})
    with Image.open(shipped("book") / "_static" / fresh.name) as committed:
        assert committed.info["Description"] == figure.get_label(), f"Copy {fresh} to book/_static."
