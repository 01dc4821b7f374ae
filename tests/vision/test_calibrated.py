import copy
import subprocess
import sys
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
import torchvision
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import ocdlib
from ocdlib.calibrators import CALIBRATORS
from ocdlib.vision import calibrate, probe
from ocdlib.vision.perturbations import draw_partners, noise_views

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


class Net(nn.Module):
    """A user's own network, with batch norm, dropout, an activation used twice and a channel that is constant."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.stem = nn.Sequential(nn.Conv2d(3, 6, 3), nn.BatchNorm2d(6))
        self.relu, self.body = nn.ReLU(inplace=True), nn.Conv2d(6, 8, 3)
        self.head = nn.Sequential(nn.Dropout(), nn.Linear(8, 3))
        self.stem[1].weight.data[0] = 0

    def after_stem(self, z):
        return 30 * self.head(self.relu(self.body(self.relu(z))).mean(dim=(2, 3)))

    def forward(self, images):
        return self.after_stem(self.stem(images))


def dataset(model, n=41, side=8):
    """Images that the model gets mostly right. Of 41, the last batch of 8 has one."""
    generator = torch.Generator().manual_seed(1)
    images = torch.randn(n, 3, side, side, generator=generator) + 2 * torch.randn(n, 3, 1, 1, generator=generator)
    labels = copy.deepcopy(model).eval()(images).argmax(dim=1)
    labels[::7] = (labels[::7] + 1) % 3
    return images, labels, torch.arange(n) % 5


def loader(*tensors, **options):
    return DataLoader(TensorDataset(*tensors), batch_size=8, **options)


def snapshot(model):
    layers = [(each.training, len(each._forward_hooks), len(each._forward_pre_hooks)) for each in model.modules()]
    return layers, {name: tensor.tolist() for name, tensor in model.state_dict().items()}


@pytest.mark.parametrize(
    ("build", "layer"),
    [
        (lambda: torchvision.models.resnet18(num_classes=3), "layer1"),
        (lambda: timm.create_model("test_efficientnet", num_classes=3), "blocks.0"),
        (Net, "stem"),
    ],
)
def test_any_model_from_a_validation_loader_alone(build, layer):
    torch.manual_seed(0)
    model = build()
    images, labels, _ = dataset(model, n=17, side=32)
    calibrated = calibrate(model, loader(images, labels), layer=layer)
    assert isinstance(calibrated, nn.Module)
    logits = calibrated(images + 1)
    assert torch.equal(logits.argmax(dim=1), model.eval()(images + 1).argmax(dim=1))
    torch.testing.assert_close(calibrated(images[3:4] + 1), logits[3:4], rtol=2e-2, atol=1e-6)


@pytest.mark.parametrize("method", CALIBRATORS)
def test_every_method_saves_and_leaves_the_model_as_it_was(method, tmp_path):
    model = Net().train()
    model.body.eval()
    (images, labels, domains), before = dataset(model), snapshot(model)
    extra = {"unlabelled": [images]} if method == "atc" else {"train_data": loader(images - 1)}
    calibrated = calibrate(model, loader(images, labels, domains, shuffle=True), layer="stem", method=method, **extra)
    logits = calibrated(images)
    assert snapshot(model) == before
    assert logits.isfinite().all()
    assert torch.equal(logits, calibrated(images))
    torch.testing.assert_close(calibrated(images[:1]), logits[:1], rtol=1e-3, atol=1e-6)
    ocdlib.save(calibrated, tmp_path / "saved")
    assert torch.equal(ocdlib.load(tmp_path / "saved", Net())(images), logits)


def test_the_default_uses_what_it_is_given_in_five_passes():
    model, passes = Net(), []
    images, labels, domains = dataset(model)
    alone = calibrate(model, loader(images, labels), layer="stem")
    full = calibrate(model, loader(images, labels, domains), layer="stem", train_data=[images + 1])
    assert alone.calibrator.get_params() == {"styles": "clusters", "reference": "validation"}
    assert full.calibrator.get_params() == {"styles": "domains", "reference": "train"}
    model.register_forward_hook(lambda _, inputs, output: passes.append(len(output)))
    full(images[:2])
    assert passes == [2] * 5


def test_a_calibration_loads_in_a_new_process_and_only_onto_its_model(tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 3, 6), nn.Flatten())
    images, labels, _ = dataset(model)
    calibrated = calibrate(model, loader(images, labels), layer="1")
    ocdlib.save(calibrated, tmp_path / "saved.npz")
    torch.save((model, images, calibrated(images)), tmp_path / "model.pt")
    code = (
        "import ocdlib, torch; model, images, logits = torch.load('model.pt', weights_only=False);"
        "torch.testing.assert_close(ocdlib.load('saved.npz', model)(images), logits)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    with pytest.raises(ValueError, match="other weights"):
        ocdlib.load(tmp_path / "saved.npz", Net())
    with pytest.raises(ValueError, match="model=model"):
        ocdlib.load(tmp_path / "saved.npz")


def test_probes_equal_the_swaps_written_out():
    model = Net().eval()
    images, labels, domains = dataset(model)
    labels[labels == 2], labels[0] = 1, 2  # A class with one image.
    fields = ["style", "content", "partner", "domain_styles", "moved", "features", "validation"]
    once = iter(loader(images, labels, domains % 2))
    outputs, returned = probe(model, once, layer="stem", fields=fields)
    np.testing.assert_array_equal(returned, labels)
    with torch.no_grad():
        z = model.stem(images)
        mean, deviation = z.mean((2, 3), True), (z.var((2, 3), False, True) + 1e-6).sqrt()
        content = (z - mean) / deviation
        j = torch.cdist(torch.tensor(outputs.views["partner"][1]), model(images)).argmin(dim=1)
        odd = domains % 2 == 1
        expected = {
            "style": model.after_stem(deviation[j] * content + mean[j]),
            "content": model.after_stem(deviation * content[j] + mean),
            "domain_styles": model.after_stem(deviation[odd].mean(0) * content + mean[odd].mean(0)),
            "moved": model(images.flip(3)),
        }
    assert torch.equal(labels[j], labels)
    for name, logits in expected.items():
        np.testing.assert_allclose(outputs.views[name][-1], logits, atol=1e-3)
    distances, _ = NearestNeighbors(n_neighbors=10).fit(normalize(outputs.logits.astype(float))).kneighbors()
    np.testing.assert_allclose(outputs.distances["validation"][:, -1], distances[:, -1] ** 2, atol=1e-5)


def test_partners_are_other_images_of_the_class():
    labels = np.array([0, 1, 0, 1, 1, 2, 0])
    partners = draw_partners(labels, np.random.default_rng(0))
    assert (labels[partners] == labels).all()
    assert np.flatnonzero(partners == np.arange(7)).tolist() == [5]


def test_noise_lowers_accuracy_in_even_steps():
    model = nn.Flatten()
    labels = np.arange(2000) % 4
    images = 0.1 * torch.eye(4)[labels].view(-1, 1, 2, 2)
    images[0], images[1] = -0.5, 0.5  # These set the range that the noise is clipped to.
    views = noise_views(model, images.split(500), model(images).numpy(), labels, np.random.default_rng(0))
    np.testing.assert_allclose((views.argmax(axis=2) == labels).mean(axis=1), [0.85, 0.7, 0.55, 0.4, 0.25], atol=0.07)


def test_memory_does_not_grow_with_the_images():
    def batches():
        for _ in range(40):  # 120 MB in all. NumPy's arrays are traced, so a batch that is kept would show.
            yield torch.from_numpy(np.ones((4, 3, 250, 250), np.float32)), torch.arange(4) % 3

    model = nn.Sequential(nn.MaxPool2d(1, 25), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    tracemalloc.start()
    calibrate(model, batches(), layer="0")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 25e6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layer": "stme"}, "no layer 'stme'. Did you mean 'stem'.*work are: stem.0, stem.1, stem, body"),
        ({"layer": "head"}, r"'head' gives a tensor of shape \(1, 3\), which is not a feature map"),
        ({"layer": "relu"}, "'relu' runs 2 times"),
        ({}, "needs layer=.*work are"),
        ({"method": "best"}, "must be one of 'shift_aware'"),
        ({"method": "mdts"}, "needs domains"),
        ({"method": "dac"}, "pass train_data"),
        ({"method": "atc"}, "unlabelled="),
    ],
)
def test_mistakes_are_explained(options, message):
    model = Net()
    before = snapshot(model)
    with pytest.raises(ValueError, match=message):
        calibrate(model, loader(*dataset(model)[:2]), **options)
    assert snapshot(model) == before


def test_bad_data_is_explained_and_an_error_in_the_model_leaves_it_as_it_was():
    model = Net()
    (images, labels, _), before = dataset(model), snapshot(model)
    for data, message in [
        ([], "no batches"),
        ([images], r"must be \(images, labels\)"),
        (TensorDataset(images, labels), "Wrap a Dataset in a DataLoader"),
        ([(images, labels[:3])], "a label for each image"),
        ([(images, labels + 1)], "not a class from 0 to 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            calibrate(model, data, layer="stem")
    with pytest.raises(RuntimeError):
        calibrate(model, [(images, labels), (images[:, :2], labels)], layer="stem")
    assert snapshot(model) == before


class Squeezing(Net):
    def forward(self, images):
        return SimpleNamespace(logits=super().forward(images).squeeze())


@pytest.mark.parametrize("build", [Squeezing, lambda: torch.compile(Net())])
def test_squeezed_wrapped_and_compiled_models_give_the_plain_ones_result(build):
    images, labels, _ = dataset(Net())
    plain, other = (calibrate(model, loader(images, labels), layer="stem") for model in (Net(), build()))
    assert torch.equal(other(images[:1]), plain(images[:1]))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_scripted_model_works_with_methods_that_do_not_look_inside():
    images, labels, _ = dataset(Net())
    scripted = torch.jit.trace(Net().eval(), images)
    assert calibrate(scripted, loader(images, labels), method="ts")(images).shape == (41, 3)
    with pytest.raises(ValueError, match="TorchScript"):
        calibrate(scripted, loader(images, labels), layer="stem")


def test_a_transformers_features_are_its_heads_input_and_channels_last_is_refused():
    model = torchvision.models.SwinTransformer([2, 2], 12, [2], [1], [2, 2], num_classes=3).eval()
    images, labels, _ = dataset(model, n=8)
    outputs, _ = probe(model, [(images, labels)], fields=["features"])
    np.testing.assert_allclose(model.head(torch.tensor(outputs.features)).detach(), outputs.logits, atol=1e-6)
    with pytest.raises(ValueError, match=r"\(1, 4, 4, 12\), which is not a feature map"):
        calibrate(model, [(images, labels)], layer="features.1")
