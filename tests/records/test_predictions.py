"""From a user's runs, or their file of predictions, to a benchmark."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

import ocdlib
from ocdlib.cli import main
from ocdlib.core.files import shipped
from ocdlib.records import store
from ocdlib.records.benchmarks import BENCHMARKS
from ocdlib.records.store import Record, user_results

LOGITS = ["cat", "dog", "fox"]
COLUMNS = ["--label", "label", "--domain", "site", "--logits", ",".join(LOGITS)]


def written():
    return {path: path.read_bytes() for path in user_results().rglob("*.npz")}


def make_run(draw=0, **keys):
    rng = np.random.default_rng(draw)
    (validation, test), labels = rng.normal(size=(2, 30, 3)), rng.integers(3, size=(2, 30))
    keys = {"benchmark": "mine"} | keys
    return ocdlib.Run(validation=validation, validation_labels=labels[0], test=test, test_labels=labels[1], **keys)


def make_table(n_rows=600, n_sites=3, draw=0):
    rng = np.random.default_rng(draw)
    logits = 3 * rng.normal(size=(n_rows, 3))
    labels = (logits / 2 + rng.gumbel(size=logits.shape)).argmax(axis=1)
    sites = [f"site {number}" for number in rng.permutation(n_rows) % n_sites]
    columns = {"label": np.array(LOGITS)[labels], "site": sites, "model": rng.choice(["frozen", "a,b/c"], n_rows)}
    return pd.DataFrame(logits.round(4), columns=LOGITS).assign(**columns)


@pytest.fixture
def record(tmp_path):
    def record(table, *options, name="mine", file="table.csv"):
        table.to_csv(tmp_path / file, index=False)
        return main(["record", name, str(tmp_path / file), *(options or COLUMNS)])

    return record


def test_runs_come_back_exactly(make_outputs):
    (validation, labels), (test, test_labels) = make_outputs(0), make_outputs(1)
    test.logits = test.logits.astype(np.float32)
    test.logits[0, 0] = -np.inf
    first = ocdlib.Run(
        validation=validation,
        validation_labels=labels,
        test=test,
        test_labels=test_labels,
        classes=["d", "c", "=b", "ä"],
        extras={"ids/a": np.arange(3)},
        header={"commit": "abc"},
    )
    changes = [{"seed": np.int64(3)}, {"target": 2024}, {"profile": "cpu"}, {"augmentation": "mixup"}, {"source": "a"}]
    runs = [first, *(replace(first, **change) for change in changes)]
    ocdlib.record_runs(run for run in runs)

    for run, loaded in zip(runs, ocdlib.load_runs("yours"), strict=True):
        assert (loaded.keys(), loaded.classes, loaded.header["commit"]) == (run.keys(), run.classes, "abc")
        np.testing.assert_equal(loaded.extras, run.extras)
        np.testing.assert_equal([loaded.validation_labels, loaded.test_labels], [labels, test_labels])
        for found, given in [(loaded.validation, validation), (loaded.test, test)]:
            np.testing.assert_array_equal(found.logits, given.logits, strict=True)
            np.testing.assert_equal(vars(found), vars(given))
    (path,) = written()
    assert sum(name.endswith("/logits") for name in Record.read(path).arrays) == 2

    asked = [{"seeds": 3}, {"profile": "cpu"}, {"augmentations": "mixup"}, {"single_source": True}, {"profile": ""}]
    assert [len(ocdlib.load_runs("yours", **arguments)) for arguments in asked] == [1, 1, 1, 1, 5]
    with pytest.raises(ValueError, match=r"Did you mean 'cpu'"):
        ocdlib.load_runs("yours", "cpus")


def test_runs_are_added_and_repeats_change_nothing():
    runs = [make_run(seed, seed=seed) for seed in range(12)]
    for run in runs:
        ocdlib.record_runs([runs[0], run, run])
    before = written()
    ocdlib.record_runs(runs + ocdlib.load_runs("mine"))
    assert written() == before
    assert [run.seed for run in ocdlib.load_runs("mine")] == list(range(12))


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (make_run(1), "already holds other predictions for target 'test' and seed 0.*remove the old ones"),
        (make_run(seed=1, classes=LOGITS), "with other classes"),
        (make_run(1, benchmark="new"), "Two runs of 'new'"),
        (make_run(benchmark="new", seed=1, classes=LOGITS), "but its benchmark has"),
        (make_run(benchmark="pacs"), "one of the book's benchmarks"),
        (make_run(benchmark=""), "must be some text"),
        (make_run(target=("a", "b")), "has the target"),
        (make_run(seed=1, extras={"notes": np.array([{}])}), r"extras\['notes'\]"),
        (make_run(seed=1, header={"model": object()}), "The header of the run"),
    ],
)
def test_one_bad_run_refuses_them_all(bad, message):
    ocdlib.record_runs(make_run())
    before = written()
    with pytest.raises(ValueError, match=message):
        ocdlib.record_runs([make_run(benchmark="new"), bad])
    assert written() == before


def test_a_full_disk_leaves_nothing(monkeypatch):
    def write_once(*arguments, write=store.write_archive):
        if written():
            raise OSError("No space left on device")
        write(*arguments)

    monkeypatch.setattr(store, "write_archive", write_once)
    with pytest.raises(OSError, match="No space"):
        ocdlib.record_runs([make_run(), make_run(benchmark="second")])
    assert not written()


def test_training_rows_are_not_dropped_in_silence():
    with pytest.warns(UserWarning, match="without their `training`"):
        ocdlib.record_runs(replace(ocdlib.load_runs("heart_disease")[0], benchmark="mine"))
    assert ocdlib.load_runs("mine")[0].training is None


def test_any_text_is_a_name():
    names = ["../../x", "a/b", "a b", "A b", ".", "*", "病院", "x" * 500]
    ocdlib.record_runs([make_run(draw, benchmark=name) for draw, name in enumerate(names)])
    assert {path.parent for path in written()} == {user_results() / "runs-v1"}
    for draw, name in enumerate(names):
        (run,) = ocdlib.load_runs(name)
        np.testing.assert_array_equal(run.test.logits, make_run(draw).test.logits)


def by_hand(rows, target):
    """The ECE and the NLL on one site, at the temperature that is best on the others."""
    logits, labels = rows[LOGITS].to_numpy(), rows["label"].map(LOGITS.index).to_numpy()
    unseen = (rows["site"] == target).to_numpy()

    def nll(temperature, chosen):
        return -log_softmax(logits / temperature, axis=1)[np.arange(len(rows)), labels][chosen].mean()

    temperature = minimize_scalar(nll, bounds=(0.1, 10), args=(~unseen,), options={"xatol": 1e-9}).x
    proba = softmax(logits[unseen] / temperature, axis=1)
    confidence, correct = proba.max(axis=1), proba.argmax(axis=1) == labels[unseen]
    gaps = pd.Series(confidence - correct).groupby(np.ceil(10 * confidence)).sum()
    return gaps.abs().sum() / unseen.sum(), nll(temperature, unseen)


def test_a_files_scores_are_those_computed_by_hand(record, capsys):
    table = make_table(3000)
    assert record(table, *COLUMNS, "--model", "model", name="my pets") == 0
    said = capsys.readouterr().out
    assert "ocdlib.load_runs('my pets')" in said
    assert "ocdlib run your_own_method -p benchmark 'my pets' -p profile a,b/c" in said

    runs = ocdlib.load_runs("my pets")
    scores = ocdlib.evaluate(runs, "ts").set_index(["profile", "target"])
    assert (len(runs), set(scores["seed"])) == (6, {0})
    for run in runs:
        rows = table[table["model"] == run.profile]
        np.testing.assert_array_equal(run.test.logits, rows.loc[rows["site"] == run.target, LOGITS])
        assert set(run.validation.domains) == set(table["site"]) - {run.target}
        found = scores.loc[(run.profile, run.target), ["ece", "nll"]].tolist()
        assert found == pytest.approx(by_hand(rows, run.target), abs=1e-3)


@pytest.mark.parametrize("options", [[], ["--model", "model"]])
def test_the_chapter_that_the_command_names_shows_the_scores_computed_by_hand(record, options):
    table = make_table(1200)
    assert record(table, *COLUMNS, *options) == 0
    cells = nbformat.read(shipped("notebooks") / "your_own_method.ipynb", 4).cells
    namespace = {}
    with plt.rc_context():
        for cell in cells:
            if cell.cell_type == "code" and not cell.source.startswith("# Solution"):
                exec(cell.source, namespace)
                namespace["benchmark"] = "mine"
    rows = table[table["model"] == "a,b/c"] if options else table
    for site in set(table["site"]):
        assert namespace["summary"].mean[site]["ts"] == pytest.approx(by_hand(rows, site)[0], abs=1e-4)


def test_500_domains_take_the_room_of_a_few(record):
    table = make_table(20_000, 500)
    assert record(table) == 0
    assert sum(map(len, written().values())) < table[LOGITS].to_numpy().nbytes * 1.2
    tracemalloc.start()
    runs = ocdlib.load_runs("mine")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert {(len(run.validation), len(run.test)) for run in runs} == {(19_960, 40)}
    assert peak < 10_000_000  # A copy for each run would take 600 MB.
    with pytest.raises(ValueError, match="read-only"):
        runs[0].test.logits[0] = 0  # These are validation rows of the other runs.


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.assign(site="home"), "there must be two or more"),
        (lambda table: table.assign(model=table["site"]), "of the model 'site 0' are of the domain 'site 0'"),
        (lambda table: table.assign(site=table.index), "the limit is 500 domains"),
        (lambda table: table.assign(dog=table["dog"].mask(table.index == 4)), "Row 6, column 'dog'"),
        (lambda table: table.drop(columns="model"), "'model'"),
    ],
)
def test_a_bad_file_gets_its_cause_and_writes_nothing(record, capsys, change, message):
    assert record(change(make_table()), *COLUMNS, "--model", "model") == 1
    assert message in capsys.readouterr().err
    assert not user_results().exists()


def test_a_name_keeps_its_data(record, tmp_path, capsys):
    table = make_table()
    train = ["--data", str(tmp_path / "table.csv"), "--domain", "site"]
    assert record(table) == record(table) == main(["train", "trained", *train]) == 0
    before = written()
    assert len(before) == 2
    assert record(table.assign(site=table["site"] + "b")) == record(table, *COLUMNS, "--model", "model") == 1
    assert record(table, name="trained") == main(["train", "mine", *train]) == 1
    assert capsys.readouterr().err.count("another name") == 4
    assert written() == before


def test_predictions_keep_a_name_that_ocdlib_ships_later(monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.delitem(BENCHMARKS, "gas_drift")
        ocdlib.record_runs(run := make_run(benchmark="gas_drift"))
    (found,) = ocdlib.load_runs("gas_drift")
    np.testing.assert_array_equal(found.test.logits, run.test.logits)


def test_a_shipped_table_is_replaced_only_on_request(record, capsys):
    table = make_table()
    assert record(table, name="mmlu") == record(table, *COLUMNS, "--redo", name="pacs") == 1
    assert capsys.readouterr().err.count("ocdlib record --redo") == 1
    assert not written()
    assert record(table, *COLUMNS, "--redo", name="mmlu") == 0
    assert [run.target for run in ocdlib.load_runs("mmlu")] == ["site 0", "site 1", "site 2"]


def test_of_several_commands_at_once_one_gets_the_name():
    def attempt(draw):
        try:
            return ocdlib.record_runs(make_run(draw)) is None
        except ValueError:
            return False

    with ThreadPoolExecutor(4) as pool:
        succeeded = list(pool.map(attempt, range(4)))
    assert sum(succeeded) == 1
    np.testing.assert_array_equal(ocdlib.load_runs("mine")[0].test.logits, make_run(succeeded.index(True)).test.logits)
