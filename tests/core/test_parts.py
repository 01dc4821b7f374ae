import json
import shlex
import sys
import tomllib
from importlib.metadata import PathDistribution, packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import ocdlib
from ocdlib.core import parts
from ocdlib.core.parallel import run_tasks
from ocdlib.records.catalogue import entries
from ocdlib.tabular.real import REAL_TABLES

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
GIT = {"url": "https://example.org/o.git", "vcs_info": {"vcs": "git", "commit_id": "abc"}}
IN_A_CLONE = ("In a clone of ocdlib, run:", [".[book]", "./results"])


@pytest.fixture
def advice(tmp_path, monkeypatch):
    """Where to run pip and with what, when ocdlib came from ``origin`` and lacks some parts."""
    monkeypatch.setattr(parts, "is_installed", lambda part: False)
    monkeypatch.setattr(parts, "distribution", lambda name: PathDistribution(tmp_path))

    def ask(origin, missing=("book", "records")):
        (tmp_path / "direct_url.json").write_text(json.dumps(origin))
        with pytest.raises(ImportError) as refusal:
            parts.require("This", *missing)
        where, _, command = str(refusal.value).partition("lacks. ")[2].splitlines()
        words = shlex.split(command)
        assert words[:4] == [sys.executable, "-m", "pip", "install"]
        return where, words[4:]

    return ask


def test_the_advice_installs_the_same_commit(advice):
    library = "ocdlib[book] @ git+https://example.org/o.git@abc"
    records = "ocdlib-records @ git+https://example.org/o.git@abc#subdirectory=results"
    assert advice(GIT) == ("Run:", [library, records])
    assert advice(GIT, ["book"]) == ("Run:", [library])
    assert advice(GIT, ["records"]) == ("Run:", [records])


def test_the_advice_installs_from_the_same_clone_and_keeps_it_editable(advice, tmp_path):
    clone = tmp_path / "my clone é"
    (clone / "results").mkdir(parents=True)
    assert advice({"url": clone.as_uri(), "dir_info": {}}) == ("Run:", [f"{clone}[book]", str(clone / "results")])
    editable = {"url": clone.as_uri(), "dir_info": {"editable": True}}
    assert advice(editable, ["train", "dask"]) == ("Run:", ["--editable", f"{clone}[train,dask]"])


def test_the_advice_names_only_wheels_that_are_there(advice, tmp_path):
    library, records = (tmp_path / f"{name}-1-py3-none-any.whl" for name in ("ocdlib", "ocdlib_records"))
    origin = {"url": library.as_uri(), "archive_info": {}}
    assert advice(origin) == IN_A_CLONE
    library.touch()
    assert advice(origin) == IN_A_CLONE
    assert advice(origin, ["book"]) == ("Run:", [f"{library}[book]"])
    records.touch()
    assert advice(origin) == ("Run:", [f"{library}[book]", str(records)])


def test_the_advice_never_falls_back_on_an_index(advice):
    assert advice({}) == advice({"url": "https://example.org/ocdlib-1.tar.gz", "archive_info": {}}) == IN_A_CLONE


def test_a_scheduler_without_dask_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ImportError, match="scheduler needs the extra `dask`"):
        list(run_tasks(abs, [1], "", None, "unused"))


def brought_by(extra):
    names = set()
    for requirement in map(Requirement, PROJECT["optional-dependencies"][extra]):
        if requirement.name == "ocdlib":
            names = names.union(*map(brought_by, requirement.extras))
        else:
            names |= {requirement.name, *requirement.extras}  # As in dask[distributed].
    return set(map(canonicalize_name, names))


def test_each_extra_brings_the_modules_that_are_looked_for():
    """Or its advice would be followed, and then be given again."""
    providers = packages_distributions()
    for extra, modules in parts.EXTRAS.items():
        assert {canonicalize_name(providers[module][0]) for module in modules} <= brought_by(extra), extra


def test_the_extra_notebooks_brings_nothing_of_training_and_book_brings_both():
    assert brought_by("notebooks").isdisjoint(brought_by("train"))
    assert brought_by("book") == brought_by("notebooks") | brought_by("train")


def test_the_records_have_the_librarys_version_and_stay_under_150_mb():
    assert tomllib.loads((ROOT / "results/pyproject.toml").read_text())["project"]["version"] == ocdlib.__version__
    assert sum(path.stat().st_size for path in (ROOT / "results").rglob("*")) < 150e6


def test_the_records_state_the_terms_of_every_data_set():
    terms = (ROOT / "results/TERMS.md").read_text(encoding="utf-8")
    names = {entry.keys["benchmark"] for entry in entries()} | set(REAL_TABLES)
    assert {"pacs", "gas_drift", "oulad", "mmlu"} <= names
    assert [name for name in names if f"| `{name}` |" not in terms] == []
