import base64
import gzip
import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
from playwright.sync_api import expect

import ocdlib
from ocdlib.book import show
from ocdlib.book.explorer import explorer_html, load_models
from ocdlib.ranking.cases import TUNED
from ocdlib.ranking.scores import recorded_refits

PAGE = Path(__file__).parents[2] / "_build" / "html" / "explorer.html"
MENUS = ["benchmark", "model", "target", "bins", "method"]


def choose(page, **choices):
    for name, value in choices.items():
        page.select_option(f"[name={name}]", value)


def seen(page):
    expect(page.locator("#explorer output")).to_contain_text("ECE")
    menus = [page.input_value(f"[name={name}]") for name in MENUS]
    return menus, page.locator("#explorer output").text_content(), page.locator("#explorer .panels").inner_html()


def errors_shown(page):
    return [float(value) / 100 for value in re.search(r"ECE (.*)%, floor (.*?)%", seen(page)[1]).groups()]


def test_several_seeds_and_unknown_benchmarks_are_refused():
    run = ocdlib.Run(validation=[[2, 0]], validation_labels=[0], test=[[3, 0]], test_labels=[0])
    with pytest.raises(ValueError, match="single seed"):
        explorer_html([run, replace(run, seed=1)])
    with pytest.raises(ValueError, match="Did you mean 'pacs'"):
        load_models(["pcas"])


def test_a_profile_that_lacks_the_seed_or_a_target_is_passed_over_unless_it_was_asked_for(record_pacs_as):
    def profiles(seed):
        return {run.profile for run in load_models(["pacs"], seed=seed)}

    shipped = {"cpu", TUNED, "paper", "paper-short", "paper-short,epochs=10", "paper-short,epochs=20"}
    record_pacs_as("paper-adamw", ["photo", "sketch"])
    assert profiles(0) == shipped
    record_pacs_as("paper-adamw")
    assert profiles(0) == shipped | {"paper-adamw"}
    assert profiles(3) == {"cpu", TUNED, "paper"}
    with pytest.raises(ValueError, match=r"has the seeds \[0.*and not \[3\]"):
        load_models(["pacs"], "paper-short", seed=3)


@pytest.mark.slow
def test_every_number_of_bins_agrees_with_the_library_and_names_stay_text(browser, make_outputs, tmp_path):
    (validation, labels), (test, test_labels), name = make_outputs(0), make_outputs(1), "</script><i>$x$"
    run = ocdlib.Run(validation=validation, validation_labels=labels, test=test, test_labels=test_labels, target=name)
    (path := tmp_path / "page.html").write_text(explorer_html([run], n_bins=37))
    page = browser.new_page()
    page.goto(path.as_uri())
    assert seen(page)[0] == ["yours", "", name, "37", "cts"]
    assert f"CTS reversed on {name}: T =" in seen(page)[1]
    for n_bins in [*range(2, 21), 37]:
        choose(page, bins=str(n_bins), method="dac")
        expected = ocdlib.evaluate(run, "dac", n_bins).loc[0, ["ece", "floor"]].tolist()
        assert errors_shown(page) == pytest.approx([round(each, 3) for each in expected])


