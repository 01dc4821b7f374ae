import re
from pathlib import Path

import ocdlib
from ocdlib.evaluation import METHODS
from ocdlib.study import cts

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
    methods = ["cts_printed", "ts", "none", "cts", "ts_softened"]
    ece = ocdlib.evaluate(ocdlib.load_runs("pacs", cts.closest_profile()), methods).groupby("method")["ece"].mean()
    assert figures_after("**Does CTS work?") == in_percent(ece[methods])


def table_rows(board, names):
    design, blind = (board.filter(role=role).to_frame()["ece"] for role in ("design", "confirmation"))
    worst = board.to_frame()["worst_benchmark"]
    return [
        [METHODS[name].title, *in_percent([design[name], blind[name]]), f"{100 * worst[name]:+.1f}"] for name in names
    ]


def test_the_tables_are_what_the_leaderboard_gives():
    board = ocdlib.leaderboard()
    assert [board.filter(role=role).scores["benchmark"].nunique() for role in ("design", "confirmation")] == [22, 9]
    expected = table_rows(board, ["auto", "auto_unlabelled", "few_labels", "none", "ts", "oracle"])
    expected += table_rows(board.filter(ran="cross_domain"), ["cross_domain", "cross_domain_unlabelled", "none", "ts"])
    rows = re.findall(r"^\| (.*\d\.\d) \|$", README.replace("−", "-"), re.MULTILINE)
    assert [row.split(" | ")[1:] for row in rows] == expected
