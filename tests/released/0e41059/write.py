"""How the files beside this one were written, by commit 0e41059. Never write them again with a later ocdlib.

Each calibrator is kept twice: as the file of `ocdlib.save`, and in a pickle beside what it predicted.
"""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import joblib
import numpy as np
import pandas as pd
import torch
from scipy import sparse
from scipy.special import softmax
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from torch import nn

import ocdlib
from ocdlib.audit import apply, audit
from ocdlib.cli import main
from ocdlib.evaluation import METHODS, applicable

FOLDER = Path(__file__).parent
sys.path.insert(0, str(FOLDER.parent / "dadb0db"))
from write import CLASSES, draw, outputs, write_image_records  # noqa: E402


def keep(kind, fitted, given, predict):
    """``fitted`` holds calibrators by name, and ``given`` is what they are asked about."""
    for name, calibrator in fitted.items():
        ocdlib.save(calibrator, FOLDER / kind / f"{name}.npz")
    results = {name: (calibrator, np.asarray(predict(calibrator, given))) for name, calibrator in fitted.items()}
    joblib.dump((given, results), FOLDER / f"{kind}.joblib", compress=9)


def write_calibrators_of_outputs(rng):
    (home, labels), (new, new_labels) = draw(rng, 150), draw(rng, 60)
    for arrays in (home, new):
        arrays["views/seeds"] = arrays["views/moved"]
    home, new = outputs(home, rng.choice(["art", "photo"], 150)), outputs(new, rng.choice(["art", "moon"], 60))
    fitted = {}
    for name, method in METHODS.items():
        if method.fitted_on == "validation":
            fitted[name] = clone(method.calibrator).fit(home, CLASSES[labels], CLASSES)
            if method.settles:
                fitted[name].settle(new)
    fitted["auto_on_logits"] = ocdlib.AutoCalibrator().fit(home.logits, CLASSES[labels], CLASSES).settle(new.logits)
    fitted["few_labels"] = ocdlib.FewLabelCalibrator().fit(
        new[:30], CLASSES[new_labels[:30]], new[30:], CLASSES, (home, CLASSES[labels])
    )
    keep("outputs", fitted, new[:12], lambda calibrator, rows: calibrator.predict_proba(rows))


def write_calibrators_of_probabilities(rng):
    """A vote's probabilities, in which a class of probability 0 comes true."""
    votes = rng.integers(0, 6, 200) / 5
    y = (rng.random(200) < 0.1 + 0.8 * votes).astype(int)
    rows = ocdlib.Outputs.from_probabilities(votes)
    fitted = {name: clone(METHODS[name].calibrator).fit(rows, y) for name in ["ts", "auto", "logistic", "few_labels"]}
    keep("probabilities", fitted, rows[:12], lambda calibrator, rows: calibrator.predict_proba(rows))


def write_calibrators_of_classifiers(rng):
    y, domains = rng.integers(3, size=260), np.arange(150) % 3
    X = np.eye(3)[y] + rng.normal(size=(260, 3))
    X, y, new = X[:150], CLASSES[y[:150]], 2 * X[150:]
    classifier = LogisticRegression(C=100).fit(3 * X, y)
    methods = ["auto", "naive", "robust", "bbq", "platt"]
    fitted = {name: ocdlib.MultiDomainCalibrator(classifier, name).fit(9 * X, y, domains) for name in methods}
    for name, given in {"cross_domain": X, "cross_domain_sparse": sparse.csr_array(X), "settled": X}.items():
        fitted[name] = ocdlib.CrossDomainCalibrator(LogisticRegression()).fit(given, y, domains)
    fitted["settled"].settle(new)
    keep("classifiers", fitted, new[:12], lambda calibrator, rows: calibrator.predict_proba(rows))


def write_calibrators_of_audits(rng):
    scores, labels = draw(rng, 1320)
    site = np.array([*rng.choice(["north", "south"], 1200), *rng.choice(["north", "south", "moon"], 120)])
    logits = scores["logits"] + 4 * np.outer(site == "north", [1, 0, 0])
    proba = softmax(logits, axis=1)
    table = pd.DataFrame(logits, columns=CLASSES).assign(truth=CLASSES[labels], is_cat=labels == 0, site=site)
    table = table.assign(p=proba[:, 0].round(2), predicted=CLASSES[proba.argmax(axis=1)], sure=proba.max(axis=1))
    old, new = table[:1200], table[1200:]
    reports = {
        "logits": audit(old, label="truth", domain="site", logits=CLASSES.tolist()),
        "risk": audit(old, label="is_cat", domain="site", probabilities="p"),
        "confidence": audit(old, label="truth", domain="site", prediction="predicted", confidence="sure"),
        "one_domain": audit(old, label="is_cat", probabilities="p"),
        "settled": audit(old, label="truth", domain="site", logits=CLASSES.tolist()),
    }
    fitted = {name: report.calibrator for name, report in reports.items()}
    fitted["settled"].settle(new)
    new[:24].to_csv(FOLDER / "audits.csv", index=False)
    keep("audits", fitted, "audits.csv", lambda calibrator, name: apply(calibrator, FOLDER / name))


