import re
from pathlib import Path

from ocdlib.study.cts import summaries
from ocdlib.study.cts.methods import METHODS
from ocdlib.study.cts.runs import load_runs, whole_seeds

README = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")


def test_the_example_calibrates_its_model(capsys):
    exec(re.search(r"```python\n(.*?)```", README, re.DOTALL)[1], {})
    temperature, ece = map(float, capsys.readouterr().out.split())
    assert 4.5 < temperature < 5.5
    assert ece < 0.05


def test_the_headline_table_is_what_the_records_give():
    rows = {
        name: values
        for name, *values in re.findall(r"^\| (.+?) \| .+? \| ([\d.]+) \| ([\d.]+) \| ([\d.]+) \|$", README, re.M)
    }
    runs = whole_seeds(load_runs(["pacs", "digits4", "office_caltech10"]))
    scores = summaries.scored(runs, {name: METHODS[name] for name in rows})
    assert len(rows) == 6
    assert rows == scores.pivot_table("ece", "benchmark", "method", sort=False).map("{:.1f}".format).to_dict("list")
