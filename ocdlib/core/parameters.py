"""Parameters of notebooks and profiles: typed by their defaults, and refused when unknown."""

import ast
import re
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import yaml

from ocdlib.core.checks import suggestion

PAPERMILL_HEADING = "# Parameters\n"  # The first line of the cell that papermill injects.
BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
COUNT = re.compile(r"n_.*|.*(count|epoch|seed)s?")  # The names of parameters that stay whole numbers in a notebook.


def assignments(source: str) -> dict[str, ast.expr]:
    """The names that a cell assigns to, with their expressions."""
    try:
        statements = ast.parse(re.sub(r"(?m)^[%!]", "#", source)).body  # IPython's own lines are no Python.
    except SyntaxError as error:
        raise ValueError(f"Line {error.lineno} of the parameters cell is no Python: {error.msg}.") from None
    found = {}
    for statement in statements:
        if isinstance(statement, ast.Assign):
            found[ast.unparse(statement.targets[0])] = statement.value
        elif isinstance(statement, ast.AnnAssign) and statement.value:
            found[ast.unparse(statement.target)] = statement.value
    return found


def defaults_of(source: str) -> dict[str, Any]:
    """The default of each name that a cell assigns to. It is None where only running the cell would tell."""
    return {name: _constant(expression) for name, expression in assignments(source).items()}


def typed(given: Mapping[str, Any], defaults: Mapping[str, Any], fractions: bool = False) -> dict[str, Any]:
    """Each given value in the type of its default. A list may be written ``a,b`` or ``[a, b]``.

    In a notebook, ``shift = 0`` does not mean that a shift is whole. So with ``fractions``, only a `COUNT` has to be.
    """
    values = {}
    for name, value in given.items():
        if name not in defaults:
            hint = suggestion(name, defaults)
            known = ", ".join(defaults) or "none"
            raise ValueError(f"There is no parameter {name!r}.{hint} The parameters are: {known}.")
        try:
            values[name] = _convert(value, defaults[name], fractions and not COUNT.fullmatch(name))
        except (ValueError, KeyError, ZeroDivisionError, yaml.YAMLError) as error:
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
        injected = {name: namespace[name] for name in assignments(cells[-1])}
        namespace |= typed(injected, defaults_of(cells[-2]), fractions=True)


def _constant(expression: ast.expr) -> Any:
    """The value of a literal or of arithmetic on literals, such as ``1 / 3``. Anything else gives None."""
    if any(isinstance(node, ast.Name | ast.Attribute | ast.Call) for node in ast.walk(expression)):
        return None
    try:
        return eval(ast.unparse(expression), {"__builtins__": {}})
    except (ArithmeticError, LookupError, TypeError):
        return None  # Running the cell will name the mistake.


def _convert(value: Any, default: Any, fractions: bool) -> Any:
    if default is None or isinstance(default, dict):  # These give no type to a value.
        return _untyped(value) if isinstance(value, str) else value
    if isinstance(default, list | tuple | set):
        if isinstance(value, str) and value.lstrip().startswith("["):
            value = yaml.load(value, yaml.BaseLoader)  # This loader leaves every item as text.
        if not isinstance(value, list | tuple):
            value = [item.strip() for item in str(value).split(",") if item.strip()]
        return [_convert(item, next(iter(default), ""), fractions) for item in value]
    if isinstance(value, list | tuple | dict):
        raise ValueError(value)
    if isinstance(default, bool):
        return BOOLEANS[str(value).lower()]
    if isinstance(default, float):
        return float(Fraction(value)) if "/" in str(value) else float(str(value))
    if isinstance(default, int):
        number = Fraction(str(value))
        if number.denominator > 1 and not fractions:
            raise ValueError(value)
        return int(number) if number.denominator == 1 else float(number)
    return str(value)


def _untyped(text: str) -> Any:
    """A text as YAML reads it, but for a number such as ``1e-3``, which YAML would leave a text."""
    return float(text) if re.fullmatch(r"[+-]?[\d.]+[eE][+-]?\d+", text) else yaml.safe_load(text)
