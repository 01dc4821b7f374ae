"""Any form of batch, input and output is calibrated as its plain logits would be."""

from collections import UserDict, namedtuple

import numpy as np
import pytest
import torch
from sklearn.base import clone
from torch import nn

import ocdlib

torch.manual_seed(0)
X, W = torch.randn(60, 5), 2 * torch.randn(5, 3)
Y = torch.multinomial((X @ W / 3).softmax(dim=1), 1)[:, 0]
T = ocdlib.TemperatureScaling().fit(X @ W, Y).temperature_
SITES = torch.arange(60) % 2


class Returning(nn.Module):
    def __init__(self, wrap=lambda logits: logits):
        super().__init__()
        self.head, self.wrap = nn.Linear(5, 3, bias=False), wrap
        self.head.weight.data = W.T.clone()

    def forward(self, rows):
        return self.wrap(self.head(rows))


class TwoInputs(Returning):
    def forward(self, rows, offset):
        return self.head(rows - offset.view(-1, 1))


class TakesADict(Returning):
    def forward(self, batch):
        return self.head(batch["rows"] - batch["offset"][:, None])


@pytest.mark.parametrize(
    "wrap",
    [
        lambda z: (z, z.repeat(1, 4)),
        lambda z: [z.repeat(1, 4), z],
        lambda z: (z.sum(), z, None),
        lambda z: {"embedding": -z, "logits": z},
        lambda z: {"embedding": z.repeat(1, 4), "out": z},
        lambda z: (z.softmax(dim=1), z),
        lambda z: {"probabilities": z.softmax(dim=1), "scores": z, "loss": z.sum()},
        lambda z: (z.roll(1, 1), z, z / 2),
        lambda z: (nn.functional.normalize(z), z),
        lambda z: namedtuple("Output", ["aux", "logits"])(-z, z),
    ],
)
def test_the_logits_are_found_in_any_output(wrap):
    calibrated = ocdlib.calibrate(Returning(wrap), [(X, Y)])
    assert (calibrated.method, calibrated.layer) == ("auto", None)
    torch.testing.assert_close(calibrated(X), X @ W / T)


def test_a_sigmoid_logit_is_told_from_its_probability_and_logits_from_features_though_a_class_is_missing():
    calibrated = ocdlib.calibrate(Returning(lambda z: (z[:, 0].sigmoid(), z[:, 0])), [(X, Y == 0)], method="none")
    torch.testing.assert_close(calibrated(X), (X @ W)[:, 0])
    model, seen = Returning(lambda z: (z.repeat(1, 4).roll(1, 1), z)), Y < 2
    torch.testing.assert_close(ocdlib.calibrate(model, [(X[seen], Y[seen])], method="none")(X), X @ W)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda z: (z.repeat(1, 2).roll(1, 1), torch.ones(3, 6), torch.tensor(100.0)),
        lambda z: (nn.functional.normalize(z), torch.eye(3), torch.tensor(100.0)),
        lambda z: (nn.functional.normalize(z), torch.tensor(100.0)),
        lambda z: (z.softmax(dim=1), z.repeat(1, 2).roll(1, 1)),
        lambda z: (-z, -2 * z),
    ],
)
def test_outputs_that_hold_no_plain_logits_are_refused_with_their_shapes(wrap):
    with pytest.raises(ValueError, match=r"returned float32 of shape \(60, [36]\).*logits alone"):
        ocdlib.calibrate(Returning(wrap), [(X, Y)])


def questions(widths=(4, 3, 5)):
    """Batches of multiple choice for `nn.Identity`, and all their logits padded by hand."""
    torch.manual_seed(0)
    logits = [3 * torch.randn(80, width) for width in widths]
    labels = [torch.multinomial((each / 2).softmax(dim=1), 1)[:, 0] for each in logits]
    padded = [nn.functional.pad(each, (0, 5 - each.shape[1]), value=-torch.inf) for each in logits]
    return list(zip(logits, labels, strict=True)), torch.cat(padded), torch.cat(labels)


