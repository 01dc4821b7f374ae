"""One registry serves `evaluate`, `calibrate`, `audit` and `save`. What one cannot carry out, it refuses."""

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.isotonic import IsotonicRegression
from sklearn.naive_bayes import GaussianNB

import ocdlib
from ocdlib.calibrators import Calibrator
from ocdlib.calibrators.vector import VectorScaling
from ocdlib.evaluation import predict

RNG = np.random.default_rng(0)
TRUE = 1.5 * RNG.normal(size=(3000, 3))
LABELS = (TRUE + RNG.gumbel(size=TRUE.shape)).argmax(axis=1)
LOGITS = (TRUE * [3, 2, 1] + [2, 0, -1]).astype(np.float32)
INPUTS, MODEL = torch.tensor(LOGITS), torch.nn.Identity()
DATA = [(INPUTS, torch.tensor(LABELS))]


class Smoothed(ocdlib.TemperatureScaling):
    def predict_proba(self, outputs):
        return 0.7 * super().predict_proba(outputs) + 0.1


class Shifted(Calibrator):
    def _fit(self, outputs, labels):
        self.offsets_ = np.log(np.bincount(labels))

    def _logits(self, outputs):
        return outputs.logits + self.offsets_


class Smoothing:
    def predict_proba(self, outputs):
        return 0.7 * super().predict_proba(outputs) + 0.1


class MixedIn(Smoothing, VectorScaling):
    pass


class WronglyExportable(Smoothed):
    is_exportable = True


class Warmer(ocdlib.TemperatureScaling):
    def predict_temperature(self, outputs):
        return 2 * super().predict_temperature(outputs)


class WarmerVector(VectorScaling):
    def _logits(self, outputs):
        return np.array(super()._logits(outputs)) / 2


class Reversed(ocdlib.TemperatureScaling):
    def predict_proba(self, outputs):
        return super().predict_proba(outputs)[:, ::-1]


class ReversedLogits(ocdlib.TemperatureScaling):
    def _logits(self, outputs):
        return super()._logits(outputs)[:, ::-1]


class Squashed(Calibrator):
    is_exportable = True

    def _fit(self, outputs, labels):
        self.scale_ = float(outputs.logits.std())

    def _logits(self, outputs):
        return outputs.xp.tanh(outputs.floats("logits") / self.scale_)


def test_vector_scaling_finds_the_likeliest_scales_and_offsets():
    def loss(values):
        scaled = log_softmax(LOGITS / fitted.source_temperature_, axis=1) * values[:3] + values[3:]
        return -log_softmax(scaled, axis=1)[np.arange(3000), LABELS].mean()

    fitted = VectorScaling(penalty=0).fit(LOGITS, LABELS)
    best = minimize(loss, [1, 1, 1, 0, 0, 0])
    assert ocdlib.metrics.nll(LABELS, fitted.predict_proba(LOGITS)) == pytest.approx(best.fun, abs=1e-6)


def test_vector_scaling_works_in_all_four(tmp_path):
    expected = VectorScaling().fit(LOGITS, LABELS).predict_proba(LOGITS)
    run = ocdlib.Run(validation=LOGITS, validation_labels=LABELS, test=LOGITS, test_labels=LABELS)
    np.testing.assert_allclose(predict(run, "vector"), expected)

    calibrated = ocdlib.calibrate(MODEL, DATA, method="vector")
    ocdlib.save(calibrated, tmp_path / "model.npz")
    exported = torch.export.export(calibrated, (INPUTS,)).module()
    restored = ocdlib.calibrate(MODEL, DATA, method="none")
    restored.load_state_dict(calibrated.state_dict())
    for model in [calibrated, ocdlib.load(tmp_path / "model.npz", MODEL), exported, restored]:
        np.testing.assert_allclose(model(INPUTS).softmax(dim=1), expected, atol=1e-5)

    report = ocdlib.audit.audit(label=LABELS, logits=LOGITS)
    ocdlib.save(report.calibrator, tmp_path / "audit.npz")
    assert "vector scaling" in report.verdict
    np.testing.assert_allclose(ocdlib.load(tmp_path / "audit.npz").predict_proba(LOGITS), expected, atol=1e-5)


def test_evaluate_scores_a_map_as_scikit_learn_fits_it():
    y, z = (LABELS == 0).astype(int), LOGITS[:, 0].astype(float)
    run = ocdlib.Run(validation=z[:2000], validation_labels=y[:2000], test=z[2000:], test_labels=y[2000:])
    p = softmax(np.column_stack([0 * z, z]), axis=1)[:, 1]
    isotonic = IsotonicRegression(out_of_bounds="clip").fit(p[:2000], y[:2000]).predict(p[2000:])
    np.testing.assert_allclose(predict(run, "naive")[:, 1], isotonic, atol=1e-9)
    scores = ocdlib.evaluate(run, ["ts", "platt"]).set_index("method")
    assert scores["nll"]["platt"] < scores["nll"]["ts"]


@pytest.mark.parametrize(
    "calibrator",
    [
        *(kind() for kind in (Smoothed, Shifted, MixedIn, WronglyExportable, Warmer, WarmerVector)),
        Reversed(),
        ReversedLogits(),
        ocdlib.evaluation.METHODS["platt"].calibrator,
    ],
)
def test_calibrate_applies_any_way_to_predict_and_refuses_to_export_numpy(calibrator):
    calibrated = ocdlib.calibrate(MODEL, DATA, method=calibrator)
    expected = ocdlib.evaluation.Method(calibrator).with_parameters().calibrator.fit(LOGITS, LABELS)
    np.testing.assert_allclose(calibrated(INPUTS).softmax(dim=1), expected.predict_proba(LOGITS), atol=1e-5)
    np.testing.assert_array_equal(expected.predict(LOGITS), expected.predict_proba(LOGITS).argmax(axis=1))
    with pytest.raises(RuntimeError, match="cannot be exported"):
        torch.export.export(calibrated, (INPUTS,))


def test_a_class_that_states_it_is_exportable_is_exported_with_its_own_step():
    calibrated = ocdlib.calibrate(MODEL, DATA, method=Squashed())
    exported = torch.export.export(calibrated, (INPUTS,)).module()
    np.testing.assert_allclose(exported(INPUTS), np.tanh(LOGITS / LOGITS.std()), atol=1e-5)
    with pytest.raises(ValueError, match="does not hold the fit"):
        calibrated.load_state_dict(calibrated.state_dict())


def test_a_map_of_one_sigmoid_logit_gives_one():
    z, y = INPUTS[:, 0], torch.tensor(LABELS == 0).long()
    calibrated = ocdlib.calibrate(MODEL, [(z, y)], method="platt")
    np.testing.assert_allclose(calibrated(z).sigmoid(), calibrated.calibrator.predict_proba(z)[:, 1], atol=1e-5)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("oracle", "labels of the target"),
        ("cross_domain", "refits the model"),
        ("own_offsets", "domain of each new input"),
        (GaussianNB(), "subclass of ocdlib.calibrators.Calibrator"),
    ],
)
def test_calibrate_refuses_what_it_cannot_carry_out(method, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ocdlib.calibrate(MODEL, DATA, method=method)
