"""Which classes a file may name."""

import subprocess
import sys

import pytest

import ocdlib
from ocdlib.calibrators.saving import KIND
from ocdlib.core.files import write_archive


@pytest.mark.parametrize("name", ["KMeans", "BaseEstimator", "Outputs", "np", "save", "os.system", "FutureScaling"])
def test_a_file_builds_only_ocdlibs_calibrators(name, tmp_path):
    state = {"dict": {"parameters": {"dict": {}}, "learned": {"dict": {}}}}
    write_archive(tmp_path / "odd", KIND, {"calibrator": {"object": [name, state]}}, {})
    with pytest.raises(ValueError, match=f"holds a {name}, which this ocdlib does not know"):
        ocdlib.load(tmp_path / "odd")


def test_a_users_class_with_one_of_ocdlibs_names_is_not_saved_as_ocdlibs(tmp_path):
    class TemperatureScaling(ocdlib.TemperatureScaling):
        pass

    with pytest.raises(TypeError, match="Only ocdlib's own"):
        ocdlib.save(TemperatureScaling().fit([[2, 0]] * 4, [0, 0, 0, 1]), tmp_path / "mine")


def test_saving_and_loading_leave_torch_unloaded(tmp_path):
    code = (
        "import sys, ocdlib; "
        "ocdlib.save(ocdlib.ATCTemperatureScaling().fit([[2, 0]] * 4, [0, 0, 0, 1]), 'atc'); ocdlib.load('atc'); "
        "assert not {'torch', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
