"""The key of a user's method changes with whatever changes its result, and with nothing else."""

import subprocess
import sys
import threading

import pytest

from ocdlib.ranking.identity import identity

CODE = """
import functools, dataclasses, numpy as np, ocdlib
SHARE, NAMES = 0.1, {"a", "b", "c"}

@functools.cache
def helper(x, power=2):
    return x ** power + len(NAMES)

def scaling(factor):
    return lambda x: factor * x

class Base(ocdlib.TemperatureScaling):
    offset = 7

@dataclasses.dataclass
class Mine(Base):
    table: object
    scale: object

    @property
    def share(self):
        return SHARE

    def predict_proba(self, outputs):
        import helpers
        return [helper(np.exp(row)) + helpers.shift() for row in super().predict_proba(outputs)]

mine = Mine(np.arange(5000), scaling(11))
"""
HELPERS = "def shift():\n    return 13\n"


def identity_of(folder, code=CODE, helpers=HELPERS):
    (folder / "helpers.py").write_text(helpers)
    sys.modules.pop("helpers", None)
    exec(code, namespace := {"__name__": __name__})
    return identity(namespace["mine"])


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield tmp_path
    sys.modules.pop("helpers", None)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *[("0.1", "0.2"), ("power=2", "power=3"), ("x ** power", "x * power"), ("= 7", "= 8"), ("5000", "5001")],
        *[("(11)", "(12)"), ("np.exp", "np.log"), ("return SHARE", "return -SHARE"), ("13", "14"), ('"c"', '"d"')],
        ("ocdlib.TemperatureScaling", "ocdlib.VectorScaling"),
    ],
)
def test_any_edit_changes_it(folder, old, new):
    before = identity_of(folder)
    assert identity_of(folder, "\n# A comment moves every line.\n" + CODE) == before
    assert identity_of(folder, CODE.replace(old, new), HELPERS.replace(old, new)) != before


def test_it_is_the_same_in_another_process(folder):
    (folder / "helpers.py").write_text(HELPERS)
    (folder / "script.py").write_text(CODE + "from ocdlib.ranking.identity import identity\nprint(identity(mine))")
    first, second = (subprocess.check_output([sys.executable, folder / "script.py"]) for _ in range(2))
    assert first == second


def test_what_cannot_be_hashed_is_never_taken_for_the_same():
    lock = threading.Lock()
    assert identity(lock) != identity(lock)