@pytest.mark.parametrize("method", ["ts", "vector"])
def test_the_number_of_options_may_differ_between_batches(method, tmp_path):
    batches, padded, labels = questions()
    expected = clone(ocdlib.evaluation.METHODS[method].calibrator).fit(padded, labels).predict_proba(padded)
    ocdlib.save(ocdlib.calibrate(nn.Identity(), batches, method=method), tmp_path / "saved")
    calibrated = ocdlib.load(tmp_path / "saved", nn.Identity())
    for (logits, _), proba in zip(batches, np.split(expected, 3), strict=True):
        np.testing.assert_allclose(calibrated(logits).softmax(dim=1), proba[:, : logits.shape[1]], atol=1e-5)


def test_a_temperature_serves_more_options_than_it_has_seen_and_an_absent_option_is_no_label():
    (batches, _, _), longer = questions(), torch.randn(2, 7)
    calibrated = ocdlib.calibrate(nn.Identity(), batches, method="ts")
    torch.testing.assert_close(calibrated(longer), longer / calibrated.calibrator.temperature_)
    free = ({0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC},)
    exported = torch.export.export(calibrated, (batches[0][0],), dynamic_shapes=free).module()
    torch.testing.assert_close(exported(longer), calibrated(longer))
    with pytest.raises(ValueError, match="7 columns, but had 5"):
        ocdlib.calibrate(nn.Identity(), batches, method="vector")(longer)
    batches[1][1][0] = 3
    with pytest.raises(ValueError, match="option that its row does not have in row 80"):
        ocdlib.calibrate(nn.Identity(), batches)


def in_every_form(calibrated, example, folder):
    """The calibrated `nn.Identity`, and what comes back from a file, a pickle, a state_dict and an export."""
    ocdlib.save(calibrated, folder / "saved.npz")
    torch.save(calibrated, folder / "pickled.pt")
    from_state = ocdlib.calibrate(nn.Identity(), [(X @ W, Y)], method="none")
    from_state.load_state_dict(calibrated.state_dict())
    return [
        calibrated,
        ocdlib.load(folder / "saved.npz", nn.Identity()),
        torch.load(folder / "pickled.pt", weights_only=False),
        from_state,
        torch.export.export(calibrated, (example,)).module(),
    ]


@pytest.mark.parametrize("settles", [False, True])
@pytest.mark.parametrize("n_columns", [1, 2])
def test_a_network_that_was_trained_with_pos_weight_gets_its_true_risk_in_every_form(n_columns, settles, tmp_path):
    rng = np.random.default_rng(0)
    log_odds = torch.tensor(rng.normal(-3.5, 1.2, (6000, 1)), dtype=torch.float32)
    risk = log_odds[:, 0].sigmoid()
    labels = torch.tensor(rng.random(6000)) < risk
    weighted = log_odds + np.log(19)  # What minimises the loss under pos_weight=19.
    logits = weighted if n_columns == 1 else torch.cat([-weighted / 2, weighted / 2], dim=1)
    calibrated = ocdlib.calibrate(nn.Identity(), [(logits, labels)], unlabelled=[logits] if settles else None)
    for model in in_every_form(calibrated, logits, tmp_path):
        found = model(logits)[:, 0].sigmoid() if n_columns == 1 else model(logits).softmax(dim=1)[:, 1]
        assert (found - risk).abs().mean() < 0.006
        np.testing.assert_allclose(found, calibrated.calibrator.predict_proba(logits)[:, 1], atol=1e-5)


