"""The library's layout explains itself."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def imported(path, known):
    """The library's modules that a file names in any import, also within a function or for type checking."""
    found = set()
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            inside = [f"{node.module}.{alias.name}" for alias in node.names]
            found |= {name if name in known else node.module for name in inside}
    return found & known


def test_no_modules_import_each_other():
    paths = {module_name(path): path for path in (ROOT / "ocdlib").rglob("*.py")}
    graph = {name: imported(path, set(paths)) - {name} for name, path in paths.items()}
    assert "ocdlib.calibrators.base" in graph["ocdlib.calibrators.vector"]
    TopologicalSorter(graph).prepare()  # Its error names the circle.


def test_the_map_shows_every_package():
    rows = re.findall(r"^\| (`\w+`.*?) \|", (ROOT / "book" / "extending.md").read_text(encoding="utf-8"), re.MULTILINE)
    found = [*(ROOT / "ocdlib").glob("[a-z]*.py"), *(path.parent for path in (ROOT / "ocdlib").glob("*/__init__.py"))]
    assert set(re.findall(r"`(\w+)`", " ".join(rows))) == {path.stem for path in found}
