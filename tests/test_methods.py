"""A method gets what its track and its inputs state, and nothing else, whoever asks for it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

import ocdlib
from ocdlib.evaluation import METHODS, Method, applicable, fitting, predict
from ocdlib.study import cts


@pytest.fixture(scope="module")
def run(make_outputs):
    (validation, labels), (test, test_labels) = make_outputs(0), make_outputs(1)
    return ocdlib.Run(validation=validation, validation_labels=labels, test=test, test_labels=test_labels)


@pytest.fixture(scope="module")
def refittable():
    return ocdlib.load_runs("heart_disease")[0]


def spy(calls):
    """A calibrator that notes the rows and the fields that it gets."""

    class Spy:
        def fit(self, outputs, y):
            calls.append(("fit", outputs.logits, set(outputs.fields())))

        def settle(self, outputs):
            calls.append(("settle", outputs.logits, set(outputs.fields())))

        def predict_proba(self, outputs):
            return softmax(outputs.logits, axis=1)

    return Spy()


@pytest.mark.parametrize(
    ("track", "steps", "access"),
    [
        ("nothing", {"fit": "validation"}, "source only"),
        ("unlabelled", {"fit": "validation", "settle": "test"}, "uses unlabelled target data"),
        ("oracle", {"fit": "test"}, "oracle"),
    ],
)
def test_a_track_decides_the_rows(run, track, steps, access):
    calls = []
    assert ocdlib.evaluate(run, Method(spy(calls), track=track))["access"].item() == access
    assert [step for step, _, _ in calls] == list(steps)
    for step, logits, _ in calls:
        np.testing.assert_array_equal(logits, getattr(run, steps[step]).logits)


@pytest.mark.parametrize("track", ["unlabelled", "few_labels"])
def test_the_inputs_decide_the_fields(run, track):
    views = {*run.test.views, *run.test.distances}
    expected = {"logits": set(), "features": {"features"}, "views": views, (): {"features", *views}}
    for inputs, fields in expected.items():
        calls = []
        predict(run, Method(spy(calls), track=track, inputs=inputs))
        assert [found for _, _, found in calls] == [{"domains", *fields}] * 2


def test_each_id_states_all_that_it_reads(run):
    for name in applicable(run):
        given_everything = replace(METHODS[name], inputs=("logits", "features", "views"))
        np.testing.assert_array_equal(predict(run, name), predict(run, given_everything), err_msg=name)


@pytest.mark.parametrize("name", ["ts", "cts", "atc", "auto_unlabelled", "cross_domain_unlabelled"])
def test_an_object_scores_and_is_labelled_as_its_id(run, refittable, name):
    calibrator = clone(METHODS[name].calibrator)
    scores = ocdlib.evaluate(
        refittable if METHODS[name].refits else run, [name, calibrator, Method(calibrator, "mine")]
    )
    assert len(scores.drop(columns="method").drop_duplicates()) == 1


@pytest.mark.parametrize("name", ["auto", "auto_unlabelled"])
def test_an_id_is_the_same_algorithm_whether_or_not_the_model_can_be_refitted(refittable, name):
    np.testing.assert_array_equal(predict(refittable, name), predict(replace(refittable, training=None), name))


def test_a_contest_gives_each_track_of_one_calibrator_its_own_score(run):
    names = ["auto", "auto_unlabelled"]
    run = replace(run, validation=run.validation.logits, test=run.test.logits / 2)
    expected = [ocdlib.compare(run, name, "none").difference for name in names]
    assert expected[0] != expected[1]
    for _ in range(2):  # The second time, from the cache.
        found = cts.contests([run], {name: (name, "none") for name in names})["These domains"]
        assert [estimate.mean for estimate in found] == expected


def test_a_method_that_reads_the_test_batch_does_not_pass_as_source_only(run):
    class Standardising(ocdlib.FixedTemperature):
        def predict_proba(self, outputs):
            return softmax(outputs.logits / outputs.logits.std(), axis=1)

    with pytest.raises(ValueError, match=r"'Standardising' failed.*depends on the other rows.*settle"):
        ocdlib.evaluate(run, Standardising())


def test_only_our_own_code_counts_as_built_in():
    class Mine(ocdlib.TemperatureScaling):
        pass

    assert all(method.is_builtin for method in METHODS.values())
    assert not Method(Mine()).is_builtin
    assert not Method(ocdlib.MultiDomainCalibrator(LogisticRegression())).is_builtin


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"track": "sample"}, "'few_labels'"),
        ({"inputs": "pixels"}, "'features'"),
        ({"selection": "mine"}, "'target-informed'"),
        ({"track": "unlabelled"}, "settle"),
        ({"track": "oracle", "inputs": "training"}, "gets no target labels"),
    ],
)
def test_an_impossible_method_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        Method(ocdlib.TemperatureScaling(), **options)


def test_a_users_names_are_text_in_every_csv(run, tmp_path):
    named = replace(run, target="=1+1", profile="-1", classes=["@a", "b", "c", "d"])
    scores = ocdlib.evaluate(named, {"+x": "ts"})
    assert scores["target"].item() == "=1+1"
    tables = [scores[["target", "method"]], ocdlib.predictions(named, "ts"), ocdlib.summarise(scores).to_frame()]
    for table in [*tables, ocdlib.compare(named, "ts", "none").by_target]:
        cells = table.to_csv().replace("\n", ",").split(",")
        assert "'=1+1" in cells
        assert not {"=1+1", "+x", "@a"} & set(cells)
    scores.to_csv(tmp_path / "scores.csv")
    assert pd.read_csv(tmp_path / "scores.csv").loc[0, ["profile", "ece"]].tolist() == [
        -1,
        pytest.approx(scores.ece[0]),
    ]


def test_the_draws_of_labels_share_one_fit_and_nothing_else(run):
    calls = []

    class Learning(type(spy(calls))):
        def learn(self, outputs, y):
            self.seen.append(len(y))
            calls.append(("learn", outputs.logits, self.seen))

    calibrator = Learning()
    calibrator.seen = []
    masks = [rows for _, rows, _ in fitting.draws(run, Method(calibrator, track="few_labels"))]
    assert [step for step, _, _ in calls] == ["fit", "settle"] + ["learn"] * 5
    expected = [run.validation.logits, run.test.logits, *(run.test.logits[~rows] for rows in masks)]
    for (_, logits, _), wanted in zip(calls, expected, strict=True):
        np.testing.assert_array_equal(logits, wanted)
    assert [seen for _, _, seen in calls[2:]] == [[25]] * 5


def test_a_method_that_says_that_it_keeps_the_predictions_does(run):
    kept = [name for name in applicable(run) if not METHODS[name].changes_predictions]
    assert {"ts", "cts", "atc", "ts_sample"} <= set(kept)
    for name in kept:
        np.testing.assert_array_equal(predict(run, name).argmax(axis=1), run.test.logits.argmax(axis=1), err_msg=name)
    assert all(each.changes_predictions for each in (METHODS["stacking"], METHODS["cross_domain"], Method(spy([]))))
