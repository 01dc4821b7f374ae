"""Calibrators that commit 0709000 saved open whole, and give the probabilities that it gave."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

import ocdlib
from ocdlib.core.files import read_archive

FOLDER = Path(__file__).parent / "0709000" / "calibrators"
NAMES = sorted(f"{path.parent.name}/{path.stem}" for path in FOLDER.glob("*/*.npz"))


def case(name):
    """The classifier that a file wraps if any, the inputs, and the probabilities and classes that the release gave."""
    group, file = name.split("/")
    arrays = dict(np.load(FOLDER / f"{group}.npz"))
    expected = arrays[f"{name}/proba"], arrays[f"{name}/predicted"]
    if group == "maps":
        kind = file.split("_")[0]
        classifier = {"probability": LogisticRegression(), "decision": LinearSVC()}[kind]
        classifier.fit(np.eye(2, 3), ["no", "yes"])
        classifier.coef_, classifier.intercept_ = arrays[f"{kind}/coef"], arrays[f"{kind}/intercept"]
        return classifier, arrays["X"], *expected
    views, distances = (
        {key.removeprefix(kind): array for key, array in arrays.items() if key.startswith(kind)}
        for kind in ["views/", "distances/"]
    )
    return None, ocdlib.Outputs(arrays["logits"], None, arrays["features"], views, distances), *expected


@pytest.mark.parametrize("name", NAMES)
def test_a_released_file_gives_the_same_results_also_when_saved_again(name, tmp_path):
    model, inputs, proba, predicted = case(name)
    loaded = ocdlib.load(FOLDER / f"{name}.npz", model)
    ocdlib.save(loaded, tmp_path / "again")
    for calibrator in [loaded, ocdlib.load(tmp_path / "again", model)]:
        if hasattr(calibrator, "settle"):
            calibrator.settle(inputs[np.arange(120) % 24])  # The rows' own mix, but enough of them to be trusted.
        np.testing.assert_allclose(calibrator.predict_proba(inputs), proba, rtol=0, atol=1e-7)
        np.testing.assert_array_equal(calibrator.predict(inputs), predicted)


@pytest.mark.parametrize("name", NAMES)
def test_a_released_file_keeps_its_class_its_parameters_and_what_it_learned(name):
    class_name, state = read_archive(FOLDER / f"{name}.npz", "calibrator")[0]["calibrator"]["object"]
    loaded = ocdlib.load(FOLDER / f"{name}.npz", case(name)[0])
    assert type(loaded) is getattr(ocdlib, class_name)
    assert state["dict"]["parameters"]["dict"].items() <= clone(loaded).get_params().items()
    renamed = {"map_": "maps_"}  # As book/formats.md says.
    assert all(hasattr(loaded, renamed.get(learned, learned)) for learned in state["dict"]["learned"]["dict"])


def test_each_released_class_has_a_file():
    """But for the calibrated torch model, which has files and tests of its own."""
    assert len({type(ocdlib.load(FOLDER / f"{name}.npz", case(name)[0])) for name in NAMES}) == 10
