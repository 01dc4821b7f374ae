"""Sweeps of a small notebook, in real kernels."""

import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from bs4 import BeautifulSoup

import ocdlib
from ocdlib.book.builder import runs
from ocdlib.cli import main

CELLS = {
    "parameters": "size = 1\nname = 'a'",
    "": """
import os, time
with open("log", "a") as log:
    print(size, file=log)
while os.path.exists(f"wait{size}"):
    time.sleep(0.1)
if os.path.exists(f"fail{size}"):
    raise ValueError("<b>too large")
import pandas as pd
from ocdlib.book import show
verdicts = {"Verdict": ["holds", "holds" if size < 2 else "does not hold"], "size": [size / 3, 0]}
show.table(pd.DataFrame(verdicts, pd.Index(["steady", name], name="claim")), "Claims", name="claims")
""",
    "answer": "show.say(f'**It is {size < 2}.** That is {size}.')",
}


@pytest.fixture(autouse=True)
def notebook(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cells = [nbformat.v4.new_code_cell(code, metadata={"tags": [tag] if tag else []}) for tag, code in CELLS.items()]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), "mine.ipynb")


@pytest.fixture
def executions(monkeypatch):
    """The notebooks of the runs from here on, which are not really executed."""
    started = []
    monkeypatch.setattr(runs, "execute", lambda notebook, *rest, **options: started.append(notebook) or notebook)
    return started


def started():
    return sorted(Path("log").read_text().split())


@pytest.mark.slow
def test_a_failed_run_is_named_the_others_are_kept_and_the_page_sets_the_verdicts_side_by_side(capsys):
    Path("fail2").touch()
    command = ["run", "mine.ipynb", "--sweep", "size", "0.5", "2", "-p", "name", "=1+1", "--output", "out"]
    assert main(command) == 1
    assert "size = 2: ValueError: <b>too large" in capsys.readouterr().err
    assert "size = 2: ValueError: <b>too large" in BeautifulSoup(Path("out/index.html").read_text(), "html.parser").text
    assert len(list(Path("out").glob("runs/size=2-*/mine.failed.ipynb"))) == 1

    Path("fail2").unlink()
    tables = ocdlib.sweep("mine.ipynb", {"size": [0.5, 2]}, parameters={"name": "=1+1"}, output="out")
    assert started() == ["0.5", "2", "2"]
    assert tables["claims"].to_dict("list") == {
        "size": [0.5, 0.5, 2, 2],
        "claim": ["steady", "=1+1"] * 2,
        "Verdict": ["holds", "holds", "holds", "does not hold"],
        "size_in_table": [0.5 / 3, 0, 2 / 3, 0],
    }
    assert pd.read_csv("out/tables/claims.csv")["claim"].tolist() == ["steady", "'=1+1"] * 2
    assert len(list(Path("out").glob("runs/*/tables/claims.csv"))) == 2
    assert list(Path("out").glob("runs/*/*.failed.ipynb")) == []

    page = BeautifulSoup(Path("out/index.html").read_text(), "html.parser")
    assert "2 different answers. Verdicts that change from run to run: 1 of 2" in " ".join(page.text.split())
    assert [answer.text for answer in page.select("dt")] == ["It is True.", "It is False."]
    changing = page.table.select("tbody tr")[-1]
    assert [cell.text for cell in changing.select("th, td")] == ["=1+1", "✓ holds", "✗ does not hold"]


@pytest.mark.slow
def test_a_killed_sweep_goes_on_where_it_was_here_on_a_cluster():
    from distributed import LocalCluster

    Path("wait2").touch()
    options = ["run", "mine.ipynb", "--sweep", "size", "1", "2", "--workers", "1"]
    with subprocess.Popen([Path(sys.executable).with_name("ocdlib"), *options]) as process:
        while process.poll() is None and not (Path("log").exists() and "2" in started()):
            time.sleep(0.1)
        process.kill()
    Path("wait2").unlink()
    with LocalCluster(n_workers=1, threads_per_worker=1, dashboard_address=None, host="127.0.0.1") as cluster:
        tables = ocdlib.sweep("mine.ipynb", {"size": [1, 2]}, scheduler=cluster.scheduler_address)
    assert tables["claims"]["size"].tolist() == [1, 1, 2, 2]
    assert started() == ["1", "2", "2"]


def test_a_finished_sweep_is_reused_only_for_a_chapter_on_the_same_records(executions, tmp_path):
    def n_started(name, grid):
        executions.clear()
        ocdlib.sweep(name, grid, workers=1)
        return len(executions)

    assert [n_started("mine.ipynb", {"size": [1, 2]}) for _ in range(2)] == [2, 2]
    assert [n_started("primer", {"seed": seeds}) for seeds in ([0], range(3), [1, 2])] == [1, 2, 0]
    (tmp_path / "results").mkdir()
    (tmp_path / "results" / "new.npz").touch()
    assert n_started("primer", {"seed": [1, 2]}) == 2


def test_failures_are_a_warning_unless_every_run_fails(monkeypatch):
    def execute(notebook, *rest, **options):
        if "size = 1\n" not in notebook.cells[0].source:
            raise runs.ExecutionError("", "too large")
        return notebook

    monkeypatch.setattr(runs, "execute", execute)
    with pytest.warns(UserWarning, match=r"(?s)1 of 2 runs failed.*size = 2: too large"):
        ocdlib.sweep("mine.ipynb", {"size": [1, 2]}, workers=1)
    with pytest.raises(ValueError, match="2 of 2 runs failed"):
        ocdlib.sweep("mine.ipynb", {"size": [2, 3]}, workers=1)


@pytest.mark.parametrize("grid", [{}, {"name": "ab"}, {"size": 5}, {"size": []}, {"size": ["x"]}, [("size", [1])]])
def test_a_wrong_grid_is_refused_before_any_work(grid, executions):
    with pytest.raises(ValueError, match="must"):
        ocdlib.sweep("mine.ipynb", grid, workers=1)
    assert executions == []
    assert not Path("_build").exists()