@pytest.mark.parametrize("method", ["auto", "vector", "matrix"])
def test_a_masked_option_that_is_sometimes_true_gets_its_probability_in_torch_too(method, tmp_path):
    (batch,), _, labels = questions(widths=[5])
    logits = batch[0].scatter(1, batch[0].argmin(dim=1, keepdim=True), -torch.inf)
    labels[:2] = logits[:2].argmin(dim=1)
    calibrated = ocdlib.calibrate(nn.Identity(), [(logits, labels)], method=method)
    expected = calibrated.calibrator.predict_proba(logits)
    assert expected.min() > 0
    for model in [calibrated] if method == "matrix" else in_every_form(calibrated, logits, tmp_path):
        np.testing.assert_allclose(model(logits).softmax(dim=1), expected, rtol=1e-4)


OFFSET = torch.arange(60.0)
SHIFTED = X + OFFSET[:, None]


@pytest.mark.parametrize(
    ("model", "batch"),
    [
        (Returning, {"rows": X, "labels": Y, "index": SITES, "text": ["a"] * 60}),
        (Returning, UserDict(features=X, label=Y[:, None].float())),
        (Returning, [X, Y.tolist(), {"path": ["a"] * 60}]),
        (Returning, (X, Y, SITES, ["a"] * 60)),
        (TwoInputs, (SHIFTED, OFFSET, Y)),
        (TwoInputs, ([SHIFTED, OFFSET], Y)),
        (TwoInputs, ({"offset": OFFSET, "rows": SHIFTED}, Y)),
        (TakesADict, {"rows": SHIFTED, "offset": OFFSET, "labels": Y}),
    ],
)
def test_any_form_of_batch_is_read(model, batch):
    assert ocdlib.calibrate(model(), [batch]).calibrator.temperature_ == pytest.approx(T, rel=1e-4)


@pytest.mark.parametrize(
    "batch",
    [
        (X, Y, torch.stack([SITES, Y], dim=1)),
        (X, Y, [SITES, Y]),
        (X, Y, {"domain": SITES}),
        {"rows": X, "labels": Y, "domains": SITES},
    ],
)
def test_the_domain_is_the_first_column_of_the_metadata(batch):
    expected = ocdlib.MultiDomainTemperatureScaling().fit(outputs := ocdlib.Outputs(X @ W, SITES, X), Y)
    proba = ocdlib.calibrate(Returning(), [batch], method="mdts")(X).softmax(dim=1)
    np.testing.assert_allclose(proba, expected.predict_proba(outputs), atol=1e-5)


@pytest.mark.parametrize("shape", [lambda z: z[:, 0], lambda z: z[:, :1], lambda z: z[:, :1].squeeze()])
def test_a_sigmoid_logit_keeps_its_shape(shape):
    model, labels = Returning(shape), (Y == 0).float()
    calibrated = ocdlib.calibrate(model, [(X[:1], labels[:1]), (X[1:], labels[1:])])
    expected = ocdlib.TemperatureScaling().fit(torch.stack([0 * X[:, 0], (X @ W)[:, 0]], dim=1), labels)
    for rows in (X, X[:1]):
        torch.testing.assert_close(calibrated(rows), model(rows).detach() / expected.temperature_)


@pytest.mark.parametrize("last", [nn.Softmax(dim=1), nn.Sigmoid(), lambda z: z[:, 0].sigmoid()])
def test_a_model_that_ends_in_softmax_or_a_sigmoid_is_refused(last):
    with pytest.raises(ValueError, match="look like probabilities"):
        ocdlib.calibrate(Returning(last), [(X, Y == 0)])


def test_unlabelled_rows_choose_auto_unlabelled():
    calibrated = ocdlib.calibrate(Returning(), [(X, Y)], unlabelled=[{"rows": X / 2}])
    expected = ocdlib.AutoCalibrator().fit(X @ W, Y).settle(X @ W / 2).predict_proba(X @ W / 2)
    assert calibrated.method == "auto_unlabelled"
    np.testing.assert_allclose(calibrated(X[:1] / 2).softmax(dim=1), expected[:1], atol=1e-5)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (Returning(), {"method": "shift_aware"}, "given no images.*method='ts'"),
        (Returning(), {"layer": "head"}, "given no images.*Leave layer out"),
        (Returning(lambda z: z.argmax(dim=1)), {}, r"returned int64 of shape \(60,\). Wrap it"),
        (Returning(lambda z: z[:, :, None]), {}, r"returned float32 of shape \(60, 3, 1\)"),
        (TwoInputs(), {}, "Batch 0 has no labels"),
    ],
)
def test_what_cannot_be_handled_names_its_remedy(model, options, message):
    with pytest.raises(ValueError, match=message):
        ocdlib.calibrate(model, [(X, Y)], **options)


