import gzip
import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import ocdlib
from ocdlib.audit import apply, audit
from ocdlib.calibrators import LogisticUpdate
from ocdlib.cli import main

# In the north, scores of 0.8 and 0.4 come true half and a tenth of the time. In the south they are right.
CELLS = [("north", 0.8, 200), ("north", 0.4, 40), ("south", 0.8, 320), ("south", 0.4, 160)]
LABELLED = pd.DataFrame(
    [(site, p, int(row < ill)) for site, p, ill in CELLS for row in range(400)], columns=["site", "p", "ill"]
)


@pytest.fixture(scope="module")
def calibrator():
    return audit(LABELLED, label="ill", domain="site", probabilities="p").calibrator


@pytest.fixture
def run(calibrator, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ocdlib.save(calibrator, "saved.npz")
    return lambda command: main(command.split())


def test_from_an_audit_to_a_calibrated_file(run, capsys):
    LABELLED.to_csv("old.csv")
    Path("new.csv").write_text("p,site\n0.8,north\n0.4,north\n0.8,south\n0.8,moon\n")
    assert run("audit old.csv --label ill --domain site --probabilities p --save mine.npz") == 0
    assert run("apply mine.npz new.csv --output out.csv") == 0
    np.testing.assert_allclose(pd.read_csv("out.csv")["calibrated_p_1"], [0.5, 0.1, 0.8, 0.8], atol=0.035)
    assert "are left as they were: ['moon']" in capsys.readouterr().err


def test_a_terminal_that_lacks_a_letter_does_not_stop_the_audit(run, monkeypatch):
    LABELLED.replace("north", "Zürich").to_csv("old.csv")
    terminal = io.TextIOWrapper(io.BytesIO(), encoding="ascii", write_through=True)
    monkeypatch.setattr("sys.stdout", terminal)
    assert run("audit old.csv --label ill --domain site --probabilities p") == 0
    assert rb"Z\xfcrich" in terminal.buffer.getvalue()


# Each line as it was, and what must be added to it. P stands for the probability, with a point or a comma.
FILES = {
    "plain": [("id,p,site", ",calibrated_p_1"), ("007,0.80,north", ",P."), ("1e3,.8,North ", ",P.")],
    "a spreadsheet's": [
        ("\ufeffMy title;;", ""),
        ("", ""),
        ("Site;P;Note", ";calibrated_p_1"),
        ('north;0,8;"two\r\nlines; ""quoted"""', ";P,"),
        (";;", ";"),
        ("north;n/a;=1+1", ";"),
        ("north;80%", ";;P,"),
    ],
    "quoted commas": [('"site","p"', ",calibrated_p_1"), ('"north","0,8"', ',"P,"')],
    "trailing separators": [("site,p", ",calibrated_p_1"), ("north,0.8,", "P.")],
    "a long cell": [("site,p,text", ",calibrated_p_1"), ("north,0.8," + "word " * 50_000, ",P.")],
}


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("kind", FILES)
def test_a_csv_file_keeps_every_byte(calibrator, run, kind, ending):
    Path("new.csv").write_bytes(ending.join(line for line, _ in FILES[kind]).encode())
    assert run("apply saved.npz new.csv --output out.csv") == 0
    decimals = f"{calibrator.predict_proba([0.8], ['north'])[0]:.8g}".removeprefix("0.")
    lines = [line + re.sub("P([.,])", rf"0\g<1>{decimals}", added) for line, added in FILES[kind]]
    assert Path("out.csv").read_bytes().decode() == ending.join(lines)


def test_json_lines_keep_their_text_also_when_compressed(run):
    lines = ['{"site":"moon","p":0.80,"more":{"id":"007"}}', "", '{"p":null}', '{"site":"moon", "p":0.4 }', ""]
    Path("new.jsonl.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    assert run("apply saved.npz new.jsonl.gz --output out.jsonl.gz") == 0
    lines[0], lines[3] = lines[0][:-1] + ', "calibrated_p_1": 0.8}', lines[3][:-1] + ', "calibrated_p_1": 0.4}'
    assert gzip.decompress(Path("out.jsonl.gz").read_bytes()).decode() == "\n".join(lines)


def test_parquet_keeps_its_types_its_index_and_its_order(calibrator, run):
    table = LABELLED.sample(frac=1, random_state=0).astype({"site": "category", "ill": "Int8"})
    table.assign(more=[[1, 2]] * len(table)).to_parquet("new.parquet", row_group_size=100)
    assert run("apply saved.npz new.parquet --output out.parquet") == 0
    copy = parquet.read_table("out.parquet")
    assert copy.drop_columns("calibrated_p_1").equals(parquet.read_table("new.parquet"))
    assert copy["calibrated_p_1"].equals(pa.chunked_array([calibrator.predict_proba(table, table["site"])]))
    pd.testing.assert_index_equal(pd.read_parquet("out.parquet").index, table.index)


def test_a_dataframe_keeps_its_index_and_is_not_changed(calibrator):
    table = pd.DataFrame({"site": ["north", None, "south"], "p": [0.8, np.nan, 0.4], 5: "x"}, index=[3, 3, 1])
    before, result = table.copy(), apply(calibrator, table)
    pd.testing.assert_frame_equal(table, before)
    pd.testing.assert_frame_equal(result.drop(columns="calibrated_p_1"), before)
    np.testing.assert_allclose(result["calibrated_p_1"], [0.5, np.nan, 0.4], atol=0.035)


def test_a_row_gets_the_same_answer_alone_and_in_a_batch(calibrator):
    scores = [0.0, 1e-9, 0.5, 1.0]
    alone = [calibrator.predict_proba([score], ["north"])[0] for score in scores]
    np.testing.assert_allclose(calibrator.predict_proba(scores, ["north"] * 4), alone)


def test_any_calibrator_of_logits_can_be_applied(run, capsys):
    ocdlib.save(ocdlib.TemperatureScaling().fit([[2, 0]] * 100, ["a", "a", "a", "b,c"] * 25, ["a", "b,c"]), "ts.npz")
    Path("new.csv").write_text("x,y\n2,0\n")
    assert run("apply ts.npz new.csv --output out.csv") == 1
    assert "Name them with --logits" in capsys.readouterr().err
    assert run("apply ts.npz new.csv --output out.csv --logits x,y") == 0
    assert dict(pd.read_csv("out.csv").iloc[0]) == pytest.approx(
        {"x": 2, "y": 0, "calibrated_p_a": 0.75, "calibrated_p_b,c": 0.25}
    )


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("apply saved.npz new.csv --output new.csv", "would overwrite"),
        ("apply saved.npz new.csv --output sub/../new.csv", "would overwrite"),
        ("apply saved.npz new.csv --output saved.npz", "would overwrite"),
        ("apply saved.npz new.csv --output out.parquet", "keeps its format"),
        ("apply saved.npz bare.csv --output out.csv", "no column named 'site'"),
        ("apply saved.npz done.csv --output out.csv", "already has a column"),
        ("apply saved.npz bad.csv --output out.csv", "Row 3, column 'p': 'high'"),
        ("apply new.csv saved.npz --output out.csv", "not an ocdlib calibrator"),
        ("audit new.csv --label ill --probabilities p --output new.csv", "would overwrite"),
        ("audit new.csv --label ill --probabilities p --save new.csv", "would overwrite"),
        ("audit new.csv --label ill --probabilities p --save new-audit.html", "would overwrite"),
    ],
)
def test_a_mistake_is_named_and_no_file_changes(run, capsys, command, message):
    Path("new.csv").write_text("site,p,ill\nnorth,0.8,1\n")
    Path("bare.csv").write_text("p\n0.8\n")
    Path("done.csv").write_text("site,p,calibrated_p_1\nnorth,0.8,1\n")
    Path("bad.csv").write_text("site,p\nnorth,0.8\nnorth,high\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert run(command) == 1
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_row_with_no_score_keeps_its_place(calibrator):
    found = calibrator.predict_proba([0.8, np.nan, 0.4], ["north"] * 3)
    np.testing.assert_allclose(found, [0.5, np.nan, 0.1], atol=0.035)


@pytest.mark.parametrize("columns", ["dog,cat", "logit_dog,logit_cat", "dog"])
def test_columns_are_matched_to_a_calibrators_classes_by_name(run, columns):
    update = LogisticUpdate(slope=False).fit([[0, 0]] * 400, ["cat", "cat", "cat", "dog"] * 100, ["cat", "dog"])
    ocdlib.save(update, "update.npz")
    Path("new.csv").write_text("dog,cat,logit_dog,logit_cat\n2,0,2,0\n")
    assert run(f"apply update.npz new.csv --output out.csv --logits {columns}") == 0
    assert pd.read_csv("out.csv")["calibrated_p_dog"].item() == pytest.approx(expit(2 - np.log(3)))


def test_a_table_of_another_library_is_read_by_name():
    table = LABELLED.assign(well=1 - LABELLED["p"])
    calibrator = audit(pa.table(table), label="ill", probabilities=["well", "p"], classes=[0, 1]).calibrator
    swapped = pa.table(table[["p", "well"]])
    np.testing.assert_array_equal(
        calibrator.predict_proba(swapped), calibrator.predict_proba(table[["well", "p"]].to_numpy())
    )


def test_a_calibrator_from_one_site_leaves_another_alone_and_counts_truly(run, capsys):
    north = audit(LABELLED[LABELLED["site"] == "north"], label="ill", domain="site", probabilities="p").calibrator
    ocdlib.save(north, "north.npz")
    Path("new.csv").write_text("p,site\n0.8,north\n0.8,south\n0.8,south\n")
    assert run("apply north.npz new.csv --output out.csv") == 0
    assert "Calibrated 1 rows" in capsys.readouterr().out
    for found in (pd.read_csv("out.csv")["calibrated_p_1"], north.predict_proba(pd.read_csv("new.csv"))):
        np.testing.assert_allclose(found, [0.5, 0.8, 0.8], atol=0.035)
    with pytest.warns(UserWarning, match="all rows count as 'north'"):
        assert apply(north, pd.DataFrame({"p": [0.8]}))["calibrated_p_1"].item() == pytest.approx(0.5, abs=0.035)


def test_the_files_are_written_before_anything_is_printed_and_the_report_names_the_calibrator(run, monkeypatch):
    class ClosedPipe(io.StringIO):
        def write(self, text):
            raise BrokenPipeError

    LABELLED.to_csv("old.csv")
    monkeypatch.setattr("sys.stdout", ClosedPipe())
    run("audit old.csv --label ill --probabilities p --methods logistic --save hosp.npz")
    assert ocdlib.load("hosp.npz").known_method_ == "logistic"
    page = Path("old-audit.html").read_text("utf-8")
    assert "ocdlib apply hosp.npz" in page
    assert "calibrator.npz" not in page


def test_settling_estimates_the_accuracy_and_what_is_saved_no_longer_depends_on_the_file(run, capsys):
    rng = np.random.default_rng(0)

    def rows(scale):
        logits = scale * rng.normal(size=(1500, 3))
        table = pd.DataFrame(logits, columns=["a", "b", "c"])
        return table.assign(label=table.columns[(logits + rng.gumbel(size=logits.shape)).argmax(axis=1)])

    old, new = rows(3), rows(1.5)
    ocdlib.save(audit(old, label="label", logits=["a", "b", "c"]).calibrator, "audited.npz")
    new.to_csv("new.csv", index=False)
    new[:3].to_csv("few.csv", index=False)
    assert run("apply audited.npz new.csv --output all.csv --settle --save settled.npz") == 0
    by_hand = ocdlib.AutoCalibrator().fit(old.iloc[:, :3], old["label"], list("abc")).settle(new.iloc[:, :3])
    assert f"{by_hand.accuracy_:.0%}" in capsys.readouterr().out
    assert run("apply settled.npz few.csv --output three.csv") == 0
    expected = by_hand.predict_proba(new.iloc[:, :3])
    np.testing.assert_allclose(pd.read_csv("all.csv").iloc[:, -3:], expected, atol=1e-4)
    np.testing.assert_allclose(pd.read_csv("three.csv").iloc[:, -3:], expected[:3], atol=1e-4)

    ocdlib.save(ocdlib.TemperatureScaling().fit(old.iloc[:, :3], old["label"], list("abc")), "ts.npz")
    assert run("apply ts.npz new.csv --output out.csv --logits a,b,c --settle") == 1
    assert "cannot settle" in capsys.readouterr().err


def test_only_one_new_domain_is_settled_on_and_the_audited_ones_keep_their_calibration():
    calibrator = audit(LABELLED, label="ill", domain="site", probabilities="p").calibrator
    before = apply(calibrator, LABELLED)
    with pytest.raises(ValueError, match="must name one domain"):
        apply(calibrator, LABELLED, settle=True)
    apply(calibrator, LABELLED.assign(site="east"), settle=True)
    pd.testing.assert_frame_equal(apply(calibrator, LABELLED), before)
    assert None not in calibrator.formulas()


def test_a_calibrator_that_takes_features_is_refused():
    X, y = np.random.default_rng(0).normal(size=(200, 2)), np.arange(200) % 2
    calibrator = ocdlib.MultiDomainCalibrator(LogisticRegression().fit(X, y)).fit(X, y)
    with pytest.raises(ValueError, match="takes features"):
        apply(calibrator, pd.DataFrame({"z": [3.0, -3.0]}), logits="z")
