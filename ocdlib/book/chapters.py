"""Find the book's notebooks, and read their parameters."""

import json
from pathlib import Path
from typing import Any

from ocdlib.core.checks import suggestion
from ocdlib.core.files import shipped
from ocdlib.core.parameters import assignments, defaults_of


def shipped_notebooks() -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped("notebooks").glob("*.ipynb"))}


def find_notebook(name: str) -> Path:
    """A notebook file, or one of the book's by name."""
    if Path(name).is_file():
        return Path(name)
    known = shipped_notebooks()
    stem = Path(name).name.removesuffix(".ipynb")
    if stem not in known:
        hint = suggestion(stem, known)
        raise FileNotFoundError(f"There is no notebook {name!r}.{hint} The book has: {', '.join(known)}.")
    return known[stem]


def parameters_cell(path: Path) -> str:
    try:
        cells = json.loads(path.read_bytes())["cells"]
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged, or is not a Jupyter notebook ({error}).") from error
    return next(("".join(cell["source"]) for cell in cells if "parameters" in cell["metadata"].get("tags", [])), "")


def describe_parameters(path: Path) -> list[tuple[str, Any, str]]:
    """Each parameter's name, default and comment."""
    source = parameters_cell(path)
    lines, defaults = source.splitlines(), defaults_of(source)
    return [
        (name, defaults[name], lines[(value.end_lineno or 0) - 1].partition("  # ")[2])
        for name, value in assignments(source).items()
    ]
