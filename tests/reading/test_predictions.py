import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from ocdlib.reading import storage
from ocdlib.reading.predictions import read_predictions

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
        return read_predictions(path, "truth", "site", scores, "logits" if are_logits else "probabilities", classes)

    return read


def contents(predictions):
    return vars(predictions) | {"outputs": vars(predictions.outputs), "row_numbers": None}  # A title shifts those.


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
        contents(read(content)) | {"classes": []} for content in (SAVED_AS[variant](table), table.to_csv(index=False))
    )
    np.testing.assert_equal(messy, clean)


def test_parquet_equals_csv(table, read, tmp_path):
    table.astype({"truth": "category"}).set_index("site").to_parquet(tmp_path / "p.parquet")
    np.testing.assert_equal(
        contents(read_predictions(tmp_path / "p.parquet", "truth", "site", CLASSES, "logits")),
        contents(read(table.to_csv())),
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
        ("truth,site,p\n1,a,0,,5\n", {}, "Row 2.*'5' has no header"),
        ("truth,site,p\n1,a,0.5\nTotal,,3\n", {}, "Row 3, column 'site' is empty"),
        ("truth,site,p\n1,a,0.5\n2,a,0.5\n", {}, "Row 3.*'2' matches no score column.*--classes"),
        ("truth,site,p\nill,a,0.5\n", {"classes": ["well", "sick"]}, "'ill' is none of"),
        ("truth,site,p\n1,a,2\n", {"are_logits": False}, "use --logits"),
        ("truth,site,p\n1,a,35\n", {"are_logits": False}, "percentages, divide them by 100"),
        ("truth,site,p,q\n1,a,35,65\n", {"scores": ["p", "q"], "are_logits": False}, "sum to 100[^-]*$"),
        ("truth,site,proba\na,x,0.3\nb,x,0.6\n", {"scores": ["proba"]}, "matches no score column"),
        ("truth,site,p0\n1,a,0.3\n0,a,0.6\n", {"scores": ["p0"]}, "--classes 1,0 for class 0"),
        ("truth,site,p\n1,a,inf\n", {}, "not a finite logit"),
        ("truth,site,p,q\n1,a,0.2,0.3\n", {"scores": ["p", "q"], "are_logits": False}, "Row 2.* is under 1"),
        ("truth,site,p\n1,Zürich,0.5\n".encode("utf-16"), {}, "Save it as 'CSV UTF-8'"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(read, content, options, message):
    with pytest.raises(ValueError, match=message):
        read(content, **({"scores": ["p"]} | options))


@pytest.mark.parametrize(
    ("limit", "message"), [("storage.MAX_BYTES", "larger than the limit"), ("storage.MAX_ROWS", "limit of 50 rows")]
)
def test_input_past_a_limit_is_refused(table, read, monkeypatch, limit, message):
    monkeypatch.setattr(f"ocdlib.reading.{limit}", 50)
    with pytest.raises(ValueError, match=message):
        read(table.to_csv())


def test_a_single_column_is_a_binary_score(read):
    rows = "".join(
        f"{truth},{site},{p}\n"
        for site in "ab"
        for truth, p in [("TRUE", "80%"), ("false", "0%"), ("true", "0%"), ("False", "30%")]
    )
    predictions = read("truth,site,p\n" + rows, ["p"], are_logits=False)
    np.testing.assert_allclose(predictions.proba[:4, 1], [0.8, 0, 0, 0.3])
    assert predictions.labels[:4].tolist() == [1, 0, 1, 0]
    np.testing.assert_allclose(read("truth,site,p\n1,a,2\n", ["p"]).proba, [softmax([0, 2])])


@pytest.mark.parametrize(
    ("scores", "truths", "expected"),
    [
        ("p1,p2,p3", "12", [0, 1]),
        ("p1,p2,p3", "02", [0, 2]),
        ("p1,p0", "01", [1, 0]),
        ("p_b,p_a", "ab", [1, 0]),
        ("a_p,b_p", "10", [1, 0]),
        ("b_score,a_score", "ab", [1, 0]),
        ("proba_0,proba_1,proba_2+", ["2+", "0"], [2, 0]),
        ("p_no risk,p_high risk,p_low risk", ["low risk", "no risk"], [2, 0]),
        ("p_benign", ["benign", "malignant"], [1, 0]),
        ("p_no", ["no", "yes"], [1, 0]),
        ("p_-1", ["-1", "1"], [1, 0]),
        ("p(very high),p(low)", ["low", "very high"], [1, 0]),
        ("p1", "01", [0, 1]),
        ("model_v2", "01", [0, 1]),
    ],
)
def test_labels_follow_the_names_of_the_columns_before_their_order(read, scores, truths, expected):
    rows = "".join(f"{truth},a{',0' * len(scores.split(','))}\n" for truth in truths)
    assert read(f"truth,site,{scores}\n{rows}", scores.split(",")).labels.tolist() == expected


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("p.csv.gz", lambda t, path: t.to_csv(path)),
        ("p.jsonl", lambda t, path: t.to_json(path, orient="records", lines=True)),
        ("parts", lambda t, path: t.to_parquet(path, partition_cols=["site"])),
    ],
)
def test_other_formats_equal_csv(table, read, tmp_path, name, save):
    save(table, tmp_path / name)
    found = read_predictions(tmp_path / name, "truth", "site", CLASSES, "logits")
    np.testing.assert_equal(contents(found), contents(read(table.to_csv())))