def write_calibrated_models():
    """On the network and the images of ../0709000/torch."""
    given = {name: torch.from_numpy(array) for name, array in np.load(FOLDER / "../0709000/torch/arrays.npz").items()}
    stem = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 6, 3))
    model = nn.Sequential(stem, nn.Conv2d(6, 8, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3))
    model.load_state_dict({name: given[f"weights3/{name}"] for name in model.state_dict()})
    data, train = [(given["images"].float(), given["labels3"], given["domains"])], [given["train"].float()]
    options = {"dac": {"train_data": train}, "cot": {"unlabelled": train}, "auto": {"layer": "0.2"}}
    options["auto_unlabelled"] = {"layer": "0.2", "unlabelled": train}
    kept = {}
    for name in ["ts", "vector", "matrix", "mdts", "platt", *options]:
        calibrated = ocdlib.calibrate(model, data, method=name, **options.get(name, {}))
        ocdlib.save(calibrated, FOLDER / "torch" / f"{name}.npz")
        kept[name] = calibrated, calibrated.state_dict(), calibrated(given["new"].float())
    torch.save(kept, FOLDER / "torch.pt")


def write_records(rng, scratch):
    write_image_records(rng, scratch)
    y = rng.integers(2, size=180)
    table = pd.DataFrame(y[:, None] + rng.normal(size=(180, 2)), columns=["a", "b"])
    table = table.assign(label=y, domain=np.arange(180) % 3, person=np.arange(180) % 45)
    table.to_csv(scratch / "table.csv", index=False)
    main(["train", "sensors", "--data", f"{scratch}/table.csv", "--group", "person"])
    main(["record", "exams", f"{scratch}/table.csv", "--label", "label", "--domain", "domain", "--logits", "a"])
    (home, labels), (new, new_labels) = draw(rng, 20), draw(rng, 10)
    parts = {"validation": outputs(home), "validation_labels": labels, "test": outputs(new), "test_labels": new_labels}
    ocdlib.record_runs([ocdlib.Run(**parts, benchmark="cameras")])
    main(["leaderboard", "none", "ts", "oracle", "auto", "--benchmarks", "sensors", "--record", "--workers", "1"])
    runs = ocdlib.load_runs("pets", "cpu,backbone=small_cnn,size=12,epochs=10")
    runs += ocdlib.load_runs(["sensors", "exams", "cameras"])
    ocdlib.evaluate(runs, "none").to_csv(FOLDER / "records.csv", index=False)


def write_scores():
    """Each id on one run of each kind of model. Where "auto" refitted the model, ``refits`` says so."""
    from ocdlib.evaluation.fitting import refits

    cases = [("pacs", "paper"), ("office_caltech10", "cpu"), ("office_caltech10", "frozen"), ("soccer", None)]
    cases += [("heart_disease", "frozen"), ("heart_disease", "frozen,head=trees")]
    rows = []
    for name, profile in cases:
        run = ocdlib.load_runs(name, profile, seeds=0)[-1]
        scores = ocdlib.evaluate(run, applicable(run))
        rows.append(scores.assign(refits=[refits(run, METHODS[each]) for each in scores["method"]]))
    columns = ["benchmark", "profile", "target", "method", "refits", "accuracy", "ece", "nll", "brier"]
    pd.concat(rows)[columns].round(7).to_csv(FOLDER / "scores.csv", index=False)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    write_calibrators_of_outputs(rng)
    write_calibrators_of_probabilities(rng)
    write_calibrators_of_classifiers(rng)
    write_calibrators_of_audits(rng)
    write_calibrated_models()
    write_scores()
    os.environ["OCDLIB_RESULTS"] = str(FOLDER / "records")
    with TemporaryDirectory() as scratch:
        write_records(rng, Path(scratch))
