"""Quantised, offloaded and self-changing models are calibrated rightly, and left as they were."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.ao import quantization

import ocdlib
from ocdlib.probing.perturbations import mirroring_harms

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning", "ignore::FutureWarning")
torch.manual_seed(0)
X, Y = torch.randn(60, 5), torch.arange(60) % 3


def network(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 3)).eval()


class Recurrent(nn.Module):
    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.lstm = nn.LSTM(5, 3, batch_first=True)

    def forward(self, rows):
        return self.lstm(rows[:, None])[0][:, 0]


def changed(name, factor):
    model = network()
    model.state_dict()[name].mul_(factor)
    return model


@pytest.mark.parametrize(
    "build",
    [
        lambda seed: quantization.quantize_dynamic(network(seed)),
        lambda seed: quantization.quantize_dynamic(Recurrent(seed)),
        lambda seed: torch.jit.freeze(torch.jit.script(network(seed))),
        lambda seed: changed("3.weight", 1 + seed),
        lambda seed: changed("1.running_var", 1 + seed),
    ],
)
def test_a_file_loads_on_its_own_model_and_on_no_other(build, tmp_path):
    calibrated = ocdlib.calibrate(build(0), [(X, Y)])
    ocdlib.save(calibrated, tmp_path / "saved")
    assert torch.equal(ocdlib.load(tmp_path / "saved", build(0))(X), calibrated(X))
    with pytest.raises(ValueError, match="other weights"):
        ocdlib.load(tmp_path / "saved", build(1))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_a_file_loads_on_its_model_in_another_precision(dtype, tmp_path):
    ocdlib.save(calibrated := ocdlib.calibrate(network(), [(X, Y)]), tmp_path / "saved")
    loaded = ocdlib.load(tmp_path / "saved", network().to(dtype))
    torch.testing.assert_close(loaded(X.to(dtype)).float(), calibrated(X), rtol=0, atol=0.02)


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, logits):
        self.calls = self.calls + 1
        return logits * self.calls


@pytest.mark.parametrize(
    "learner",
    [Counting, quantization.FakeQuantize, quantization.FusedMovingAvgObsFakeQuantize, quantization.MinMaxObserver],
)
def test_buffers_that_learn_in_evaluation_mode_are_left_as_they_were(learner, tmp_path):
    model = nn.Sequential(network(), learner()).eval()
    model(X)  # So a running maximum does not move in the first batch.
    before = copy.deepcopy(model)
    calibrated = ocdlib.calibrate(model, [(X, Y), (3 * X, Y)], method="none")
    ocdlib.save(calibrated, tmp_path / "saved")
    results = [calibrated(5 * X), ocdlib.load(tmp_path / "saved", model)(5 * X)]
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(results, [before(5 * X).detach()] * 2)


class Caching(nn.Linear):
    """Keeps its bias for evaluation until it is told to train, as TinyViT's attention does in timm 1.0.15."""

    cache = None

    def train(self, mode=True):
        self.cache = None if mode else self.cache
        return super().train(mode)

    def forward(self, rows):
        if not self.training and self.cache is None:
            self.cache = self.bias.detach().clone()
        return rows @ self.weight.T + (self.bias if self.training else self.cache)


def test_calibrating_in_the_middle_of_training_leaves_nothing_cached():
    model = nn.Sequential(Caching(5, 3))
    ocdlib.calibrate(model, [(X, Y)])
    model[0].bias.data.fill_(7)
    assert model.eval()(0 * X).eq(7).all()


def test_a_state_dict_replaces_what_calibrating_has_cached():
    source, target = (ocdlib.calibrate(nn.Sequential(Caching(5, 3)).eval(), [(X, Y)]) for _ in range(2))
    target.load_state_dict(source.state_dict())
    assert torch.equal(target(X), source(X))
    assert not target.model[0].training


def test_an_offloaded_model_is_calibrated_and_one_without_weights_is_refused(tmp_path):
    whole, model = network(), network()
    empty = model[0].to("meta").state_dict()
    with pytest.raises(ValueError, match="Load its weights first"):
        ocdlib.calibrate(model, [(X, Y)])
    model[0].register_forward_pre_hook(
        lambda layer, _: layer.load_state_dict(whole[0].state_dict(), assign=True) and None
    )
    model[0].register_forward_hook(lambda layer, *_: layer.load_state_dict(empty, assign=True) and None)
    calibrated = ocdlib.calibrate(model, [(X, Y)])
    assert torch.equal(calibrated(X), ocdlib.calibrate(whole, [(X, Y)])(X))
    with pytest.raises(ValueError, match="offloaded"):
        ocdlib.save(calibrated, tmp_path / "saved")


@pytest.mark.parametrize(("axis", "flip"), [(2, True), (3, False)])
def test_images_are_mirrored_only_if_that_keeps_their_class(axis, flip, tmp_path):
    """The class is the brighter half: the upper or the lower, or else the left or the right."""
    torch.manual_seed(0)
    images = torch.randn(80, 1, 12, 12) + torch.randn(80, 1, 1, 1) * torch.linspace(-1, 1, 12).view(
        -1, *[1] * (3 - axis)
    )
    halves = nn.AdaptiveAvgPool2d((2, 1) if axis == 2 else (1, 2))
    model = nn.Sequential(nn.Conv2d(1, 1, 1), halves, nn.Flatten())
    labels = model(images).argmax(dim=1)
    labels[::9] = 1 - labels[::9]
    found, told = (
        ocdlib.calibrate(model, [(images, labels)], method="shift_aware", layer="0", **options)
        for options in ({}, {"flip": flip})
    )
    ocdlib.save(found, tmp_path / "saved")
    assert found.flip is ocdlib.load(tmp_path / "saved", model).flip is flip
    assert torch.equal(found(3 * images), told(3 * images))


def test_a_mirror_that_swaps_two_classes_of_many_harms_and_chance_errors_do_not():
    rng, labels = np.random.default_rng(0), np.arange(800) % 40

    def logits(classes):
        return 3.5 * np.eye(40)[classes] + rng.normal(size=(800, 40))

    assert sum(mirroring_harms(logits(labels), logits(labels), labels) for _ in range(100)) <= 5
    assert mirroring_harms(logits(labels), logits(np.where(labels < 2, 1 - labels, labels)), labels)
