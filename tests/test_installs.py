"""The two packages, installed outside the clone as a user would: from a git URL, and from built wheels."""

import email
import os
import re
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]
EXAMPLE = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL)[1]
# One process does it all, since each new one takes seconds to load the scientific stack.
PLAIN_USE = """
import contextlib, importlib.util, io
from ocdlib import *
from ocdlib import calibrate
from ocdlib.cli import main

assert not any(map(importlib.util.find_spec, ["torch", "IPython", "nbformat"]))
assert hasattr(ocdlib, "audit") and hasattr(ocdlib, "plots") and not hasattr(ocdlib, "vision")
save(model, "auto.npz")
assert (load("auto.npz", fitted).predict_proba(X_new) == proba).all()
logits = 5 * fitted.decision_function(X)
run = Run(validation=logits[600:1200], validation_labels=y_validation, test=logits[1200:], test_labels=y[1200:])
ece = evaluate([run], ["none", "ts"]).set_index("method")["ece"]
assert ece["ts"] < ece["none"] / 2

columns = ["--label", "label", "--domain", "site", "--logits", "0,1,2"]
assert main(["audit", "mine.csv", *columns, "--save", "audit.npz"]) == 0
assert main(["apply", "audit.npz", "mine.csv", "--output", "calibrated.csv"]) == 0

needs = dict.fromkeys(["book", "run primer", "notebooks"], "notebooks") | {"train x": "train", "speed": "speed"}
for command, part in needs.items():
    with contextlib.redirect_stderr(io.StringIO()) as message:
        assert main(command.split()) == 1
    assert f"ocdlib[{part}" in message.getvalue() and message.getvalue().count("pip install") == 1, message.getvalue()

for call, part in {
    "calibrate(None, [])": "ocdlib[torch] @ git+file:",
    "load(TORCH_CALIBRATION)": "ocdlib[torch] @ git+file:",
    "from ocdlib.vision import probe": "ocdlib[torch] @ git+file:",
    "sweep('primer', {'seed': [0]})": "ocdlib[notebooks] @ git+file:",
    "load_runs()": "ocdlib-records @ git+file:",
    "load_runs('pacs')": "ocdlib-records @ git+file:",
}.items():
    try:
        exec(call)
    except ImportError as error:
        assert part in str(error), error
        command = str(error).splitlines()[-1]
    else:
        raise AssertionError(call)
print(command)
"""


@pytest.fixture
def python(tmp_path, monkeypatch):
    """That of a new, empty environment. The current folder is empty too."""
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.chdir(tmp_path)
    venv.create(tmp_path / "venv", symlinks=True, with_pip=True)
    return tmp_path / "venv" / "bin" / "python"


def output_of(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def test_a_plain_install_from_git_works_without_torch_and_says_how_to_get_the_rest(python):
    """pip installs the last commit."""
    output_of(python, "-m", "pip", "install", "--no-compile", f"git+{ROOT.as_uri()}")
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=600)
    logits = 5 * (np.eye(3)[labels] + rng.normal(size=(600, 3)))
    pd.DataFrame(logits).assign(label=labels, site=list("abc") * 200).to_csv("mine.csv", index=False)

    assert "audit" in output_of(python.with_name("ocdlib"), "--help")
    saved = ROOT / "tests/released/dadb0db/torch/ts.npz"
    printed = output_of(python, "-c", f"TORCH_CALIBRATION = {str(saved)!r}\n{EXAMPLE}{PLAIN_USE}")
    assert "<img" in Path("mine-audit.html").read_text(encoding="utf-8")
    assert len(pd.read_csv("calibrated.csv")) == 600

    output_of(printed.splitlines()[-1], shell=True)
    assert output_of(python, "-c", "import ocdlib; print(len(ocdlib.load_runs('pacs', seeds=0)))") == "4\n"


def contents(wheel):
    """A wheel's file names, and its metadata."""
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
        metadata = archive.read(next(name for name in names if name.endswith("/METADATA")))
    return names, email.message_from_string(metadata.decode())


def committed(*folders):
    return output_of("git", "ls-files", *folders, cwd=ROOT).splitlines()


def test_a_full_install_from_wheels_runs_a_chapter(python):
    """The libraries come from the environment of the tests, since installing torch again would take minutes."""
    output_of(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", "wheels", ROOT, ROOT / "results")
    library, records = sorted(Path("wheels").resolve().iterdir())
    (names, metadata), (record_names, record_metadata) = contents(library), contents(records)
    assert library.stat().st_size < 3e6
    assert [line for line in metadata.get_all("Requires-Dist") if line.startswith("ocdlib")] == []
    assert {f"ocdlib/shipped/{name}" for name in committed("book", "notebooks", "_config.yml")} <= names
    assert set(committed("ocdlib")) <= names
    expected = {name.replace("results", "ocdlib_records", 1) for name in committed("results/*.npz", "results/TERMS.md")}
    assert expected <= record_names
    assert record_metadata["Requires-Dist"] is None
    assert "no commercial use" in record_metadata.get_payload()

    output_of(python, "-m", "pip", "install", "--no-deps", library)
    site = Path(output_of(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))").strip())
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    command = [python.with_name("ocdlib"), "run", "cts_consistency", "-p", "benchmarks", "pacs"]
    refusal = subprocess.run(command, capture_output=True, text=True)
    assert refusal.returncode == 1
    assert refusal.stderr.startswith("ocdlib: The book needs the book's records")

    output_of(refusal.stderr.splitlines()[-1], shell=True, env=os.environ | {"PIP_NO_INDEX": "1"})
    output_of(*command)
    assert "PACS" in Path("_build/runs/cts_consistency/html/cts_consistency.html").read_text(encoding="utf-8")


def test_torch_alone_is_enough_to_calibrate_a_model():
    script = """
import sys
sys.modules |= dict.fromkeys(["huggingface_hub", "safetensors", "timm", "torchvision", "transformers", "IPython"])
import ocdlib, torch
from ocdlib.vision import probe

logits, labels = torch.tensor([[2.0, 0.0]] * 100), torch.tensor([0, 0, 0, 1] * 25)
print(ocdlib.calibrate(torch.nn.Identity(), [(logits, labels)], method="ts")(logits).softmax(1)[0, 0].item())
"""
    assert float(output_of(sys.executable, "-c", script)) == pytest.approx(0.75, abs=1e-4)
