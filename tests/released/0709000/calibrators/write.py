"""How the files beside this one were written, by commit 0709000. Never write them again with a later ocdlib."""

from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

import ocdlib

FOLDER = Path(__file__).parent
VIEWS = ["style", "content", "partner", "noise", "domain_styles", "cluster_styles", "moved"]


def draw(rng, n, k):
    """The arrays of an over-confident model's outputs, and the labels."""
    labels = rng.integers(k, size=n)
    logits = 3 * (1.5 * np.eye(k)[labels] + rng.normal(size=(n, k)))
    arrays = {"logits": logits, "features": rng.normal(size=(n, 5)) + 4 * np.eye(5)[rng.integers(5, size=n)]}
    arrays |= {f"views/{name}": 0.6 * logits + rng.normal(size=(2, n, k)) for name in VIEWS}
    arrays |= {f"distances/{name}": rng.uniform(0.1, 1, (n, 6)) for name in ["train", "validation"]}
    return arrays, labels


def outputs(arrays, domains=None):
    views, distances = (
        {name.removeprefix(kind): array for name, array in arrays.items() if name.startswith(kind)}
        for kind in ["views/", "distances/"]
    )
    return ocdlib.Outputs(arrays["logits"], domains, arrays["features"], views, distances)


def keep(name, calibrator, inputs, arrays):
    ocdlib.save(calibrator, FOLDER / f"{name}.npz")
    arrays |= {f"{name}/proba": calibrator.predict_proba(inputs), f"{name}/predicted": calibrator.predict(inputs)}


def write_temperatures(rng, k, calibrators):
    (validation, labels), arrays = draw(rng, 240, k), draw(rng, 24, k)[0]
    validation, target = outputs(validation, rng.choice(["art", "photo", "sketch"], 240)), outputs(arrays)
    classes = np.array(["well", "ill", "née", "4"])[:k]
    for name, calibrator in calibrators.items():
        keep(f"{k}_classes/{name}", calibrator.fit(validation, classes[labels], classes), target, arrays)
    np.savez_compressed(FOLDER / f"{k}_classes.npz", **arrays)


def write_maps(rng):
    X = rng.normal(size=(324, 3))
    y = np.where(X @ [2, -1, 0] + rng.logistic(size=324) > 0, "yes", "no")
    arrays = {"X": 2 * X[300:]}
    for kind, classifier in {"probability": LogisticRegression(), "decision": LinearSVC()}.items():
        classifier.fit(X[:100], y[:100])
        arrays |= {f"{kind}/coef": classifier.coef_, f"{kind}/intercept": classifier.intercept_}
        for method in ["naive", "robust", "bbq", "platt"]:
            fitted = ocdlib.MultiDomainCalibrator(classifier, method).fit(X[100:300], y[100:300], np.arange(200) % 3)
            keep(f"maps/{kind}_{method}", fitted, arrays["X"], arrays)
    np.savez_compressed(FOLDER / "maps.npz", **arrays)


if __name__ == "__main__":
    from ocdlib.calibrators import CALIBRATORS

    rng = np.random.default_rng(0)
    shift_aware = {
        "shift_aware": ocdlib.ShiftAwareTemperatureScaling(),
        "shift_aware_train": ocdlib.ShiftAwareTemperatureScaling("domains", "train"),
    }
    others = {
        "fixed": ocdlib.FixedTemperature(1.7),
        "cts_printed": ocdlib.ConsistencyTemperatureScaling(1, 0.5, "printed", 0.2),
    }
    write_temperatures(rng, 4, CALIBRATORS | shift_aware | others)
    write_temperatures(rng, 2, shift_aware)
    write_maps(rng)