class Bytes(nn.Module):
    """Scales its own input if that is bytes, as a deployed model does. ``colours`` is the axis of the colours."""

    def __init__(self, colours=1):
        super().__init__()
        torch.manual_seed(0)
        layers = [nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 4, 3), nn.Flatten(), nn.Linear(64, 3, bias=False)]
        self.layers, self.colours = nn.Sequential(*layers), colours

    def forward(self, images):
        images = images / 255 if images.dtype == torch.uint8 else images
        return 20 * self.layers(8 * images.movedim(self.colours, 1) - 4)


PIXELS = torch.randint(256, (60, 3, 8, 8), dtype=torch.uint8)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("method", ["shift_aware", "perturb_ts"])
@pytest.mark.parametrize("flip", [True, False])
def test_bytes_reach_the_model_as_bytes(method, flip):
    model, seen = Bytes(), set()
    predicted = model(PIXELS).argmax(dim=1)
    model.register_forward_pre_hook(lambda _, inputs: seen.add(inputs[0].dtype))
    calibrated = ocdlib.calibrate(model, [(PIXELS, torch.where(SITES == 0, predicted, Y))], method=method, flip=flip)
    assert torch.equal(calibrated(PIXELS).argmax(dim=1), predicted)
    assert seen == {torch.uint8}


@pytest.mark.parametrize("flip", [True, False])
def test_colours_on_the_last_axis_are_not_flipped_or_shifted(flip):
    first, _ = ocdlib.vision.probe(Bytes(), [(PIXELS, Y)], fields=["moved"], flip=flip)
    last, _ = ocdlib.vision.probe(Bytes(-1), [(PIXELS.movedim(1, -1), Y)], fields=["moved"], flip=flip)
    np.testing.assert_allclose(last.views["moved"], first.views["moved"], atol=1e-4)


def test_a_text_model_takes_batches_of_any_length_and_exports():
    from transformers import BatchEncoding, DistilBertConfig, DistilBertForSequenceClassification

    torch.manual_seed(0)
    config = DistilBertConfig(vocab_size=20, dim=8, hidden_dim=8, n_layers=1, n_heads=2, initializer_range=1.0)
    model = DistilBertForSequenceClassification(config).eval()

    def sentences(n, length):
        mask = (torch.arange(length) < torch.randint(2, length + 1, (n, 1))).long()
        return {"input_ids": torch.randint(1, 20, (n, length)) * mask, "attention_mask": mask}

    batches = [sentences(16, length) for length in (5, 9, 7)]
    logits = torch.cat([model(**batch).logits for batch in batches]).detach()
    labels = torch.multinomial((logits / 2).softmax(dim=1), 1)[:, 0]
    data = [BatchEncoding(batch | {"labels": y}) for batch, y in zip(batches, labels.split(16), strict=True)]
    calibrated, temperature = (
        ocdlib.calibrate(model, data),
        ocdlib.TemperatureScaling().fit(logits, labels).temperature_,
    )
    torch.testing.assert_close(calibrated(**data[0]), logits[:16] / temperature)

    free = {name: {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC} for name in batches[0]}
    exported, new = torch.export.export(calibrated, (), batches[0], dynamic_shapes=free).module(), sentences(3, 11)
    torch.testing.assert_close(exported(**new), model(**new).logits.detach() / temperature)
