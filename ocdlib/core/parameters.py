"""Parameters of notebooks and profiles: typed by their defaults, and refused when unknown."""

import ast
from collections.abc import Mapping
from typing import Any

import yaml

from ocdlib.core.checks import suggestion

PAPERMILL_HEADING = "# Parameters\n"  # The first line of the cell that papermill injects.
BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def assignments(source: str) -> dict[str, ast.expr]:
    """The names that a cell assigns to, with their expressions."""
    statements = [node for node in ast.parse(source).body if isinstance(node, ast.Assign)]
    return {ast.unparse(statement.targets[0]): statement.value for statement in statements}


def defaults_of(source: str) -> dict[str, Any]:
    defaults = {}
    for name, value in assignments(source).items():
        try:
            defaults[name] = ast.literal_eval(value)
        except ValueError:
            raise ValueError(f"The default of {name} must be a literal, but is {ast.unparse(value)}.") from None
    return defaults


def typed(given: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Each given value in the type of its default. A list may be written ``a,b`` or ``[a, b]``."""
    values = {}
    for name, value in given.items():
        if name not in defaults:
            hint, known = suggestion(name, defaults), ", ".join(defaults) or "none"
            raise ValueError(f"There is no parameter {name!r}.{hint} The parameters are: {known}.")
        try:
            values[name] = _convert(value, defaults[name])
        except (ValueError, KeyError, yaml.YAMLError) as error:
            raise ValueError(
                f"{name} is {value!r}, but must be of the type of its default, {defaults[name]!r}."
            ) from error
    return values


def check_parameters(namespace: dict[str, Any]) -> None:
    """Give what papermill injected the same checks and types. Call it with ``globals()``, right after that cell.

    papermill only warns of an unknown name, and its ``-p`` passes lists and ``false`` as text.
    """
    cells = namespace.get("In", [])[:-1]  # IPython keeps the cells that have run under this name.
    if len(cells) > 2 and cells[-1].startswith(PAPERMILL_HEADING):
        namespace |= typed({name: namespace[name] for name in assignments(cells[-1])}, defaults_of(cells[-2]))


def _convert(value: Any, default: Any) -> Any:
    if default is None or isinstance(default, dict):  # These give no type to a value, which is read as YAML.
        return yaml.safe_load(value) if isinstance(value, str) else value
    if isinstance(default, list | tuple | set):
        if isinstance(value, str) and value.lstrip().startswith("["):
            value = yaml.load(value, yaml.BaseLoader)  # This loader leaves every item as text.
        items = value if isinstance(value, list) else [item.strip() for item in str(value).split(",") if item.strip()]
        return [_convert(item, next(iter(default), "")) for item in items]
    if isinstance(value, list | dict):
        raise ValueError(value)
    if isinstance(default, bool):
        return BOOLEANS[str(value).lower()]
    return type(default)(str(value))
