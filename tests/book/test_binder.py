"""What Binder is given. Binder itself is not tried."""

import re
import tomllib

import yaml

from ocdlib.book.builder.pages import ON_BINDER, launch_button
from ocdlib.core.files import shipped

ROOT = shipped("book").parent


def test_the_environment_installs_the_clone_with_the_books_extra_in_forms_that_binder_reads():
    *packages, pip = yaml.safe_load((ROOT / "environment.yml").read_text())["dependencies"]
    assert "book" in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert "--editable .[book]" in pip["pip"]
    assert re.fullmatch(r"python=3\.\d+", packages[0])


def test_the_button_needs_a_repository_and_opens_the_folder_that_binder_fills(monkeypatch):
    monkeypatch.delenv("GITHUB_REPOSITORY", raising=False)
    assert launch_button() == {}
    monkeypatch.setenv("GITHUB_REPOSITORY", "owner/name")
    assert launch_button()["repository_url"] == "https://github.com/owner/name"
    assert f"ocdlib notebooks {ON_BINDER}\n" in (ROOT / "postBuild").read_text()
