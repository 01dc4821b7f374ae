import re
from pathlib import Path

from ocdlib.ranking import MODELS
from ocdlib.study import few_labels, papers
from ocdlib.study.cts import claims

README = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")


def test_the_example_calibrates_its_model(capsys):
    exec(re.search(r"```python\n(.*?)```", README, re.DOTALL)[1], {})
    temperature, ece = map(float, capsys.readouterr().out.split())
    assert 4.5 < temperature < 5.5
    assert ece < 0.05


def figures_after(opening):
    """The decimal numbers in the paragraph that starts with these words."""
    return re.findall(r"\d+\.\d+", README.partition(opening)[2].partition("\n\n")[0])


def in_percent(fractions):
    return [f"{100 * fraction:.1f}" for fraction in fractions]


def test_the_figures_on_cts_are_those_of_the_front_page():
    scores = claims.headline()
    ece = scores.groupby(["method", "target"])["ece"].mean().groupby("method").mean()
    methods = ["ts", "cts_printed", "best", "none", "cts", "cts_tempered", "ts_softened"]
    assert figures_after("**CTS.**") == in_percent(ece[methods])
    accuracies = [scores["accuracy"].mean(), papers.CTS_ACCURACY["three_sources"]]
    assert figures_after("- The verdict on CTS")[:2] == in_percent(accuracies)


def test_the_table_is_what_the_leaderboard_gives(first_cases):
    means = first_cases().groupby(["role", "model"], sort=False).mean(numeric_only=True).rename(index=MODELS)
    expected = [[*keys, *in_percent(row[["ts", "ours", "atc", "oracle", "floor"]])] for keys, row in means.iterrows()]
    assert [row.split(" | ") for row in re.findall(r"^\| (.*\d\.\d) \|$", README, re.MULTILINE)] == sorted(
        expected, key=lambda row: row[0] != "design"
    )


def test_the_figures_on_labels_are_those_of_their_chapter():
    curves = few_labels.simulations().curves.query("labels == 25")
    ece = curves.groupby(["method", "data"])["ece"].mean().groupby("method").mean()
    assert figures_after("**A few labels do more.**") == in_percent(ece[["ts", "few_labels"]])
