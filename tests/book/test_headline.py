"""The words of the answer on CTS follow the runs."""

import pytest

import ocdlib
from ocdlib.book import headline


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
    printed, reversed_ = headline.on_cts(runs)
    assert printed.startswith("**As printed, CTS did not work for us.**")
    assert "it worked for us" in reversed_
    assert "But in the domain *photo*" in reversed_
    assert "it did not work for us" in headline.on_cts([run for run in runs if run.target == "photo"])[1]
    assert "But in the domain" not in headline.on_cts([run for run in runs if run.target == "cartoon"])[1]
