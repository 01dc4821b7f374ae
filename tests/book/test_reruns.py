"""The built book's downloads with other parameters, and the records against the code."""

import os
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
import yaml
from filelock import FileLock
from matplotlib.figure import Figure
from papermill.cli import papermill
from scipy.special import expit

from ocdlib.book import read_tables, show
from ocdlib.book.builder.notebooks import PAGE_LINK, describe_parameters, is_solution, shipped_notebooks
from ocdlib.book.exports import TABLE, exports_of
from ocdlib.cli import main
from ocdlib.core.files import cache_folder, shipped
from ocdlib.core.parameters import typed
from ocdlib.records.store import Record
from ocdlib.study.thesis import domain_count, ece_selection, naive_calibration, robust_calibration

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
DOWNLOADS = ROOT / "_build" / "html" / "_sources"
BOOKS_CACHE = cache_folder()  # The one that `make book` filled. Inside a test, it is an empty folder.
NO_WEIGHTS = {"style_weight": 0, "content_weight": 0}
PROFILE = "cpu,backbone=small_cnn,size=12,epochs=10"
NOTHING = "no_such_thing"  # A value that names nothing has to be refused by that name.
DOMAINS = ["<i>*art*", "=1+1", "$photo$"]
LEFTOVERS = re.compile(r"Warning:|[ >]nan[ <%]|np\.float|<i>\*?art|<em>art|<b>north|\\[*=$]")


@pytest.fixture(autouse=True)
def no_needless_work(own_folders, monkeypatch):
    """A rerun need not repeat the fits that the book has made, nor start processes for a few tiny tasks."""
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    monkeypatch.setenv("OCDLIB_CACHE", str(BOOKS_CACHE))


@pytest.fixture(scope="module")
def own_records(make_tree, tmp_path_factory):
    """A user's benchmark, trained by the command: two seeds, and one each with MixStyle, focal loss and one source."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "mine"  # All workers share one training.
    with FileLock(f"{folder}.lock"):
        if not (folder / "done").exists():
            train(make_tree, folder)
            (folder / "done").touch()
    return folder / "results"


def train(make_tree, folder):
    images = make_tree(folder / "images", domains=DOMAINS, labels="abc", count=20)
    command = ["train", "mine", "--data", str(images), "--profile", PROFILE, "--seeds"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OCDLIB_RESULTS", str(folder / "results"))
        patch.setenv("OCDLIB_CACHE", str(folder / "cache"))
        subprocess.run([Path(sys.executable).with_name("ocdlib"), *command, "0,1", "--workers", "2"], check=True)
        for option in ("--augmentation=mixstyle", "--augmentation=focal", "--single-source"):
            assert main([*command, "0", option, "--workers", "1"]) == 0


def write_patients(path):
    """Missing values, a text column, and a ward in which everyone is well."""
    rng = np.random.default_rng(0)
    age, ward = rng.normal(60, 10, 240).round(1), np.repeat(["<b>north", "=1+1", "south"], 80)
    outcome = np.where(
        (age + rng.normal(0, 5, 240) < 60) | (ward == "south"), "well", rng.choice(["ill", "worse"], 240)
    )
    columns = {"patient": np.arange(240) // 2, "age": np.where(rng.random(240) < 0.1, np.nan, age)}
    columns |= {"smoker": rng.choice(["yes", "no", ""], 240), "ward": ward, "outcome": outcome}
    pd.DataFrame(columns).to_csv(path, sep=";", decimal=",", index=False)


def write_predictions(path):
    """The probabilities of an over-confident model in three wards."""
    rng = np.random.default_rng(0)
    log_odds = rng.normal(-0.5, 1.5, 900)
    died = (rng.random(900) < expit(log_odds / 2)).astype(int)
    columns = {"ward": ["<b>north", "=1+1", "south"] * 300, "died": died, "0": expit(-log_odds), "1": expit(log_odds)}
    pd.DataFrame(columns).to_csv(path, index=False)


def download(name):
    """Save what the download button of a page of the built book gives, in the current folder."""
    path = DOWNLOADS / f"{name}.ipynb"
    assert path.exists(), f"Run `make book` first, or for this page alone: ocdlib run {name} --output _build"
    assert f'href="_sources/{path.name}"' in (DOWNLOADS.parent / f"{name}.html").read_text()
    prose = [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "markdown"]
    assert PAGE_LINK.findall("\n".join(prose)) == []
    return shutil.copy(path, ".")


def shown(bundle):
    """An output's HTML, in which a figure is its caption, and a table's unrounded numbers."""
    markup = re.sub(r"<(img|source) .*?>|</?details.*?>|<summary>.*?</summary>", "", bundle["text/html"])
    return markup, bundle.get(TABLE)


def page_by_papermill(path, parameters):
    """What `show` displays when stock papermill runs the notebook. It must fold all that a solution shows."""
    words = {key: ",".join(map(str, value)) if isinstance(value, list) else value for key, value in parameters.items()}
    options = [str(word) for key, value in words.items() for word in ("-p", key, value)]
    papermill.main([str(path), "out.ipynb", "--no-progress-bar", *options], standalone_mode=False)
    notebook = nbformat.read("out.ipynb", 4)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert [output.text for output in outputs if "Warning:" in output.get("text", "")] == []
    for output in (output for cell in filter(is_solution, notebook.cells) for output in cell.outputs):
        assert output.get("name") == "stderr" or output.data["text/html"].startswith("<details"), output
    assert all(export.payload["name"] for export in exports_of(notebook))
    assert read_tables("out.ipynb")
    return [shown(output.data) for output in outputs if 'class="ocd' in output.get("data", {}).get("text/html", "")]


def page_in_process(path, parameters, monkeypatch):
    """The same, without the seconds that it takes to start a kernel and to render the figures."""
    defaults = {key: default for key, default, _ in describe_parameters(path)}
    cells = [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    page, namespace = [], defaults | typed(parameters, defaults) | {"In": [], "__name__": "__main__"}
    monkeypatch.setattr(show, "display", lambda bundle, raw: page.append(shown(bundle)))
    monkeypatch.setattr(Figure, "savefig", lambda *arguments, **options: None)
    exec("\n".join(cells[1:]), namespace)
    return page


def words_of(name, parameters, monkeypatch):
    """The text of a chapter's page with these parameters: what is typed, and then what is computed."""
    path = shipped_notebooks()[name]
    prose = [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "markdown"]
    computed = [markup for markup, _ in page_in_process(path, parameters, monkeypatch)]
    return " ".join(re.sub(r"<.*?>", "", " ".join(prose + computed)).split())


