"""How the files beside this one were written, by commit dadb0db. Never write them again with a later ocdlib.

The folder ../0709000/records comes from `write_image_records` alone, under that commit.
"""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
from PIL import Image
from scipy import sparse
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from torch import nn

import ocdlib
from ocdlib.cli import main

FOLDER = Path(__file__).parent
PROFILE = "cpu,backbone=small_cnn,size=12,epochs=10"
VIEWS = ["style", "content", "partner", "noise", "domain_styles", "cluster_styles", "moved", "unrelated"]
CLASSES = np.array(["cat", "dog", "née"])


def draw(rng, n, k=3):
    """The arrays of an over-confident model's outputs, and the labels."""
    labels = rng.integers(k, size=n)
    logits = 3 * (1.5 * np.eye(k)[labels] + rng.normal(size=(n, k)))
    arrays = {"logits": logits, "features": rng.normal(size=(n, 3)) + 4 * np.eye(3)[rng.integers(3, size=n)]}
    arrays |= {f"views/{name}": 0.6 * logits + rng.normal(size=(1, n, k)) for name in VIEWS}
    return arrays | {f"distances/{name}": rng.uniform(0.1, 1, (n, 6)) for name in ["train", "validation"]}, labels


def outputs(arrays, domains=None):
    views, distances = (
        {name.removeprefix(kind): array for name, array in arrays.items() if name.startswith(kind)}
        for kind in ["views/", "distances/"]
    )
    return ocdlib.Outputs(arrays["logits"], domains, arrays["features"], views, distances)


def keep(name, calibrator, result, arrays):
    ocdlib.save(calibrator, FOLDER / f"{name}.npz")
    arrays[name] = np.asarray(result)


def write_calibrators_of_outputs(rng):
    from ocdlib.evaluation import METHODS

    (validation, labels), arrays = draw(rng, 240), draw(rng, 24)[0]
    validation, target = outputs(validation, rng.choice(["art", "photo"], 240)), outputs(arrays)
    for name, method in METHODS.items():
        if method.fitted_on == "validation":
            fitted = method.calibrator.fit(validation, CLASSES[labels], CLASSES)
            fitted = fitted.settle(target) if name == "atc" else fitted
            keep(f"outputs/{name}", fitted, fitted.predict_proba(target), arrays)
    for name, class_shift in {"few_labels": False, "few_labels_class_shift": True}.items():
        fitted = ocdlib.FewLabelCalibrator(class_shift).fit(validation.logits, CLASSES[labels], classes=CLASSES)
        keep(f"outputs/{name}", fitted, fitted.predict_proba(target.logits), arrays)
    np.savez_compressed(FOLDER / "outputs.npz", **arrays)


def write_calibrators_of_classifiers(rng):
    y, domains = rng.integers(3, size=174), np.arange(150) % 3
    X = np.eye(3)[y] + rng.normal(size=(174, 3))
    X, y, arrays = X[:150], CLASSES[y[:150]], {"X": 2 * X[150:]}
    classifier = LogisticRegression().fit(X, y)
    arrays |= {"coef": classifier.coef_, "intercept": classifier.intercept_}
    calibrators = {
        name: ocdlib.MultiDomainCalibrator(classifier, name).fit(X, y, domains)
        for name in ["naive", "robust", "bbq", "platt"]
    }
    for name, given in {"cross_domain": X, "cross_domain_sparse": sparse.csr_array(X)}.items():
        calibrators[name] = ocdlib.CrossDomainCalibrator(LogisticRegression()).fit(given, y, domains)
    calibrators["cross_domain_alone"] = ocdlib.CrossDomainCalibrator(LogisticRegression()).fit(X, y)
    for name, fitted in calibrators.items():
        if name.startswith("cross_domain"):
            fitted.estimator_ = classifier
        keep(f"classifiers/{name}", fitted, fitted.predict_proba(arrays["X"]), arrays)
    np.savez_compressed(FOLDER / "classifiers.npz", **arrays)


def write_calibrators_of_audits(rng):
    from ocdlib.audit import ScoreCalibrator, apply
    from ocdlib.audit.predictions import read_predictions

    scores, labels = draw(rng, 324)
    table = pd.DataFrame(scores["logits"], columns=CLASSES).assign(truth=CLASSES[labels], is_cat=labels == 0)
    table["p"] = softmax(scores["logits"], axis=1)[:, 0].round(2)
    table["predicted"], table["sure"] = CLASSES[scores["logits"].argmax(1)], softmax(scores["logits"], 1).max(1)
    table["site"] = [*rng.choice(["north", "south"], 300), *rng.choice(["north", "south", "moon"], 24)]
    old, new, arrays = table[:300], table[300:], {}
    kinds = {
        "logits": read_predictions(old, "truth", "site", CLASSES.tolist(), "logits"),
        "risk": read_predictions(old, "is_cat", "site", ["p"], "probabilities"),
        "confidence": read_predictions(old, "truth", "site", ["sure"], "confidence", (), "predicted"),
        "one_domain": read_predictions(old, "is_cat", None, ["p"], "probabilities"),
    }
    for kind, known, unknown in [
        ("logits", "own_temperature", "ts"),
        ("logits", "own_offsets", "none"),
        ("risk", "platt", "robust"),
        ("risk", "own_offsets", "ts"),
        ("confidence", "naive", "bbq"),
        ("one_domain", "platt", "none"),
    ]:
        fitted = ScoreCalibrator().fit(kinds[kind], known, unknown)
        keep(f"audits/{kind}-{known}-{unknown}", fitted, apply(fitted, new).filter(like="calibrated_"), arrays)
    new.to_csv(FOLDER / "audits.csv", index=False)
    np.savez_compressed(FOLDER / "audits.npz", **arrays)


