"""What every calibrator in the registry promises, if it is fitted on validation outputs."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss

import ocdlib
from ocdlib import ConsistencyTemperatureScaling as CTS
from ocdlib import Outputs
from ocdlib.evaluation import METHODS

ALL = {
    name: method.calibrator
    for name, method in METHODS.items()
    if method.track in ("nothing", "unlabelled") and not method.refits
} | {
    "few_labels": ocdlib.FewLabelCalibrator(),
    "pool, keeping": ocdlib.PooledCalibrator(keep_predictions=True),
    "cts style only": CTS(content_weight=0),
    "cts content only": CTS(style_weight=0),
    "cts class-wise": CTS(0, 0, partner_weight=0.6),
}

# These are kept as their authors gave them, or as plain as can be, and so have no guards.
PUBLISHED = {"ts_published", "naive", "robust", "bbq", "platt", "propagation", "second_model"}
# These soften on purpose, to prepare for a shift.
SOFTENING = {name for name in ALL if name.startswith(("cts", "ts_softened", "ts_unrelated", "perturb", "shift_aware"))}
PER_DOMAIN = {name for name, each in ALL.items() if "domains" in each.needs(fitting=False)}


def fitted(calibrator, outputs, labels, target, **options):
    """A clone, ready to predict in the domain of ``target``."""
    twin = clone(calibrator).fit(outputs, labels, **options)
    return twin.settle(target) if hasattr(twin, "settle") else twin


def proba(calibrator, outputs, labels, target, **options):
    return fitted(calibrator, outputs, labels, target, **options).predict_proba(target)


@pytest.fixture(params=ALL)
def calibrator(request):
    return clone(ALL[request.param])


@pytest.fixture
def make_outputs(make_outputs):
    """With the views that only the leaderboard adds."""

    def make(*arguments, **options):
        outputs, labels = make_outputs(*arguments, **options)
        outputs.views |= {"unrelated": outputs.views["noise"][:, ::-1], "seeds": outputs.views["moved"] / 0.6}
        return outputs, labels

    return make


@pytest.fixture
def validation(make_outputs):
    return make_outputs(0)


@pytest.fixture
def target(make_outputs):
    return make_outputs(1, n=60)[0]


def rebuilt(outputs, change=lambda logits: logits, keep=lambda name: True):
    """``outputs`` with ``change`` applied to all of its logits, and only some of its fields."""
    return Outputs(
        change(outputs.logits),
        outputs.domains if keep("domains") else None,
        outputs.features if keep("features") else None,
        {name: change(view) for name, view in outputs.views.items() if keep(name)},
        {name: rows for name, rows in outputs.distances.items() if keep(name)},
    )


def test_rows_sum_to_one_and_a_temperature_keeps_the_predictions(calibrator, validation, target):
    assert calibrator.fit(*validation) is calibrator
    ready = fitted(calibrator, *validation, target)
    found = ready.predict_proba(target)
    np.testing.assert_allclose(found.sum(axis=1), 1)
    np.testing.assert_array_equal(ready.predict(target), found.argmax(axis=1))
    if ready.is_temperature:
        np.testing.assert_allclose(found, softmax(target.logits / ready.predict_temperature(target)[:, None], axis=1))
        np.testing.assert_array_equal(ready.predict(target), target.logits.argmax(axis=1))


def test_a_clone_is_unfitted(calibrator, validation, target):
    with pytest.raises(NotFittedError):
        clone(calibrator.fit(*validation)).predict_proba(target)


def test_save_and_load(calibrator, validation, target, tmp_path):
    (outputs, labels), classes = validation, np.array(["d", "c", "b", "a"], dtype=object)
    ready = fitted(calibrator, outputs, classes[labels], target, classes=classes)
    ocdlib.save(ready, tmp_path / "saved")
    loaded = ocdlib.load(tmp_path / "saved")
    assert loaded.get_params() == calibrator.get_params()
    np.testing.assert_array_equal(loaded.predict_proba(target), proba(calibrator, outputs, labels, target))
    np.testing.assert_array_equal(loaded.predict(target), ready.predict(target))


@pytest.mark.parametrize("name", [name for name, each in ALL.items() if "random_state" not in each.get_params()])
def test_row_order_does_not_matter(name, validation, target):
    (outputs, labels), order = validation, np.random.default_rng(0).permutation(240)
    expected = proba(ALL[name], outputs, labels, target)
    np.testing.assert_allclose(proba(ALL[name], outputs[order], labels[order], target), expected, atol=1e-4)


@pytest.mark.parametrize("name", sorted(ALL.keys() - PER_DOMAIN))
def test_whole_weights_equal_repeated_rows(name, validation, target):
    (outputs, labels), weights = validation, np.random.default_rng(0).integers(4, size=240)
    calibrator = clone(ALL[name])
    if "n_clusters" in calibrator.get_params():  # Clusters so clear that k-means finds them from any start.
        outputs = Outputs(outputs.logits, features=outputs.features + 100 * np.eye(5)[np.arange(240) % 3])
        calibrator.set_params(n_clusters=3)
    rows = np.repeat(np.arange(240), weights)
    expected = proba(calibrator, outputs[rows], labels[rows], target)
    np.testing.assert_allclose(proba(calibrator, outputs, labels, target, sample_weight=weights), expected, atol=1e-5)


def test_reordering_classes_does_not_matter(calibrator, validation, target):
    (outputs, labels), order = validation, np.array([2, 0, 3, 1])
    expected = proba(calibrator, outputs, labels, target)[:, order]
    outputs, target = (rebuilt(each, lambda logits: logits[..., order]) for each in (outputs, target))
    np.testing.assert_allclose(proba(calibrator, outputs, order.argsort()[labels], target), expected, atol=1e-4)


@pytest.mark.parametrize("name", sorted(ALL.keys() - {"ts_unrelated"}))
def test_a_masked_class_changes_nothing_and_gets_zero(name, validation, target):
    def masked(logits):
        return np.concatenate([logits, np.full_like(logits[..., :1], -np.inf)], axis=-1)

    outputs, labels = validation
    found = proba(ALL[name], rebuilt(outputs, masked), labels, rebuilt(target, masked))
    assert (found[:, -1] == 0).all()
    np.testing.assert_allclose(found[:, :-1], proba(ALL[name], outputs, labels, target), atol=1e-4)


def test_an_option_with_probability_0_keeps_it(calibrator, validation, target):
    def padded(outputs, labels):
        given = softmax(outputs.logits, axis=1)
        given[::2, -1] *= labels[::2] == 3
        fields = {name: getattr(outputs, name) for name in ["domains", "features", "views", "distances"]}
        return Outputs.from_probabilities(given / given.sum(axis=1, keepdims=True), **fields)

    outputs, labels = validation
    if isinstance(calibrator, CTS):  # Its views must lack the same options.
        calibrator.set_params(divergence="reversed", style_weight=0, content_weight=0, partner_weight=0)
    assert (proba(calibrator, padded(outputs, labels), labels, padded(target, np.zeros(60)))[::2, -1] == 0).all()


def test_a_row_does_not_depend_on_its_batch(calibrator, validation, target):
    ready = fitted(calibrator, *validation, target)
    np.testing.assert_allclose(ready.predict_proba(target[5:6]), ready.predict_proba(target)[5:6])


def test_it_needs_just_what_it_says_and_names_what_is_missing(calibrator, validation, target):
    outputs, labels = validation
    for missing in calibrator.needs(fitting=True):
        with pytest.raises(ValueError, match=f"needs '{missing}'.*ocdlib.Outputs"):
            calibrator.fit(rebuilt(outputs, keep=lambda name, missing=missing: name != missing), labels)
    outputs = rebuilt(outputs, keep=calibrator.needs(fitting=True).__contains__)
    target = rebuilt(target, keep=calibrator.needs(fitting=False).__contains__)
    assert proba(calibrator, outputs, labels, target).shape == (60, 4)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("n_rows", [1, 5, 240])
def test_few_rows_or_no_errors_still_give_probabilities(calibrator, validation, target, n_rows):
    outputs = validation[0][:n_rows]
    found = proba(calibrator, outputs, outputs.logits.argmax(axis=1), target)
    np.testing.assert_allclose(found.sum(axis=1), 1)


@pytest.mark.parametrize("n_rows", [5, 20, 60])
@pytest.mark.parametrize("name", sorted(ALL.keys() - PUBLISHED))
def test_a_small_sample_does_not_make_a_calibrated_model_much_worse(name, n_rows, make_outputs, validation):
    def calibrated(outputs):
        return rebuilt(outputs, lambda logits: logits / 2)  # The true log-probabilities, up to a constant.

    target, truth = make_outputs(2, n=500)
    outputs, labels, target = calibrated(validation[0]), validation[1], calibrated(target)
    samples = [np.random.default_rng(seed).permutation(240)[:n_rows] for seed in range(6)]
    losses = [log_loss(truth, proba(ALL[name], outputs[rows], labels[rows], target)) for rows in samples]
    assert np.mean(losses) < log_loss(truth, softmax(target.logits, axis=1)) + (0.1 if name in SOFTENING else 0.05)


@pytest.mark.parametrize("name", sorted(ALL.keys() - PUBLISHED))
def test_one_wild_row_does_not_decide(name, validation, target):
    outputs, labels = validation
    wild = rebuilt(outputs, np.copy)
    wild.logits[0, labels[0]] = -9999
    calibrator = clone(ALL[name])
    if "n_clusters" in calibrator.get_params():
        calibrator.set_params(n_clusters=2)
    change = proba(calibrator, wild, labels, target) - proba(calibrator, outputs[1:], labels[1:], target)
    assert abs(change).mean() < 0.01


def test_probabilities_in_place_of_logits_are_refused(calibrator):
    with pytest.raises(ValueError, match=r"look like probabilities.*from_probabilities"):
        calibrator.fit([[0.8, 0.2], [0.3, 0.7]], [0, 1])


def test_another_number_of_classes_is_refused(calibrator, validation, target):
    with pytest.raises(ValueError, match="3 columns, but had 4"):
        fitted(calibrator, *validation, target).predict_proba([[1, 2, 3]])
