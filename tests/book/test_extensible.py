"""A chapter is someone's starting point: its analysis is in view, on names that will keep working."""

import ast
import re
from importlib import import_module
from inspect import ismodule

import nbformat
import pytest

from ocdlib.book.chapters import shipped_notebooks
from ocdlib.core.files import shipped

NOTEBOOKS = shipped_notebooks()
HIDING = {"hide-input", "remove-input", "hide-cell", "remove-cell"}


def code_cells(name):
    return [cell for cell in nbformat.read(NOTEBOOKS[name], 4).cells if cell.cell_type == "code"]


def is_solution(cell):
    return cell.source.startswith("# Solution")


def share_in_view(cells):
    in_view = [cell for cell in cells if HIDING.isdisjoint(cell.metadata.get("tags", []))]
    return sum(len(cell.source.splitlines()) for cell in in_view) / sum(len(cell.source.splitlines()) for cell in cells)


def lookup(module, name):
    parent = import_module(module)
    return getattr(parent, name) if hasattr(parent, name) else import_module(f"{module}.{name}")


@pytest.fixture(scope="module")
def documented():
    """The ids of the objects that the reference lists."""
    objects = []
    pages = "".join((shipped("book") / f"{name}.md").read_text() for name in ("api", "methods", "helpers"))
    for kind, path in re.findall(r"\.\. auto(\w+):: ([\w.]+)", pages):
        found = lookup(*path.rsplit(".", 1))
        objects += [lookup(path, name) for name in found.__all__] if kind == "module" else [found]
    return {id(each) for each in objects}


def names_used(source):
    """By dotted path, what some code takes from ocdlib's modules."""
    tree, imported = ast.parse(source), {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import) and any(alias.name.split(".")[0] == "ocdlib" for alias in node.names):
            imported["ocdlib"] = import_module("ocdlib")
        elif isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "ocdlib":
            imported |= {alias.asname or alias.name: lookup(node.module, alias.name) for alias in node.names}
    used = dict(imported)
    for node in reversed(list(ast.walk(tree))):  # So that a.b comes before a.b.c.
        if isinstance(node, ast.Attribute) and ismodule(parent := used.get(ast.unparse(node.value))):
            used[ast.unparse(node)] = getattr(parent, node.attr)
    return {path: found for path, found in used.items() if not ismodule(found)}


def test_an_undocumented_name_is_found(documented):
    used = names_used("import ocdlib\nfrom ocdlib.core import files\nocdlib.metrics.ece(files.digest(1))")
    assert {path: id(found) in documented for path, found in used.items()} == {
        "ocdlib.metrics.ece": True,
        "files.digest": False,
    }


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_chapter_uses_only_documented_names(name, documented):
    used = names_used("\n".join(cell.source for cell in code_cells(name)))
    assert [path for path, found in used.items() if id(found) not in documented] == []


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_chapter_shows_half_of_its_code_and_solves_two_exercises(name):
    cells = code_cells(name)
    assert share_in_view([cell for cell in cells if not is_solution(cell)]) >= 0.5
    assert sum(map(is_solution, cells)) >= 2


def test_half_of_all_code_is_in_view_even_with_the_folded_solutions():
    assert share_in_view([cell for name in NOTEBOOKS for cell in code_cells(name)]) >= 0.5
