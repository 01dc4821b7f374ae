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

from ocdlib.book import show
from ocdlib.book.chapters import describe_parameters, shipped_notebooks
from ocdlib.book.links import PAGE_LINK
from ocdlib.cli import main
from ocdlib.core.files import cache_folder, shipped
from ocdlib.core.parameters import typed
from ocdlib.records.store import Record
from ocdlib.study.thesis import domain_count, ece_selection, naive_calibration, robust_calibration

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
DOWNLOADS = ROOT / "_build" / "html" / "_sources"
BOOKS_CACHE = cache_folder()  # The one that `make book` filled. Inside a test, it is an empty folder.
PROFILE = "cpu,backbone=small_cnn,size=12,epochs=10"
NOTHING = "no_such_thing"  # A value that names nothing has to be refused by that name.
DOMAINS = ["<i>*art*", "=1+1", "$photo$"]
LEFTOVERS = re.compile(r"Warning:|[ >]nan[ <%]|np\.float|<i>\*?art|<em>art|<b>north|\\[*=$]")


@pytest.fixture(scope="module")
def own_records(make_tree, tmp_path_factory):
    """A user's benchmark, trained by the command: two seeds, and one each with MixStyle, focal loss and one source."""
    folder = tmp_path_factory.mktemp("mine")
    images = make_tree(folder / "images", domains=DOMAINS, labels="abc", count=20)
    command = ["train", "mine", "--data", str(images), "--profile", PROFILE, "--seeds"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OCDLIB_RESULTS", str(folder / "results"))
        patch.setenv("OCDLIB_CACHE", str(folder / "cache"))
        subprocess.run([Path(sys.executable).with_name("ocdlib"), *command, "0,1", "--workers", "2"], check=True)
        for option in ("--augmentation=mixstyle", "--augmentation=focal", "--single-source"):
            assert main([*command, "0", option, "--workers", "1"]) == 0
    return folder / "results"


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


def download(name):
    """Save what the download button of a page of the built book gives, in the current folder."""
    path = DOWNLOADS / f"{name}.ipynb"
    assert path.exists(), f"Run `make book` first, or for this page alone: ocdlib run {name} --output _build"
    assert f'href="_sources/{path.name}"' in (DOWNLOADS.parent / f"{name}.html").read_text()
    prose = [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "markdown"]
    assert PAGE_LINK.findall("\n".join(prose)) == []
    return shutil.copy(path, ".")


def page_by_papermill(path, parameters):
    """What `show` displays when stock papermill runs the notebook."""
    words = {key: ",".join(map(str, value)) if isinstance(value, list) else value for key, value in parameters.items()}
    options = [str(word) for key, value in words.items() for word in ("-p", key, value)]
    subprocess.run([sys.executable, "-m", "papermill", path, "out.ipynb", *options], check=True)
    outputs = [output for cell in nbformat.read("out.ipynb", 4).cells for output in cell.get("outputs", [])]
    assert [output.text for output in outputs if "Warning:" in output.get("text", "")] == []
    markups = [output.get("data", {}).get("text/html", "") for output in outputs]
    return [markup for markup in markups if 'class="ocd' in markup]


def page_in_process(path, parameters, monkeypatch):
    """The same, without the seconds that a new kernel takes."""
    defaults = {key: default for key, default, _ in describe_parameters(path)}
    cells = [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    shown, namespace = [], defaults | typed(parameters, defaults) | {"In": [], "__name__": "__main__"}
    monkeypatch.setattr(show, "display", lambda html: shown.append(html.data))
    exec("\n".join(cells[1:]), namespace)
    return shown


@pytest.mark.parametrize("name", shipped_notebooks())
def test_a_download_reruns_to_its_chapter_which_every_parameter_changes(name, tmp_path, own_records, monkeypatch):
    """parameters/NAME.yml holds cheap ``other`` values, and a ``second`` value of each parameter that is no count."""
    path = shipped_notebooks()[name]
    values = yaml.safe_load((Path(__file__).parent / "parameters" / f"{name}.yml").read_text())
    other, second = values["other"], values.get("second") or {}
    defaults = {key: default for key, default, _ in describe_parameters(path)}
    assert other.keys() | second.keys() <= defaults.keys()
    write_patients(tmp_path / "patients.csv")
    shutil.copytree(own_records, os.environ["OCDLIB_RESULTS"])
    monkeypatch.chdir(tmp_path)

    first = page_by_papermill(download(name), other)
    assert first
    assert LEFTOVERS.findall("".join(first)) == []
    assert page_in_process(path, other, monkeypatch) == first

    for key in sorted(defaults.keys() - {"scheduler"}):  # That one changes only where records are computed.
        value = second[key] if key in second else (defaults | other)[key] + 2
        if NOTHING in str(value):
            with pytest.raises(ValueError, match=NOTHING):
                page_in_process(path, other | {key: value}, monkeypatch)
        else:
            assert page_in_process(path, other | {key: value}, monkeypatch) != first, key


@pytest.mark.parametrize("name", sorted(path.stem for path in shipped("book").glob("*.ipynb")))
def test_the_download_of_a_page_without_parameters_runs_in_an_empty_folder(name, tmp_path, monkeypatch):
    monkeypatch.setenv("OCDLIB_CACHE", str(BOOKS_CACHE))  # Or the scorecard would repeat the work of every chapter.
    monkeypatch.chdir(tmp_path)
    assert page_by_papermill(download(name), {})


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
