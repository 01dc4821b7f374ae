import copy
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import torch
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import ocdlib
from ocdlib import calibrate
from ocdlib.calibrators import Calibrator
from ocdlib.evaluation import METHODS
from ocdlib.probing import fitting
from ocdlib.probing.frozen import FrozenModel
from ocdlib.probing.perturbations import draw_partners, noise_views
from ocdlib.probing.probes import reservoir_sample
from ocdlib.vision import probe

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
TEMPERATURES = [name for name, method in METHODS.items() if getattr(method.calibrator, "is_temperature", False)]
TEMPERATURES = [
    name for name in TEMPERATURES if METHODS[name].track in ("nothing", "unlabelled") and name != "ts_unrelated"
]
SETTLING = [name for name, method in METHODS.items() if method.track == "unlabelled" and not method.refits]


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


def fitted(method=None, model=None, n=41):
    """A calibrated `Net`, which was given all that any method may ask for."""
    images, labels, domains = dataset(Net(), n)
    extra = {"unlabelled": [images]} if method in SETTLING else {"train_data": loader(images - 1)}
    return calibrate(Net() if model is None else model, loader(images, labels, domains), method=method, **extra)


def unseen(n, side=8):
    """Images far from those of `dataset`, so that their temperatures differ."""
    generator = torch.Generator().manual_seed(n)
    return 3 * torch.randn(n, 3, side, side, generator=generator) + 3 * torch.randn(n, 3, 1, 1, generator=generator)


@pytest.mark.parametrize("method", TEMPERATURES)
def test_every_method_saves_and_leaves_the_model_as_it_was(method, tmp_path):
    model = Net().train()
    model.body.eval()
    before, images = snapshot(model), unseen(20)
    calibrated = fitted(method, model)
    logits = calibrated(images)
    assert snapshot(model) == before
    assert calibrated.method == method
    assert torch.equal(logits.argmax(dim=1), Net().eval()(images).argmax(dim=1))
    assert torch.equal(logits, calibrated(images))
    torch.testing.assert_close(calibrated(images[:1]), logits[:1], rtol=1e-3, atol=1e-6)
    ocdlib.save(calibrated, tmp_path / "saved")
    assert torch.equal(ocdlib.load(tmp_path / "saved", Net())(images), logits)


@pytest.mark.parametrize("method", ["shift_aware", "dac", "mdts", "ccdg_nn", "ccdg_reg", "ccdg_ens"])
def test_the_temperatures_in_torch_are_those_in_numpy(method):
    calibrated, images = fitted(method), unseen(30)
    outputs = calibrated._live_probe().measure([images], calibrated.calibrator.needs(fitting=False))
    temperatures = calibrated.calibrator.predict_temperature(outputs)
    assert np.ptp(temperatures) > 0.01 * temperatures.min()
    np.testing.assert_allclose(calibrated(images), outputs.logits / temperatures[:, None], rtol=1e-3)


def test_an_image_model_with_a_wrong_class_prior_gets_its_offsets_and_its_views_in_torch():
    model = Net().eval()
    images, _, _ = dataset(model, n=600)
    model.head[1].bias.data -= model(images).mean(dim=0).detach() / 30
    labels = torch.multinomial(model(images).softmax(dim=1), 1)[:, 0]
    model.head[1].bias.data[0] += 3 / 30
    calibrated = calibrate(model, [(images, labels)])
    auto = calibrated.calibrator
    assert (auto.reads_views_, auto.is_temperature) == (True, False)
    np.testing.assert_allclose(calibrated(images).softmax(dim=1).mean(dim=0), labels.bincount() / 600, atol=0.03)
    outputs = calibrated._live_probe().measure([unseen(30)], auto.needs(fitting=False))
    np.testing.assert_allclose(calibrated(unseen(30)).softmax(dim=1), auto.predict_proba(outputs), atol=1e-3)


