import re
from pathlib import Path

import ocdlib
from ocdlib.book import headline
from ocdlib.evaluation import METHODS
from ocdlib.study import cts

README = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8").replace("−", "-")
SHOWN = ["none", "ts", "auto", "auto_unlabelled", "few_labels", "pool", "pool_unlabelled", "pool_few_labels", "oracle"]


def test_the_example_takes_its_model_through_the_three_steps():
    names = {}
    exec(re.search(r"```python\n(.*?)```", README, re.DOTALL)[1], names)
    model, rows, truth = names["model"], names["X_new"], names["y"][1200:]
    assert model.accuracy_.low < model.score(rows, truth) < model.accuracy_.high
    assert ocdlib.metrics.brier(truth, names["proba"]) < ocdlib.metrics.brier(
        truth, names["fitted"].predict_proba(rows)
    )


def figures(text):
    return [float(number) for number in re.findall(r"-?\d+\.\d+", text.replace("−", "-"))]


def figures_after(opening):
    """The decimal numbers in the paragraph that starts with these words."""
    return figures(README.partition(opening)[2].partition("\n\n")[0])


def test_the_figures_on_the_two_studies_are_those_of_the_front_page():
    on_cts = figures(" ".join(headline.on_cts(ocdlib.load_runs("pacs", cts.closest_profile()))))
    assert figures_after("**Does CTS work?") == on_cts[:13]
    on_thesis = figures(" ".join(headline.on_thesis()))
    assert figures_after("**Does the thesis hold?") == on_thesis[:3] + on_thesis[6:12]


def table_rows(board):
    def gain(row):
        return f"{100 * row.gain:+z.1f} [{100 * row.gain_low:+z.1f}, {100 * row.gain_high:+z.1f}]"

    design, blind = (board.filter(role=role).to_frame() for role in ("design", "confirmation"))
    for name in SHOWN:
        gains = ["0", "0"] if name == "ts" else [gain(design.loc[name]), gain(blind.loc[name])]
        errors = [f"{100 * blind.loc[name, 'ece']:.1f}", f"{100 * blind.loc[name, 'worst_target']:+.1f}"]
        yield f"| {' | '.join([METHODS[name].title, *gains, *errors])} |"


def test_the_table_is_what_the_leaderboard_gives():
    board = ocdlib.leaderboard()
    assert [board.filter(role=role).scores["benchmark"].nunique() for role in ("design", "confirmation")] == [41, 14]
    assert re.findall(r"^\| .*\d\.\d \|$", README, re.MULTILINE) == list(table_rows(board))
    assert (board.to_frame().loc[["auto", "auto_unlabelled", "few_labels"], "worst_target"] > 0.1).all()
