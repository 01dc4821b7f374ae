import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from ocdlib import TemperatureScaling, metrics, tables
from ocdlib.audit.predictions import read_predictions
from ocdlib.audit.report import audit
from ocdlib.cli import main

CLASSES = ["cat", "dog", "fox"]


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=90)
    logits = (3 * (np.eye(3)[y] + rng.normal(size=(90, 3)))).round(3)
    return pd.DataFrame(logits, columns=CLASSES).assign(
        truth=np.array(CLASSES)[y], site=np.repeat(["NA", "east", "west"], 30)
    )


@pytest.fixture
def read(tmp_path):
    def read(content, scores=CLASSES, are_logits=True, classes=()):
        path = tmp_path / "predictions.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_predictions(path, "truth", "site", scores, are_logits, classes)

    return read


def test_a_domain_left_out_is_scored_by_a_fit_on_the_others(table, read):
    report = audit(read(table.to_csv(index=False)))
    east, logits, y = table["site"] == "east", table[CLASSES], table["truth"]
    proba = TemperatureScaling().fit(logits[~east], y[~east], CLASSES).predict_proba(logits[east])
    assert report.left_out.set_index(["domain", "method"])["ece"]["east", "TS"] == pytest.approx(
        metrics.ece(y[east], proba, classes=CLASSES)
    )
    assert report.by_domain["ECE %"]["east"] == pytest.approx(
        100 * metrics.ece(y[east], softmax(logits[east], axis=1), classes=CLASSES)
    )


SAVED_AS = {
    "semicolons and decimal commas": lambda t: t.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": lambda t: t.to_csv(index=False, decimal=","),
    "tabs": lambda t: t.to_csv(index=False, sep="\t"),
    "a mark and CRLF": lambda t: "\ufeff" + t.to_csv(index=False, lineterminator="\r\n"),
    "a title and empty rows": lambda t: "Results, by site\n\n" + t.to_csv(index=False).replace("\n", "\n,,,,\n\n", 3),
    "Excel's sep line": lambda t: "sep=;\n" + t.to_csv(index=False, sep=";"),
    "capitals and spaces": lambda t: (
        t.assign(truth=t["truth"].str.title() + " ").rename(columns=str.upper).to_csv(index=False).replace(",", ", ")
    ),
    "mixed case": lambda t: t.to_csv(index=False).replace("east", "East ", 2),
    "an index and trailing separators": lambda t: t.to_csv().replace("\n", ",\n").replace("site,", "site"),
    "a line break in the header": lambda t: t.assign(**{"note\nmore": "x"}).to_csv(index=False),
    "a true minus sign": lambda t: t.to_csv(index=False).replace("-", "−"),
    "class numbers with decimals": lambda t: t.assign(truth=t["truth"].map(CLASSES.index).astype(float)).to_csv(
        index=False
    ),
}


@pytest.mark.parametrize("variant", SAVED_AS)
def test_files_as_people_save_them_give_the_clean_result(table, read, variant):
    messy, clean = (
        vars(read(content)) | {"reading": ""} for content in (SAVED_AS[variant](table), table.to_csv(index=False))
    )
    np.testing.assert_equal(messy, clean)