@pytest.mark.parametrize("method", ["auto_unlabelled", "atc"])
@pytest.mark.parametrize("use", ["call", "state_dict", "export", "compile"])
def test_a_calibrator_that_is_settled_again_by_hand_takes_the_module_with_it(method, use):
    rng = np.random.default_rng(0)
    logits = torch.tensor(rng.normal(0, 3, (1000, 3)), dtype=torch.float32)
    labels, new = torch.tensor((logits.numpy() + rng.gumbel(size=(1000, 3))).argmax(axis=1)), logits / 3
    calibrated = calibrate(nn.Identity(), [(logits, labels)], method=method, unlabelled=[logits])
    before = calibrated(new).softmax(dim=1)
    expected = calibrated.calibrator.settle(new).predict_proba(new)
    assert abs(before.numpy() - expected).max() > 0.02
    module = calibrated
    if use == "state_dict":
        module = calibrate(nn.Identity(), [(logits, labels)])
        module.load_state_dict(calibrated.state_dict())
    elif use == "export":
        module = torch.export.export(calibrated, (new,)).module()
    elif use == "compile":
        module = torch.compile(calibrated, backend="eager")
    np.testing.assert_allclose(module(new).softmax(dim=1), expected, atol=1e-5)


def test_the_default_uses_what_it_is_given_and_runs_the_stem_twice():
    model, rows = Net(), []
    alone, full = calibrate(model, loader(*dataset(model)[:2])), fitted(model=model)
    assert (alone.calibrator.styles, alone.calibrator.reference) == ("clusters", "validation")
    assert (full.calibrator.styles, full.calibrator.reference) == ("domains", "train")
    assert full.calibrator.checked_
    assert "method='auto', layer='stem'" in repr(full)
    for layer in (model.stem[0], model.body):
        layer.register_forward_hook(lambda _, inputs, output: rows.append(len(output)))
    full(unseen(3))
    assert rows == [2 * 3, 5 * 3]


@pytest.mark.parametrize("name", ["auto", "auto_unlabelled", "shift_aware", "atc", "cts"])
def test_an_id_and_its_object_give_the_same_model(name):
    data = loader(*dataset(Net())[:2])
    options = {"unlabelled": [unseen(20)]} if name in SETTLING else {}
    by_id, by_object = (calibrate(Net(), data, method=each, **options) for each in (name, METHODS[name].calibrator))
    assert torch.equal(by_id(unseen(9)), by_object(unseen(9)))


def test_an_object_keeps_the_parameters_that_an_id_leaves_to_the_data():
    kept = fitted(ocdlib.AutoCalibrator()).calibrator
    assert (kept.styles, kept.reference) == ("clusters", "validation")
    assert torch.equal(
        fitted(ocdlib.AutoCalibrator(styles="domains", reference="train"))(unseen(9)), fitted()(unseen(9))
    )


class KeepsItsBatchSize(Net):
    def forward(self, images):
        return self.after_stem(self.stem(images).view(len(images), 6, 6, 6))


def test_a_model_whose_batch_cannot_grow_gets_the_same_result_in_five_passes():
    separate, joint = fitted(model=KeepsItsBatchSize()), fitted()
    assert (separate._probe.forks, joint._probe.forks) == (False, True)
    torch.testing.assert_close(separate(unseen(9)), joint(unseen(9)), rtol=1e-3, atol=1e-5)


def test_references_are_capped_and_an_image_is_not_its_own_neighbour(monkeypatch):
    monkeypatch.setattr(fitting, "MAX_REFERENCES", 25)
    model = Net().eval()
    images, labels, _ = dataset(model)
    seen = {}

    class Spy(ocdlib.ShiftAwareTemperatureScaling):
        def _fit(self, outputs, labels, weights=None):
            seen["distances"] = outputs.distances["validation"][:, -1]
            super()._fit(outputs, labels)

    first, again, other = (calibrate(model, loader(images, labels), random_state=seed) for seed in (0, 0, 1))
    bank = first.calibration.banks()["validation"][-1]
    assert len(bank) == 25
    assert torch.equal(bank, again.calibration.banks()["validation"][-1])
    assert not torch.equal(bank, other.calibration.banks()["validation"][-1])
    calibrate(model, loader(images, labels), method=Spy())
    squared = torch.cdist(nn.functional.normalize(model(images).detach()).double(), bank.double()) ** 2
    expected = [row[row > 1e-12].sort().values[9] for row in squared]
    np.testing.assert_allclose(seen["distances"], expected, rtol=1e-3)


