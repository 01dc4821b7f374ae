"""A calibrated module finds its model's features, takes `settle` and `learn`, and is served as the model was."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import safetensors.torch
import torch
import transformers
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import ocdlib
from ocdlib.probing.frozen import Call, FrozenModel
from ocdlib.probing.inspection import find_head
from ocdlib.probing.probes import Probe

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
torch.manual_seed(0)
Y = torch.randint(3, (600,))
X = 2 * torch.eye(6)[Y] + torch.randn(600, 6)
NEW = X[300:] + torch.tensor([1.0, -1, 0, 1, 0, 0])
FREE_BATCH = ({0: torch.export.Dim("batch")},)


class Network(nn.Module):
    """Its head is neither declared last nor run last, and reads only two of the three directions that matter."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.head, self.body, self.other = nn.Linear(6, 3, bias=False), nn.Linear(6, 6), nn.Linear(2, 3)
        self.head.weight.data = 3 * torch.eye(3, 6) * torch.tensor([1.0, 1, 0])[:, None]
        self.body.weight.data = torch.eye(6)

    def forward(self, rows):
        return {"logits": self.head(self.body(rows)), "other": self.other(rows[:, :2])}


def after(n_steps, method):
    calibrated = ocdlib.calibrate(Network(), (X[:300], Y[:300]), method=method)
    calibrated = calibrated.settle(NEW) if n_steps > 1 else calibrated
    return calibrated.learn(NEW[:40], Y[300:340]) if n_steps > 2 else calibrated


@pytest.mark.parametrize(("method", "kind"), [("auto", ocdlib.AutoCalibrator), ("pool", ocdlib.PooledCalibrator)])
def test_the_steps_are_the_calibrators_on_the_input_of_the_head(method, kind):
    model = Network().requires_grad_(False)
    validation, new = (ocdlib.Outputs(model(rows)["logits"], features=model.body(rows)) for rows in (X[:300], NEW))
    auto = kind().fit(validation, Y[:300])
    for n_steps, step in enumerate([lambda: auto, lambda: auto.settle(new), lambda: auto.learn(new[:40], Y[300:340])]):
        calibrated, expected = after(n_steps + 1, method), step().predict_proba(new)
        assert calibrated._probe.model.head == ("head" if method == "pool" else None)
        np.testing.assert_allclose(calibrated.predict_proba(NEW), expected, atol=1e-4)
        np.testing.assert_allclose(calibrated(NEW).softmax(dim=1), expected, atol=1e-3)
    assert calibrated.accuracy_.mean == pytest.approx(auto.accuracy_.mean, abs=1e-3)
    np.testing.assert_array_equal(calibrated.predict(NEW), auto.predict(new))


@pytest.mark.parametrize(("n_steps", "method"), [(3, "auto"), (1, "pool"), (2, "pool"), (3, "pool")])
def test_it_is_saved_and_exported_after_each_step(n_steps, method, tmp_path):
    calibrated, rows = after(n_steps, method), NEW[:77]
    ocdlib.save(calibrated, tmp_path / "saved.npz")
    torch.save(calibrated, tmp_path / "pickled.pt")
    from_state = ocdlib.calibrate(Network(), (X, Y), method="none")
    from_state.load_state_dict(safetensors.torch.load(safetensors.torch.save(calibrated.state_dict())))
    torch.onnx.export(calibrated, (X[:4],), tmp_path / "model.onnx", dynamic_shapes=FREE_BATCH, verbose=False)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    restored = [
        ocdlib.load(tmp_path / "saved.npz", Network()),
        torch.load(tmp_path / "pickled.pt", weights_only=False),
        from_state,
    ]
    results = [model(rows) for model in restored]
    results.append(torch.export.export(calibrated, (X[:4],), dynamic_shapes=FREE_BATCH).module()(rows))
    results.append(torch.tensor(session.run(None, {session.get_inputs()[0].name: rows.numpy()})[0]))
    for logits in results:
        torch.testing.assert_close(logits.softmax(dim=1), calibrated(rows).softmax(dim=1), rtol=0, atol=1e-4)
    expected = calibrated.settle(X).learn(X[:30], Y[:30]).predict_proba(rows)
    for model in restored:
        np.testing.assert_allclose(model.settle(X).learn(X[:30], Y[:30]).predict_proba(rows), expected, atol=1e-3)


class TwoInputs(Network):
    def forward(self, rows, shift):
        return super().forward(rows + shift)