@pytest.mark.parametrize("name", shipped_notebooks())
def test_a_download_reruns_to_its_chapter_which_every_parameter_changes(name, tmp_path, own_records, monkeypatch):
    """parameters/NAME.yml holds cheap ``other`` values, and a ``second`` value of each parameter that is no count.

    A parameter that only acts along with others has a mapping of them all as its second value.
    """
    path = shipped_notebooks()[name]
    values = yaml.safe_load((Path(__file__).parent / "parameters" / f"{name}.yml").read_text())
    other, second = values["other"], values.get("second") or {}
    defaults = {key: default for key, default, _ in describe_parameters(path)}
    assert other.keys() | second.keys() <= defaults.keys()
    write_patients(tmp_path / "patients.csv")
    write_predictions(tmp_path / "predictions.csv")
    shutil.copytree(own_records, os.environ["OCDLIB_RESULTS"])
    monkeypatch.chdir(tmp_path)

    first = page_by_papermill(download(name), other)
    assert LEFTOVERS.findall("".join(markup for markup, _ in first)) == []
    assert page_in_process(path, other, monkeypatch) == first

    for key in sorted(defaults.keys() - {"scheduler"}):  # That one changes only where records are computed.
        value = second[key] if key in second else (defaults | other)[key] + 2
        changed = other | (value if isinstance(value, dict) else {key: value})
        if NOTHING in str(value):
            with pytest.raises(ValueError, match=NOTHING):
                page_in_process(path, changed, monkeypatch)
        else:
            assert page_in_process(path, changed, monkeypatch) != first, key


@pytest.mark.parametrize("name", sorted(path.stem for path in shipped("book").glob("*.ipynb")))
def test_the_download_of_a_page_without_parameters_is_what_the_build_ran_in_an_empty_folder(
    name, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    downloaded, source = (
        [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
        for path in (download(name), shipped("book") / f"{name}.ipynb")
    )
    assert [cell.source for cell in downloaded] == [cell.source for cell in source]
    assert [cell.execution_count for cell in downloaded] == list(range(1, len(source) + 1))


@pytest.mark.parametrize(
    ("name", "parameters", "present", "absent"),
    [
        ("cts_training_time", {"benchmarks": "digits4", "losses": "focal", "margin": 0}, "at most 0.0", "one point"),
        ("cts_tables", {"benchmarks": "pacs", "profile": "paper-short", **NO_WEIGHTS}, "no difference", "did harm"),
        ("language_models", {"benchmarks": "llm_stated", "sets_on": "sentiment3", "coverage": 0.7}, "70%", "in ten"),
    ],
)
def test_the_prose_follows_the_parameters(name, parameters, present, absent, monkeypatch):
    words = words_of(name, parameters, monkeypatch)
    assert present in words
    assert absent not in words


def test_the_control_that_the_prose_names_is_a_row_whatever_the_rivals(monkeypatch):
    parameters = {"benchmark": "office_caltech10", "rivals": "ts,cts,atc"}
    page = page_in_process(shipped_notebooks()["your_own_method"], parameters, monkeypatch)
    assert "TS × 4/3" in next(markup for markup, table in page if table and table["name"] == "ece")


def test_stock_papermill_fails_on_an_unknown_parameter(tmp_path):
    command = [sys.executable, "-m", "papermill", shipped_notebooks()["primer"], "out.ipynb", "-p", "n_bin", "15"]
    finished = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert finished.returncode != 0
    assert "Did you mean 'n_bins'" in finished.stderr


@pytest.mark.parametrize(
    ("experiment", "compute", "task"),
    [
        (naive_calibration.EXPERIMENT, naive_calibration.compute, {"dataset": 0, "n_rows": 6000}),
        (
            domain_count.EXPERIMENT,
            domain_count.compute,
            {"classifier": "svm", "dataset": 0, "order": 0, "n_rows": 5000, "n_spurious": 4},
        ),
        (
            ece_selection.EXPERIMENT,
            ece_selection.compute,
            {"shape": "A", "dataset": 1, "n_networks": 100, "n_rows": 5000},
        ),
        (
            robust_calibration.EXPERIMENT,
            partial(robust_calibration.on_synthetic, robust_calibration.compute),
            {"table": "synthetic", "seed": 0, "n_rows": 2000},
        ),
    ],
)
def test_the_code_still_gives_a_shipped_record(experiment, compute, task):
    record, result = Record.read(experiment.find(task)), compute(task)
    assert result.fingerprint == record.header["fingerprint"]
    assert list(result.arrays) == list(record.arrays)
    for name, expected in record.arrays.items():
        if expected.dtype.kind == "f":
            # On another processor, rounding can stop a network an epoch sooner. That moves a few rows, not most.
            assert np.median(abs(result.arrays[name] - expected)) < 2e-3, name
        else:
            np.testing.assert_array_equal(result.arrays[name], expected)
