"""What runs on a CUDA GPU has to give the processor's results. Without one, these tests are skipped."""

from copy import deepcopy

import numpy as np
import pytest
import torch

import ocdlib
from ocdlib.evaluation import METHODS
from ocdlib.records.benchmarks import Recipe
from ocdlib.vision import training
from ocdlib.vision.datasets import ImageBatches
from ocdlib.vision.digits import make_digit_domains

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

RECIPE = Recipe("small_cnn", 24, epochs=8, learning_rate=1e-2, batch_size=32, flip=False)
TEMPERATURES = [name for name, method in METHODS.items() if getattr(method.calibrator, "is_temperature", False)]
TEMPERATURES = [
    name for name in TEMPERATURES if METHODS[name].track in ("nothing", "unlabelled") and name != "ts_unrelated"
]


@pytest.fixture(autouse=True)
def exact_arithmetic():
    """By default cuDNN rounds float32 to ten bits, and may sum in another order each time."""
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield


@pytest.fixture(scope="module")
def data():
    return make_digit_domains(300)


@pytest.fixture(scope="module")
def model(data):
    return training.train(data, data.rows("train", data.domain_names[:-1]), RECIPE)


@pytest.fixture(scope="module")
def validation(data):
    return ImageBatches(data, data.rows("val", data.domain_names[:-1])).labelled()


@pytest.fixture(scope="module")
def target(data):
    return next(iter(ImageBatches(data, data.target_rows(data.domain_names[-1]))))


def assert_same(ours, theirs):
    torch.testing.assert_close(ours.softmax(dim=1), theirs.softmax(dim=1), rtol=0, atol=2e-3, check_device=False)


@pytest.mark.parametrize("method", TEMPERATURES)
def test_a_method_fits_as_on_the_processor(model, validation, target, method):
    options = {
        "method": method,
        "train_data": validation[:1],
        "unlabelled": [target] if METHODS[method].track == "unlabelled" else None,
    }
    expected = ocdlib.calibrate(deepcopy(model).cpu(), validation, flip=False, **options)(target)
    assert_same(ocdlib.calibrate(model, validation, flip=False, **options)(target), expected)

    on_gpu = [(images.cuda(), labels.cuda(), domains) for images, labels, domains in validation]
    logits = ocdlib.calibrate(model, on_gpu, flip=False, **options)(target.cuda())
    assert logits.is_cuda
    assert_same(logits, expected)


def test_a_calibration_moves_between_devices(model, validation, target, tmp_path):
    calibrated = ocdlib.calibrate(model, validation, flip=False)
    expected, moved = calibrated(target), deepcopy(calibrated)
    assert_same(moved.cpu()(target), expected)
    assert_same(moved.cuda()(target), expected)
    ocdlib.save(calibrated, tmp_path / "calibration.npz")
    for device in ("cpu", "cuda"):
        assert_same(ocdlib.load(tmp_path / "calibration.npz", deepcopy(model).to(device))(target), expected)


def test_images_that_do_not_fit_on_the_gpu_train_the_same_model(data, monkeypatch):
    kept = training.train(data, np.arange(96), RECIPE).state_dict()
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (0, 0))
    torch.testing.assert_close(training.train(data, np.arange(96), RECIPE).state_dict(), kept, rtol=0, atol=0)