@pytest.mark.parametrize(
    ("model", "form"),
    [
        (Network, lambda rows: rows.double().numpy()),
        (Network, lambda rows: pd.DataFrame(rows.numpy())),
        (Network, lambda rows: rows.tolist()),
        (Network, lambda rows: {"rows": rows, "text": ["a"] * len(rows)}),
        (TwoInputs, lambda rows: (rows, 0 * rows)),
    ],
)
def test_rows_in_any_form_give_what_batches_do(model, form):
    sites = torch.arange(300) % 3
    loader = DataLoader(TensorDataset(X[:300], Y[:300], sites), 64)
    expected = ocdlib.calibrate(Network(), loader, method="pool").settle(NEW.split(64)).learn([(NEW[:40], Y[300:340])])
    calibrated = ocdlib.calibrate(model(), (form(X[:300]), Y[:300].tolist()), domains=sites, method="pool")
    calibrated.settle(form(NEW)).learn(form(NEW[:40]), pd.Series(Y[300:340]))
    np.testing.assert_allclose(calibrated.predict_proba(form(NEW)), expected.predict_proba(NEW), atol=1e-6)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ((["a b"] * 600, Y), {}, "not texts.*transformers.pipeline"),
        (({"rows": [[1, 2], [3]]}, [0, 1]), {}, "padding=True"),
        ((X[:0], Y[:0]), {}, "no rows"),
        ([(X, Y)], {"domains": Y}, "goes with a pair"),
        ((X, Y), {"views": False, "method": "cts"}, "views=False is for Auto"),
    ],
)
def test_mistakes_are_explained(data, options, message):
    with pytest.raises(ValueError, match=message):
        ocdlib.calibrate(Network(), data, **options)


def features_of(model, *args, **kwargs):
    frozen, call = FrozenModel(model.eval()), Call(args, kwargs)
    frozen.head = find_head(frozen, call)
    return None if frozen.head is None else Probe(frozen).read(call, ["features"]).features


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_convolutional_head_is_pooled_and_a_script_has_no_features():
    images = torch.randn(5, 3, 4, 4)
    model = nn.Sequential(nn.Conv2d(3, 7, 1), nn.Conv2d(7, 2, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    torch.testing.assert_close(features_of(model, images), model[0](images).mean(dim=(2, 3)))
    scripted = torch.jit.script(Network().head)
    assert features_of(scripted, X) is None
    expected = ocdlib.PooledCalibrator().fit(scripted(X), Y).predict_proba(scripted(X))
    np.testing.assert_allclose(ocdlib.calibrate(scripted, (X, Y), method="pool").predict_proba(X), expected, atol=1e-5)


def test_a_decoders_features_are_those_of_its_last_token_and_multiple_choice_has_none():
    config = transformers.GPT2Config(vocab_size=9, n_embd=8, n_layer=1, n_head=2, pad_token_id=0)
    model, ids = transformers.GPT2ForSequenceClassification(config), torch.tensor([[3, 4, 0, 0], [5, 6, 7, 8]])
    features = features_of(model, input_ids=ids)
    torch.testing.assert_close(features, model.transformer(ids).last_hidden_state[[0, 1], [1, 3]])
    config = transformers.DistilBertConfig(vocab_size=9, dim=8, hidden_dim=8, n_layers=1, n_heads=2)
    assert features_of(transformers.DistilBertForMultipleChoice(config), input_ids=ids.expand(3, 2, 4)) is None


@pytest.mark.parametrize("method", ["auto", "pool"])
def test_without_views_an_image_goes_through_the_model_once(method):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 4, 3), nn.Flatten(), nn.Linear(16, 3))
    images, rows = torch.randn(60, 3, 6, 6), []
    labels = model(images).argmax(dim=1)
    with_views, without = (
        ocdlib.calibrate(model, (images, labels), method=method, views=views) for views in (True, False)
    )
    model[0].register_forward_hook(lambda _, inputs, output: rows.append(len(output)))
    without(images)
    assert (with_views.layer is None, without.layer, rows) == (False, None, [60])


@pytest.mark.parametrize("keep_predictions", [False, True])
def test_the_pool_reads_views_and_features_in_one_exported_pass(keep_predictions):
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 4, 3), nn.Flatten(), nn.Linear(16, 3)
    model, images = nn.Sequential(*layers), 5 * torch.randn(200, 3, 6, 6)
    labels = torch.multinomial(model(images).mul(4).softmax(dim=1), 1)[:, 0]
    pool = ocdlib.PooledCalibrator(keep_predictions=keep_predictions)
    calibrated = ocdlib.calibrate(model, (images, labels), method=pool, unlabelled=images + 1)
    calibrated.learn(images[:30] + 1, labels[:30])
    assert {"features", "moved"} < calibrated.calibrator.needs(fitting=False)
    exported = torch.export.export(calibrated, (images[:4],), dynamic_shapes=FREE_BATCH).module()
    np.testing.assert_allclose(exported(images + 2).softmax(dim=1), calibrated.predict_proba(images + 2), atol=1e-3)


WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefgh"]
TEXTS = [" ".join(np.random.default_rng(n).choice(WORDS[5:], 2 + n % 5)) for n in range(90)]


@pytest.fixture(scope="module")
def classifier():
    """A pipeline of a tiny model, and labels that it mostly gets right."""
    torch.manual_seed(0)
    sizes = {"vocab_size": 13, "dim": 8, "hidden_dim": 8, "n_layers": 1, "n_heads": 2, "initializer_range": 1.0}
    config = transformers.DistilBertConfig(**sizes, id2label={0: "sad", 1: "glad"})
    model = transformers.DistilBertForSequenceClassification(config).eval()
    tokenizer = transformers.DistilBertTokenizer(vocab={word: at for at, word in enumerate(WORDS)})
    logits = model(**tokenizer(TEXTS, padding=True, return_tensors="pt")).logits.detach()
    model.classifier.bias.data -= logits.median(dim=0).values
    labels = torch.multinomial((logits - logits.median(dim=0).values).softmax(dim=1), 1)[:, 0]
    return transformers.pipeline("text-classification", model, tokenizer=tokenizer, device="cpu"), labels.numpy()


def scores(answers):
    return [[{each["label"]: each["score"] for each in answer}[name] for name in ("sad", "glad")] for answer in answers]


@pytest.mark.parametrize(("batch_size", "method"), [(1, "auto"), (8, "pool")])
def test_a_model_of_transformers_keeps_its_logits_and_works_in_a_pipeline(classifier, batch_size, method):
    bare, labels = classifier
    tokens = bare.tokenizer(TEXTS, padding=True)
    calibrated = ocdlib.calibrate(bare.model, (tokens, labels), method=method).settle(tokens).learn(tokens, labels)
    proba, tensors = calibrated.predict_proba(tokens), bare.tokenizer(TEXTS, padding=True, return_tensors="pt")
    output = calibrated(**tensors)
    for found in (output.logits.softmax(dim=1), output["logits"].softmax(dim=1), output.softmax(dim=1)):
        assert type(found) is torch.Tensor
        np.testing.assert_allclose(found, proba, atol=1e-3)
    np.testing.assert_allclose(torch.compile(calibrated, backend="eager")(**tensors).logits, output, atol=1e-4)
    free = {name: {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC} for name in tensors}
    example = dict(bare.tokenizer(TEXTS[:3], padding=True, return_tensors="pt"))
    exported = torch.export.export(calibrated, (), example, dynamic_shapes=free).module()
    np.testing.assert_allclose(exported(**tensors), output, atol=1e-4)
    served = transformers.pipeline("text-classification", calibrated, tokenizer=bare.tokenizer, device="cpu")
    np.testing.assert_allclose(scores(served(TEXTS, top_k=None, batch_size=batch_size)), proba, atol=1e-3)
    assert abs(proba - scores(bare(TEXTS, top_k=None))).max() > 0.01


@pytest.mark.parametrize(("batch_size", "method"), [(None, "pool"), (8, "auto")])
def test_a_pipeline_takes_texts_and_the_names_of_labels(classifier, batch_size, method, tmp_path):
    bare, labels = classifier
    bare = transformers.pipeline(bare.task, bare.model, tokenizer=bare.tokenizer, device="cpu", batch_size=batch_size)
    tokens, names, before = bare.tokenizer(TEXTS, padding=True), np.array(["sad", "glad"])[labels], bare(TEXTS)
    expected = ocdlib.calibrate(bare.model, (tokens, labels), method=method).settle(tokens).learn(tokens, labels)
    calibrated = ocdlib.calibrate(bare, (pd.Series(TEXTS), names), method=method, unlabelled=TEXTS).learn(TEXTS, names)
    proba = calibrated.predict_proba(TEXTS)
    np.testing.assert_allclose(proba, expected.predict_proba(tokens), atol=0.01)
    np.testing.assert_allclose(scores(calibrated(TEXTS, top_k=None)), proba, atol=1e-3)
    assert calibrated.predict(TEXTS[0]).tolist() == [calibrated(TEXTS[0])[0]["label"]]
    assert bare(TEXTS) == before
    ocdlib.save(calibrated, tmp_path / "saved.npz")
    loaded = ocdlib.load(tmp_path / "saved.npz", bare)
    assert (loaded(TEXTS), loaded.accuracy_) == (calibrated(TEXTS), calibrated.accuracy_)


def test_a_pipeline_of_another_task_is_refused(classifier):
    bare, labels = classifier
    other = transformers.pipeline("feature-extraction", bare.model.distilbert, tokenizer=bare.tokenizer, device="cpu")
    with pytest.raises(TypeError, match="its task is 'feature-extraction'"):
        ocdlib.calibrate(other, (TEXTS, labels))