def test_parquet_equals_csv(table, read, tmp_path):
    table.astype({"truth": "category"}).set_index("site").to_parquet(tmp_path / "p.parquet")
    np.testing.assert_equal(
        vars(read_predictions(tmp_path / "p.parquet", "truth", "site", CLASSES, True)), vars(read(table.to_csv()))
    )


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("truth,place,p\n1,a,0.5\n", {}, r"no column named 'site'. Its columns are \['truth', 'place', 'p'\]"),
        ("truth,site,p,P\n1,a,0.5,1\n", {}, "two columns named 'p'"),
        ("truth,site,p\n", {}, "no rows"),
        ("", {}, "no column named"),
        ("Title\ntruth,site,p\n1,a,0.5\n\n0,a,\n", {}, "Row 5, column 'p' is empty"),
        ("truth,site,p\n1,a,0.5\n0,a,high\n", {}, "Row 3, column 'p': 'high' is not a plain number"),
        ('truth,site,p\n1,a,"1,234"\n', {}, "'1,234' is not a plain number"),
        ("truth\tsite\tp\n1\ta\t1,234\n", {}, "'1,234' is not a plain number"),
        ("truth;site;p\n1;a;0.5\n1;a;0,5\n", {}, "one decimal mark throughout"),
        ("truth,site,p\n1,a,0,5\n", {}, "Row 2.*has no header"),
        ("truth,site,p\n1,a,0,,5\n", {}, "not a regular table"),
        ("truth,site,p\n1,a,0.5\nTotal,,3\n", {}, "Row 3, column 'site' is empty"),
        ("truth,site,p\n1,a,0.5\n2,a,0.5\n", {}, "Row 3.*'2' matches no score column.*--classes"),
        ("truth,site,p\nill,a,0.5\n", {"classes": ["well", "sick"]}, "'ill' is none of"),
        ("truth,site,p\n1,a,2\n", {"are_logits": False}, "use --logits"),
        ("truth,site,p\n1,a,inf\n", {}, "not a finite logit"),
        ("truth,site,p,q\n1,a,0.2,0.3\n", {"scores": ["p", "q"], "are_logits": False}, "Row 2.* is not 1"),
        ("truth,site,p\n1,Zürich,0.5\n".encode("utf-16"), {}, "Save it as 'CSV UTF-8'"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(read, content, options, message):
    with pytest.raises(ValueError, match=message):
        read(content, **({"scores": ["p"]} | options))


@pytest.mark.parametrize(
    ("limit", "message"), [("MAX_BYTES", "larger than the limit"), ("MAX_ROWS", "limit of 50 rows")]
)
def test_input_past_a_limit_is_refused(table, read, monkeypatch, limit, message):
    monkeypatch.setattr(tables, limit, 50)
    with pytest.raises(ValueError, match=message):
        read(table.to_csv())


def test_a_single_column_is_a_binary_score_and_gets_the_binary_maps(read):
    rows = "".join(
        f"{truth},{site},{p}\n"
        for site in "ab"
        for truth, p in [("TRUE", "80%"), ("false", "0%"), ("true", "0%"), ("False", "30%")]
    )
    predictions = read("truth,site,p\n" + rows, ["p"], are_logits=False)
    np.testing.assert_allclose(predictions.proba[:4, 1], [0.8, 0, 0, 0.3])
    assert predictions.labels[:4].tolist() == [1, 0, 1, 0]
    scores = audit(predictions).summary()
    assert {"Robust isotonic", "BBQ", "Platt"} < set(scores.index)
    assert np.isfinite(scores.to_numpy()).all()
    np.testing.assert_allclose(read("truth,site,p\n1,a,2\n", ["p"]).proba, [softmax([0, 2])])


@pytest.mark.parametrize("sites", [["<script>alert(1)</script>", "=1+1", "$x^$"], ["only"]])
def test_the_command_prints_each_domain_and_writes_one_page_where_names_stay_text(table, tmp_path, capsys, sites):
    table.assign(site=np.resize(sites, 90)).to_csv(tmp_path / "p.csv")
    arguments = ["audit", str(tmp_path / "p.csv"), "--label", "truth", "--domain", "site", "--logits", "cat,dog,fox"]
    assert main([*arguments, "--output", str(tmp_path / "report.html")]) == 0
    printed, page = capsys.readouterr().out, (tmp_path / "report.html").read_text()
    assert all(site in printed for site in sites)
    assert "<script" not in page
    assert page.count('src="data:image/png') == page.count("src=") == len(sites)
    assert main([*arguments, "--output", str(tmp_path / "p.csv")]) == 1
    assert "would overwrite" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("scores", "truths", "expected"),
    [
        ("p1,p2,p3", "12", [0, 1]),
        ("p1,p2,p3", "02", [0, 2]),
        ("p1,p0", "01", [1, 0]),
        ("p_b,p_a", "ab", [1, 0]),
        ("a_p,b_p", "10", [1, 0]),
    ],
)
def test_labels_follow_the_names_of_the_columns_before_their_order(read, scores, truths, expected):
    rows = "".join(f"{truth},a{',0' * len(scores.split(','))}\n" for truth in truths)
    assert read(f"truth,site,{scores}\n{rows}", scores.split(",")).labels.tolist() == expected