def test_every_row_of_a_stream_is_as_likely_to_be_a_reference():
    rng, counts = np.random.default_rng(0), np.zeros(40)
    for _ in range(200):
        (kept,), rows = reservoir_sample(([part] for part in torch.arange(40).split(7)), 10, rng)
        assert kept.tolist() == rows.tolist()
        counts[rows] += 1
    assert abs(counts / 200 - 0.25).max() < 0.1


@pytest.mark.parametrize(("method", "other"), [("ts", "none"), ("shift_aware", "shift_aware"), ("ccdg_ens", "ts")])
def test_the_calibration_travels_in_the_state_dict(method, other, tmp_path):
    source, target, images = fitted(method), fitted(other, n=24), unseen(9)
    assert not torch.allclose(target(images), source(images))
    target.load_state_dict(safetensors.torch.load(safetensors.torch.save(source.state_dict())))
    assert target.method == method
    assert torch.equal(target(images), source(images))
    ocdlib.save(target, tmp_path / "saved")
    assert torch.equal(ocdlib.load(tmp_path / "saved", Net())(images), source(images))
    assert torch.equal(copy.deepcopy(source)(images), source(images))


def test_the_calibration_follows_the_model_but_keeps_32_bits():
    calibrated, images = fitted(), unseen(9)
    logits = calibrated(images)
    torch.testing.assert_close(calibrated.double()(images.double()), logits.double(), rtol=1e-3, atol=1e-5)
    halved = calibrated.float().bfloat16()(images.bfloat16())
    assert halved.dtype == calibrated.calibration.source_temperature_.dtype == torch.float32
    assert (halved.softmax(dim=1) - logits.softmax(dim=1)).abs().max() < 0.05
    assert calibrated.to("meta")(images.bfloat16().to("meta")).is_meta
    assert all(buffer.is_meta for buffer in calibrated.buffers())


def test_threads_may_share_a_calibrated_model_and_its_model():
    calibrated, images = fitted(model=Net().eval()), unseen(9)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda model: model(images), [calibrated, calibrated.model] * 40))
    assert all(torch.equal(result, results[at % 2]) for at, result in enumerate(results))


FREE_BATCH = ({0: torch.export.Dim("batch")},)


@pytest.mark.parametrize("method", ["cts", "dac", "ccdg_ens"])
def test_an_exported_file_gives_the_same_on_batches_that_it_never_saw(method, tmp_path):
    calibrated = fitted(method)
    torch.export.save(torch.export.export(calibrated, (unseen(4),), dynamic_shapes=FREE_BATCH), tmp_path / "model.pt2")
    loaded = torch.export.load(tmp_path / "model.pt2").module()
    for images in (unseen(1), unseen(13)):
        torch.testing.assert_close(loaded(images), calibrated(images))


