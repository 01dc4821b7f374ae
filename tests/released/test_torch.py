"""The calibrations of torch models that each release saved give the logits that they gave."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import ocdlib

FOLDER = Path(__file__).parent / "0709000" / "torch"
ARRAYS = {name: torch.from_numpy(array) for name, array in np.load(FOLDER / "arrays.npz").items()}
NEW = ARRAYS["new"]  # The images are float16, and the model is float32.
LATER = np.load(FOLDER.parents[1] / "dadb0db" / "torch.npz")


def network(n_classes=3):
    stem = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 6, 3))
    model = nn.Sequential(stem, nn.Conv2d(6, 8, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, n_classes))
    model.load_state_dict({name: ARRAYS[f"weights{n_classes}/{name}"] for name in model.state_dict()})
    return model


def assert_as_released(calibrated, name):
    torch.testing.assert_close(calibrated(NEW), ARRAYS[f"logits/{name}"], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", [key.removeprefix("logits/") for key in ARRAYS if key.startswith("logits/")])
def test_a_file_of_0709000(name):
    n_classes = 2 if name.endswith("binary") else 3
    assert_as_released(ocdlib.load(FOLDER / f"{name}.npz", network(n_classes)), name)


@pytest.mark.parametrize("file", ["data_parallel", "shift_aware"])
@pytest.mark.parametrize("wrap", [nn.DataParallel, lambda model: model])
def test_data_parallel_may_be_on_either_side_of_a_save(file, wrap):
    assert_as_released(ocdlib.load(FOLDER / f"{file}.npz", wrap(network())), "shift_aware")


@pytest.mark.parametrize("name", [key for key in LATER if key.startswith("torch/")])
def test_a_file_and_a_state_dict_of_dadb0db(name):
    prefix, model = name.replace("torch/", "state/") + "/", network()
    state = {f"calibration.{key.removeprefix(prefix)}": torch.tensor(LATER[key]) for key in LATER if prefix in key}
    from_state = ocdlib.load(FOLDER / "ts.npz", model)
    from_state.load_state_dict(state | {f"model.{key}": value for key, value in model.state_dict().items()})
    for calibrated in [ocdlib.load(FOLDER.parents[1] / "dadb0db" / f"{name}.npz", model), from_state]:
        np.testing.assert_allclose(calibrated(NEW.float()), LATER[name], rtol=1e-4, atol=1e-5)


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
@pytest.mark.parametrize("path", sorted((FOLDER.parents[1] / "0e41059" / "torch").glob("*.npz")), ids=lambda p: p.stem)
def test_a_file_a_pickle_and_a_state_dict_of_0e41059(path):
    unpickled, state, expected = torch.load(path.parent.with_suffix(".pt"), weights_only=False)[path.stem]
    restored = [ocdlib.load(path, network()), unpickled]
    if path.stem not in ("matrix", "platt"):  # These predict in NumPy, so their buffers do not hold their fit.
        restored.append(ocdlib.load(FOLDER / "ts.npz", network()))
        restored[-1].load_state_dict(state)
    for calibrated in restored:
        torch.testing.assert_close(calibrated(NEW.float()), expected, rtol=1e-4, atol=1e-5)