def test_a_list_in_a_parquet_cell_is_named(tmp_path):
    pd.DataFrame({"truth": [0, 1], "p": [[0.2, 0.8], [0.5, 0.5]]}).to_parquet(tmp_path / "p.parquet")
    with pytest.raises(ValueError, match=r"Row 1, column 'p'.* holds a list.*2 rows"):
        read_predictions(tmp_path / "p.parquet", "truth", None, ["p"], "probabilities")


def test_a_parquet_file_with_too_many_scores_is_refused_from_its_metadata(table, tmp_path, monkeypatch):
    table.to_parquet(path := tmp_path / "p.parquet")
    content = path.read_bytes()
    path.write_bytes(content[:4] + bytes(500) + content[504:])  # Its values can no longer be read.
    monkeypatch.setattr(storage, "MAX_SCORES", 150)
    with pytest.raises(ValueError, match="limit of 50 rows of this width"):
        read_predictions(path, "truth", "site", CLASSES, "logits")


def test_the_domains_1_and_1_point_0_are_one(read):
    assert read("truth,site,p\n1,1,0\n0,1.0,0\n0,1,0\n0,2,0\n", ["p"]).domain_names == ["1", "2"]


def test_100_classes_rounded_to_two_decimals_keep_their_confidence(read):
    rng, columns = np.random.default_rng(0), [f"p{k}" for k in range(100)]
    proba = softmax(6 * np.eye(100)[:40] + rng.normal(size=(40, 100)) / 2, axis=1)
    rounded = pd.DataFrame(proba.round(2), columns=columns)
    assert rounded.sum(axis=1).min() < 0.85
    found = read(rounded.assign(truth=0, site="a").to_csv(), columns, are_logits=False).proba
    np.testing.assert_allclose(found, proba, atol=0.006)


def test_groups_and_models_are_numbered_and_follow_their_rows(table):
    table = table.assign(patient=np.arange(90) // 3, net=["wide", "deep"] * 45)
    found = read_predictions(table, "truth", "site", CLASSES, "logits", group="patient", model="net")[np.arange(1, 5)]
    assert [found.model_names[model] for model in found.models] == ["deep", "wide", "deep", "wide"]
    assert found.groups[0] == found.groups[1] != found.groups[2] == found.groups[3]
    assert read_predictions(table, "truth", "site", CLASSES, "logits")[np.arange(3)].groups is None


def test_predictions_may_have_500_domains():
    table = pd.DataFrame({"y": 1, "z": 2, "site": range(501)})
    assert len(read_predictions(table[:500], "y", "site", ["z"], "logits").domain_names) == 500
    with pytest.raises(ValueError, match="the limit is 500 domains"):
        read_predictions(table, "y", "site", ["z"], "logits")


def test_a_few_rows_that_do_not_sum_to_1_are_named(read):
    rows = ["0,a,0.5,0.2\n" if row in (5, 50, 51, 200) else "0,a,0.5,0.5\n" for row in range(2, 232)]
    with pytest.raises(ValueError, match=r"This concerns 4 rows: 5, 50, 51, 200$"):
        read("truth,site,p,q\n" + "".join(rows), ["p", "q"], are_logits=False)


@pytest.mark.parametrize("scores", [[-0.2, -1.8], (-0.2, -1.8), {"A": -0.2, "B": -1.8}, np.array([-0.2, -1.8])])
@pytest.mark.parametrize("name", ["log.jsonl", "log.csv"])
def test_a_list_of_log_likelihoods_is_named_and_counted(tmp_path, scores, name):
    log = pd.DataFrame({"truth": [0, 1, 1], "ll": [scores] * 3})
    (tmp_path / name).write_text(log.to_csv() if name == "log.csv" else log.to_json(orient="records", lines=True))
    with pytest.raises(ValueError, match=r"holds a list.*a column or a key of its own.*--logits.*concerns 3 rows"):
        read_predictions(tmp_path / name, "truth", None, ["ll"], "logits")


def test_options_that_sum_to_under_1_are_counted_and_the_advice_works(table):
    table[CLASSES] = 0.8 * softmax(table[CLASSES], axis=1)
    with pytest.raises(ValueError, match=r"other tokens.*logarithms as --logits.*concerns 90 rows"):
        read_predictions(table, "truth", None, CLASSES, "probabilities")
    found = read_predictions(table.assign(**np.log(table[CLASSES])), "truth", None, CLASSES, "logits")
    np.testing.assert_allclose(found.proba, table[CLASSES] / 0.8)


def test_empty_cells_and_percentages_are_counted_in_one_message():
    table = pd.DataFrame({"y": "a", "said": "a", "sure": [95] * 207 + [None] * 93})
    message = r"(?s)Row 207.*is empty.*remove such rows.*93 rows: 207, 208.*divide them by 100"
    with pytest.raises(ValueError, match=message):
        read_predictions(table, "y", None, ["sure"], "confidence", prediction="said")