@pytest.mark.parametrize("method", ["auto_unlabelled", "ts", "shift_aware"])
def test_onnxruntime_gives_the_same_on_batches_that_it_never_saw(method, tmp_path):
    calibrated, path = fitted(method), tmp_path / "model.onnx"
    torch.onnx.export(calibrated, (unseen(4),), path, dynamic_shapes=FREE_BATCH, verbose=False)
    session = onnxruntime.InferenceSession(path)
    for images in (unseen(1), unseen(13)):
        (logits,) = session.run(None, {session.get_inputs()[0].name: images.numpy()})
        np.testing.assert_allclose(logits, calibrated(images), rtol=1e-3, atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("method", ["auto_unlabelled", "ts", "shift_aware"])
def test_a_trace_is_no_constant(method):
    calibrated = fitted(method)
    traced = torch.jit.trace(calibrated, unseen(4))
    torch.testing.assert_close(traced(unseen(13)), calibrated(unseen(13)))


@pytest.mark.parametrize("method", ["auto_unlabelled", "ts", "shift_aware"])
def test_it_compiles_to_one_graph(method):
    calibrated, graphs = fitted(method), []
    compiled = torch.compile(calibrated, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)
    for images in (unseen(9), unseen(9) + 1):
        torch.testing.assert_close(compiled(images), calibrated(images))
    assert len(graphs) == 1


class BreaksTheGraph(Net):
    def after_stem(self, z):
        torch._dynamo.graph_break()
        return super().after_stem(z)


def test_it_compiles_when_its_model_breaks_the_graph_and_was_compiled_before():
    model = BreaksTheGraph().eval()
    with torch.no_grad():
        torch.compile(model, backend="eager")(unseen(6))
    compiled = torch.compile(fitted(model=model), backend="eager")
    for images in (unseen(3), unseen(3) + 1):
        torch.testing.assert_close(compiled(images), fitted()(images))


class ByMargin(Calibrator):
    """A user's own calibrator, with a temperature for each row."""

    def _fit(self, outputs, labels):
        self.scale_ = float(outputs.logits.std())

    def _temperature(self, outputs):
        return 1 + np.ptp(outputs.logits, axis=1) / self.scale_


class Doubled(Calibrator):
    def _fit(self, outputs, labels):
        self.temperature_ = 2


@pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore::torch.jit.TracerWarning")
def test_a_calibrator_that_runs_in_numpy_works_but_refuses_to_be_exported():
    calibrated, images = fitted(ByMargin()), unseen(5)
    expected = calibrated.calibrator.predict_proba(Net().eval()(images))
    np.testing.assert_allclose(calibrated(images).softmax(dim=1), expected, atol=1e-6)
    for export in (torch.export.export, torch.jit.trace):
        with pytest.raises(RuntimeError, match="ByMargin predicts in NumPy"):
            export(calibrated, (images,))
    with pytest.raises(ValueError, match="does not hold the fit"):
        calibrated.load_state_dict(calibrated.state_dict())
    calibrated.load_state_dict(fitted(Doubled()).state_dict())
    assert torch.equal(calibrated(images), Net().eval()(images) / 2)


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
    views = noise_views(FrozenModel(model), images.split(500), model(images).numpy(), labels, np.random.default_rng(0))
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
        ({"layer": "stme"}, "no layer 'stme'. Did you mean 'stem'.*Leave layer out.*stages are: stem, body"),
        ({"layer": "head"}, r"'head' gives float32 of shape \(1, 3\), which is not a feature map"),
        ({"layer": "relu"}, "'relu' runs 2 times"),
        ({"method": "best"}, "The ids are: .*shift_aware"),
        ({"method": "mdts"}, "needs domains"),
        ({"method": "dac"}, "pass train_data"),
        ({"method": "atc"}, "unlabelled="),
        ({"method": ocdlib.ATCTemperatureScaling()}, "unlabelled="),
        ({"method": "auto_unlabelled"}, "unlabelled="),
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
        ([images], r"must be \(inputs, labels\)"),
        (TensorDataset(images, labels), "Wrap a Dataset in a DataLoader"),
        ([(images, labels[:3])], "a label for each image"),
        ((images, labels[:3]), "y has 3 rows where 41 are expected"),
        ([(images, torch.eye(3)[labels])], "argmax"),
        ([(images, ["cat"] * 41)], "not values such as 'cat'"),
        ([(images, labels, labels), (images, labels)], "Batch 1 needs a domain"),
        ([(images.double(), labels)], r"model\(float64 of shape \(41, 3, 8, 8\)\).*\n.*right type"),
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


def compiled_in_place(model):
    model.compile(backend="eager")
    model.eval()(unseen(3))
    return model


@pytest.mark.parametrize(
    "build",
    [Squeezing, lambda: torch.compile(Net()), lambda: nn.DataParallel(Net()), lambda: compiled_in_place(Net())],
)
def test_squeezed_wrapped_and_compiled_models_give_the_plain_ones_result(build):
    assert torch.equal(fitted(model=build())(unseen(1)), fitted()(unseen(1)))


def test_the_model_may_be_compiled_after_it_was_calibrated():
    calibrated = fitted()
    compiled_in_place(calibrated.model)
    assert torch.equal(calibrated(unseen(3)), fitted()(unseen(3)))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_scripted_model_works_with_methods_that_do_not_look_inside():
    images, labels, _ = dataset(Net())
    scripted = torch.jit.trace(Net().eval(), images)
    assert calibrate(scripted, loader(images, labels)).layer is None
    with pytest.raises(ValueError, match="TorchScript"):
        calibrate(scripted, loader(images, labels), layer="stem")