@pytest.mark.slow
def test_every_row_has_the_digits_of_the_books_tables_and_ours_is_auto_without_new_javascript(browser, tmp_path):
    runs = ocdlib.load_runs("office_caltech10", seeds=0)[-2:]
    (path := tmp_path / "page.html").write_text(explorer_html(runs), "utf-8")
    page = browser.new_page()
    page.add_init_script("delete Map.groupBy; delete Object.groupBy")
    page.goto(path.as_uri())
    seen(page)
    methods = page.locator("[name=method] option").evaluate_all("options => options.map(each => each.value)")[:-1]
    rows = [row.split("\t") for row in page.locator("tbody tr:has(button)").all_inner_texts()]
    scores = ocdlib.evaluate(runs, methods).groupby("method", sort=False)["ece"].agg(["first", "mean"])
    assert [row[2:] for row in rows] == scores.map(show.points).to_numpy().tolist()
    ours = [row[0].strip().removesuffix(" (ours)") for row in rows if "ours" in row[0]]
    assert ours == ["Auto", "Auto, unlabelled"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("benchmark", "profile", "method", "tolerance"),
    [
        ("digits4", "cpu", "cts", 0.0006),
        ("sentiment3", TUNED, "auto", 0.0006),
    ],
)
def test_the_books_explorer_agrees_with_the_library(browser, benchmark, profile, method, tolerance):
    run = ocdlib.load_runs(benchmark, profile, seeds=0)[-1]
    expected = ocdlib.evaluate(run, [method, ocdlib.FixedTemperature(2)], 15)[["ece", "floor"]].to_numpy()
    page = browser.new_page()
    page.goto(f"{PAGE.as_uri()}?benchmark={benchmark}&model={profile}&target={run.target}&bins=15&method={method}")
    ece, floor = errors_shown(page)
    assert ece == pytest.approx(expected[0, 0], abs=tolerance)
    assert floor == pytest.approx(expected[0, 1], abs=0.0006)
    page.locator("#explorer-slider").fill("18")
    assert "T = 2.00" in seen(page)[1]
    assert errors_shown(page) == pytest.approx(expected[1], abs=0.0006)


@pytest.mark.slow
def test_the_books_explorer_shows_a_refit_as_it_was_recorded(browser):
    run = ocdlib.load_runs("sentiment3", TUNED, seeds=0)[-1]
    confidence, correct = recorded_refits(run)["cross_domain"]
    page = browser.new_page()
    page.goto(f"{PAGE.as_uri()}?benchmark=sentiment3&model={TUNED}&target={run.target}&bins=15&method=cross_domain")
    expected = ocdlib.metrics.positive_class_ece(correct.astype(int), confidence, 15)
    assert errors_shown(page)[0] == pytest.approx(expected, abs=0.0006)


@pytest.mark.slow
def test_the_explorer_keeps_its_state_through_back_reload_and_a_change_of_target(browser):
    page = browser.new_page()
    page.goto(f"{PAGE.as_uri()}?benchmark=unknown&bins=0&T=x")
    assert seen(page)[0] == ["pacs", "paper", "art_painting", "10", "cts"]
    page.locator("#explorer").get_by_role("button", name="PerturbTS").click()
    on_pacs = seen(page)
    choose(page, benchmark="digits4", target="svhn")
    on_digits = seen(page)
    assert on_digits[0] == ["digits4", "cpu", "svhn", "10", "perturb_ts"]
    assert on_digits[1].startswith("PerturbTS on svhn")

    page.reload()
    assert seen(page) == on_digits
    page.locator("article a[href^='primer.html']").first.click()
    page.wait_for_url("**/primer.html*")
    page.go_back()
    assert seen(page) == on_digits
    page.go_back()
    page.go_back()
    expect(page.locator("#explorer output")).to_have_text(on_pacs[1])
    assert seen(page) == on_pacs

    choose(page, benchmark="sentiment3")
    assert seen(page)[1].startswith("PerturbTS does not apply to this model. TS on")
    choose(page, benchmark="pacs", model="cpu")
    assert seen(page)[0][-1] == "perturb_ts"


@pytest.mark.parametrize(("benchmark", "profile"), [("sentiment3", TUNED), ("mmlu", "Phi-2")])
def test_the_explorer_and_the_leaderboard_agree_on_every_score_that_both_show(benchmark, profile):
    run = load_models([benchmark], profile)[1]
    packed = re.search(r"H4sI[\w+/=]+", explorer_html([run]))[0]
    data = json.loads(gzip.decompress(base64.b64decode(packed)))
    shown = {name: each["ece"][data["binCounts"].index(10)] for name, each in data["runs"][0]["methods"].items()}
    by_target = ocdlib.leaderboard(benchmarks=benchmark).by_target("top_label_ece")
    by_target = by_target.droplevel(["role", "model", "data", "benchmark"])
    ranked = by_target.loc[profile, run.target].reindex(list(shown)).dropna()
    assert {"auto", "auto_unlabelled"} <= set(ranked.index)
    assert ("cross_domain" in ranked) == (profile == TUNED)
    assert {name: shown[name] for name in ranked.index} == pytest.approx(ranked.to_dict(), abs=1e-5)
