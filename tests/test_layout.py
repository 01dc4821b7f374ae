"""The library's layout explains itself, and loads only what is used. `make lint` holds its layers."""

import re
import subprocess
import sys
from pathlib import Path

import ocdlib

ROOT = Path(__file__).parents[1]


def modules_after(code):
    script = f"import contextlib, sys\nwith contextlib.suppress(SystemExit): {code}\nprint(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1].split())


def test_the_help_loads_no_numerical_library():
    loaded = modules_after("from ocdlib.cli import main; main(['--help'])")
    assert "ocdlib.cli" in loaded
    assert not loaded & {"numpy", "pandas", "scipy", "sklearn"}


def test_a_calibrator_loads_only_what_it_uses():
    loaded = modules_after("import ocdlib; ocdlib.TemperatureScaling().fit([[2, 0]] * 4, [0, 0, 0, 1])")
    assert "ocdlib.calibrators.temperature" in loaded
    assert not loaded & {"ocdlib.calibrators.cts", "ocdlib.methods", "matplotlib", "statsmodels", "torch"}


def test_every_exported_name_exists():
    assert [name for name in ocdlib.__all__ if not hasattr(ocdlib, name)] == []


def test_the_map_shows_every_package():
    page = (ROOT / "book" / "extending.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| \d \| (`\w+`.*?) \|", page, re.MULTILINE)
    found = [*(ROOT / "ocdlib").glob("[a-z]*.py"), *(path.parent for path in (ROOT / "ocdlib").glob("*/__init__.py"))]
    assert set(re.findall(r"`(\w+)`", " ".join(rows))) == {path.stem for path in found}