def write_calibrated_models():
    """On the network and the images of ../0709000/torch."""
    given = {name: torch.from_numpy(array) for name, array in np.load(FOLDER / "../0709000/torch/arrays.npz").items()}
    stem = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 6, 3))
    model = nn.Sequential(stem, nn.Conv2d(6, 8, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3))
    model.load_state_dict({name: given[f"weights3/{name}"] for name in model.state_dict()})
    data, train, arrays = [(given["images"].float(), given["labels3"], given["domains"])], [given["train"].float()], {}
    options = {"dac": {"train_data": train}, "atc": {"unlabelled": train}, "shift_aware": {"layer": "0.2"}}
    for name in ["ts", "mdts", "ccdg_ens", "dac", "atc", "shift_aware"]:
        calibrated = ocdlib.calibrate(model, data, method=name, **options.get(name, {}))
        keep(f"torch/{name}", calibrated, calibrated(given["new"].float()), arrays)
        arrays |= {f"state/{name}/{key}": value.numpy() for key, value in calibrated.calibration.state_dict().items()}
    np.savez_compressed(FOLDER / "torch.npz", **arrays)


def write_image_records(rng, scratch):
    for domain in ["art", "photo"]:
        for tint, label in enumerate(["cat", "dog"]):
            (scratch / "images" / domain / label).mkdir(parents=True)
            for number in range(10):
                pixels = rng.integers(0, 200, (16, 16, 3)) + 20 * np.eye(3, dtype=int)[tint]
                Image.fromarray(pixels.astype(np.uint8)).save(scratch / "images" / domain / label / f"{number}.png")
    main(["train", "pets", "--data", f"{scratch}/images", "--profile", PROFILE, "--seeds", "0", "--workers", "1"])


def write_other_records(rng, scratch):
    from ocdlib.study import few_labels, scoreboard

    main(["train", "pets", "--data", f"{scratch}/images", "--profile", "frozen,size=28"])
    y = rng.integers(2, size=120)
    table = pd.DataFrame(y[:, None] + rng.normal(size=(120, 2)), columns=["a", "b"])
    table.assign(label=y, domain=np.arange(120) % 3).to_csv(scratch / "sensors.csv", index=False)
    main(["train", "sensors", "--data", f"{scratch}/sensors.csv"])
    scoreboard.load_scores("sensors")
    few_labels.simulations([], "sensors", n_draws=2)
    runs = ocdlib.load_runs("pets", PROFILE) + ocdlib.load_runs("pets", "frozen,size=28") + ocdlib.load_runs("sensors")
    ocdlib.evaluate(runs, "none").to_csv(FOLDER / "records.csv", index=False)


def write_scores():
    """Each method on one run of each benchmark and kind of model that the book ships."""
    from ocdlib.evaluation import applicable
    from ocdlib.records.loading import recorded_benchmarks

    cases = [(name, profile) for profile in ["cpu", "frozen"] for name in recorded_benchmarks(profile)]
    cases += [("pacs", "paper-short,epochs=20"), ("gas_drift", "frozen,head=trees")]
    runs = [ocdlib.load_runs(name, profile, seeds=0)[-1] for name, profile in cases]
    refits = ["sklearn_random", "sklearn_grouped", "cross_domain"]  # The scoreboard's records hold their scores.
    scores = pd.concat(ocdlib.evaluate(run, [name for name in applicable(run) if name not in refits]) for run in runs)
    columns = ["benchmark", "profile", "target", "method", "accuracy", "ece", "nll", "brier", "floor"]
    scores[columns].round(7).to_csv(FOLDER / "scores.csv", index=False)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    write_calibrators_of_outputs(rng)
    write_calibrators_of_classifiers(rng)
    write_calibrators_of_audits(rng)
    write_calibrated_models()
    write_scores()
    os.environ["OCDLIB_RESULTS"] = str(FOLDER / "records")
    with TemporaryDirectory() as scratch:
        write_image_records(rng, Path(scratch))
        write_other_records(rng, Path(scratch))
