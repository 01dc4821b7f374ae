"""Every row and cell of a file arrives, or the true cause is named."""

import csv
import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from ocdlib.reading.formats import open_file
from ocdlib.reading.tables import read_table

P = [0.1, 0.2, 0.3, 0.4, 0.5]


@pytest.fixture
def saved(tmp_path):
    def saved(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode())
        return tmp_path / name

    return saved


def reviews(texts, separator):
    return "".join(f"{text}{separator}{p}\n" for text, p in zip(["text", *texts], ["p", *P], strict=True))


def copied(path, decimal="."):
    """The copy of a file, in which the new column q repeats the column p."""
    copy = path.with_stem("copy")
    file = open_file(path, ["p"])
    file.copy(copy, read_table(file, [], ["p"], allow_missing=True).set_axis(["q"], axis=1), decimal)
    return copy


@pytest.mark.parametrize("separator", "\t,")
@pytest.mark.parametrize(
    "texts",
    [
        ["a", 'a 5" screen', "c", 'a 7" one', "e"],
        ["'tis good", "b", "c", "the dogs'", "e"],
        ["#1 phone", "b", "#2", "d", "e"],
        ["a", "x" * 140_000, "c", "d", "e"],
    ],
    ids=["inches", "apostrophes", "hashes", "a long cell"],
)
def test_odd_texts_keep_their_rows_also_in_the_copy(saved, texts, separator):
    path = saved(reviews(texts, separator))
    table = read_table(path, [], ["p"], texts=["text"])
    assert (table["text"].tolist(), table["p"].tolist(), table.index.tolist()) == (texts, P, [2, 3, 4, 5, 6])
    assert read_table(copied(path), [], ["q"])["q"].tolist() == P


def test_between_tabs_a_stray_quote_is_text(saved):
    texts = ['"Great phone', "b", "c", 'a 5" screen', "e"]
    assert copied(saved(reviews(texts, "\t"))).read_text().splitlines()[1:] == [
        f"{text}\t{p}\t{p}" for text, p in zip(texts, P, strict=True)
    ]


@pytest.mark.parametrize("inner", ['""', '\\"'])
def test_a_quote_within_quotes_is_doubled_or_follows_a_backslash(saved, inner):
    assert (
        read_table(saved(f'text,p\n"5{inner} wide, flat",1\n'), [], ["p"], texts=["text"])["text"].item()
        == '5" wide, flat'
    )


@pytest.mark.parametrize("separator", "\t,")
@pytest.mark.parametrize(
    "texts",
    [
        ['"Great phone', "b", "c", 'a 5" screen', "e"],
        ['"Great phone', "b", "c", 'screen of 5"', "e"],
        ['"Great phone', "b", "c", "d", "e"],
        ["a", "b", "c", "d", '"e'],
        ['"Great" phone', "b", '"so "so"', "d", "e"],
        ['"quoted"', '"Great phone', '"quoted"', 'a 5" screen', "e"],
    ],
)
def test_stray_quotes_never_lose_a_row(saved, texts, separator):
    try:
        found = read_table(saved(reviews(texts, separator)), [], ["p"], allow_missing=True)["p"].tolist()
    except ValueError as error:
        found = str(error)
    assert found == P or "quote" in found


def test_a_quoted_cell_may_span_lines_and_rows_are_counted_as_in_a_spreadsheet(saved):
    table = read_table(saved('text,p\r\n"a\r\n\r\nb, ""c""",0.1\n\r\nd,0.2\r\n'), [], ["p"], texts=["text"])
    assert table["text"].to_dict() == {2: 'a\n\nb, "c"', 4: "d"}


@pytest.mark.parametrize("name", ["it's.csv", "a[1]*.csv", "a?.csv", "$path; drop.csv", "a[1].jsonl", "a[1].parquet"])
def test_a_path_is_only_a_path(tmp_path, name):
    save = {".csv": "to_csv", ".parquet": "to_parquet", ".jsonl": "to_json"}[(tmp_path / name).suffix]
    options = {"orient": "records", "lines": True} if save == "to_json" else {}
    getattr(pd.DataFrame({"p": [9]}), save)((tmp_path / name).with_stem("a1"), **options)
    getattr(pd.DataFrame({"p": P}), save)(tmp_path / name, **options)
    assert read_table(tmp_path / name, [], ["p"])["p"].tolist() == P


def test_one_column_may_have_decimal_commas(saved):
    assert read_table(saved('p\n"0,5"\n"0,25"\n'), [], ["p"])["p"].tolist() == [0.5, 0.25]
    with pytest.raises(ValueError, match=r"Row 2.*',' in an unquoted value"):
        read_table(saved("p\n0,5\n0,25\n"), [], ["p"])


@pytest.mark.parametrize(
    ("content", "message"),
    [('"y" "p"\n"1" 1 0.5\n"2" 0 0.2\n', "Spaces, as from R's"), ('"y"\t"p"\n"1"\t1\t0.5\n"2"\t0\t0.2\n', "row names")],
)
def test_a_file_of_write_table_is_named_as_one(saved, content, message):
    with pytest.raises(ValueError, match=message):
        read_table(saved(content), ["y"], ["p"])


def test_signs_and_money_are_numbers(saved):
    table = read_table(saved("p\n-$5.20\n$-5.20\n+5.20 €\n−5.20%\n"), [], ["p"])
    np.testing.assert_allclose(table["p"], [-5.2, -5.2, 5.2, -0.052])


def test_json_lines_are_read_whatever_the_other_fields_hold(saved):
    objects = [{"p": 1, "y": "a", "note": 5}] * 3000
    objects += [{"p": 0.5, "y": 2, "note": "x" * 3_000_000}, {"y": True, "p": -np.inf, "note": {"a/b": [np.nan]}}]
    table = read_table(saved("\n".join(map(json.dumps, objects)), "table.jsonl"), ["y"], ["p"])
    assert (table["p"].tolist()[-3:], table["y"].tolist()[-3:]) == ([1, 0.5, -np.inf], ["a", "2", "true"])


@pytest.mark.parametrize("line", ['{"p": 0.5', '[{"p": 0.5}]', '{"p": 0.5} {"p": 0.5}'])
def test_a_line_that_is_no_json_object_is_named(saved, line):
    with pytest.raises(ValueError, match="Line 3 is not a JSON object"):
        read_table(saved(f'{{"p": 0.1}}\n\n{line}\n', "table.jsonl"), [], ["p"])


def test_a_list_in_a_json_line_is_named(saved):
    with pytest.raises(ValueError, match=r"Row 1, column 'p': '\[0.1,0.9\]' holds a list"):
        read_table(saved('{"p": [0.1, 0.9]}\n', "table.jsonl"), [], ["p"])


def test_parquet_parts_keep_every_column_and_their_folders_names(tmp_path):
    for site, columns in {"01": {"p": [1]}, "02": {"p": [0.5], "note": ["late"]}, "1": {"p": [0.25]}}.items():
        (folder := tmp_path / "parts" / f"site={site}").mkdir(parents=True)
        pd.DataFrame(columns).to_parquet(folder / "part.parquet")
    assert read_table(tmp_path / "parts", ["site"], ["p"])["site"].tolist() == ["01", "02", "1"]
    assert parquet.read_table(copied(tmp_path / "parts")).to_pydict() == {
        "p": [1, 0.5, 0.25],
        "note": [None, "late", None],
        "site": ["01", "02", "1"],
        "q": [1, 0.5, 0.25],
    }


@given(
    rows=st.lists(st.lists(st.text('a"\\,;\t\n ', max_size=6), max_size=2), min_size=1, max_size=6),
    separator=st.sampled_from(",;\t|"),
)
def test_whatever_the_csv_module_writes_is_read_and_copied(tmp_path_factory, rows, separator):
    rows = [[str(number), *cells] for number, cells in enumerate(rows)]
    path = tmp_path_factory.mktemp("csv") / "table.csv"
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([["p", "a", "b"], *rows])
    padded = [row + [""] * (3 - len(row)) for row in rows]
    assert open_file(path, ["p"]).read([0, 1, 2], 0).to_numpy().tolist() == padded
    copy = csv.reader(io.StringIO(copied(path).read_text()), delimiter=separator)
    assert list(copy)[1:] == [[*row, row[0]] for row in padded]


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        (r'"x \"q\" C:\dir"', r'x "q" C:\dir'),
        (r'"x ""q"" C:\dir\"', 'x "q" C:\\dir\\'),
        (r'"\""q\"""', r"\"q\""),
        (' "a, b" ', "a, b"),
    ],
)
def test_a_backslash_is_text_unless_it_escapes_a_quote(saved, cell, text):
    assert read_table(saved(f'text,p\n{cell},1\n"b",2\n'), [], ["p"], texts=["text"])["text"].tolist() == [text, "b"]


def test_a_quote_that_is_never_closed_is_refused_with_its_line(saved):
    with pytest.raises(ValueError, match="Line 4 opens a quote"):
        read_table(saved('Title\np,text\n1,a\n2,"cut o'), [], ["p"])


def test_a_comma_after_the_last_value_of_a_json_line_is_fine_also_in_the_copy(saved):
    assert copied(saved('{"p": 0.5,}\n', "table.jsonl")).read_text() == '{"p": 0.5, "q": 0.5}\n'


def test_a_key_that_first_occurs_late_is_read(saved):
    path = saved("{}\n" * 40_000 + '{"P": 0.5}\n', "table.jsonl")
    assert read_table(path, [], ["p"])["p"].to_dict() == {40_001: 0.5}


@pytest.mark.parametrize(
    ("frequency", "first"), [("M", "2021-01"), ("Q", "2021Q1"), ("Y", "2021"), ("D", "2021-01-01")]
)
def test_periods_in_parquet_keep_their_names(tmp_path, frequency, first):
    periods = pd.period_range("2021-01-01", periods=5, freq=frequency, name="when")
    pd.DataFrame({"p": P}, periods).to_parquet(tmp_path / "table.parquet")
    assert read_table(copied(tmp_path / "table.parquet"), ["when"])["when"].iloc[0] == first


def test_a_process_that_never_wrote_a_period_reads_its_name(tmp_path):
    pd.DataFrame({"when": pd.period_range("2021-01", periods=1, freq="M")}).to_parquet(tmp_path / "table.parquet")
    code = "from ocdlib.reading.tables import read_table; print(read_table('table.parquet', ['when'])['when'].item())"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "2021-01\n"


def test_a_timestamp_of_spark_in_the_year_9999_survives_the_copy(tmp_path):
    until = pa.array(np.array(["9999-12-31"], "datetime64[us]"))
    table = pa.table({"p": [0.5], "until": until})
    parquet.write_table(table, tmp_path / "t.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert parquet.read_table(copied(tmp_path / "t.parquet"))["until"].to_pylist() == until.to_pylist()


@pytest.fixture
def delta(tmp_path):
    """Write a version of a Delta table: one new part, and the removal of some old ones."""

    def write(version, removed=()):
        (tmp_path / "_delta_log").mkdir(exist_ok=True)
        (tmp_path / "site=a").mkdir(exist_ok=True)
        pd.DataFrame({"p": [version]}).to_parquet(tmp_path / f"site=a/part-{version}.parquet")
        actions = [{"remove": {"path": f"site=a/part-{old}.parquet"}} for old in removed]
        actions.append({"add": {"path": f"site=a/part-{version}.parquet"}})
        (tmp_path / f"_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, actions)))

    return write


def test_a_delta_table_is_read_until_a_part_is_removed(delta, tmp_path):
    delta(0)
    delta(1)
    assert read_table(tmp_path, [], ["p"])["p"].tolist() == [0, 1]
    delta(2, removed=[0, 1])
    for folder in (tmp_path, tmp_path / "site=a"):
        with pytest.raises(ValueError, match=r"Delta Lake.*deleted or overwritten"):
            read_table(folder, [], ["p"])


def test_a_delta_table_with_a_part_that_its_log_lacks_is_refused(delta, tmp_path):
    delta(0)
    pd.DataFrame({"p": [9]}).to_parquet(tmp_path / "aborted.parquet")
    with pytest.raises(ValueError, match="Delta Lake"):
        read_table(tmp_path, [], ["p"])


@pytest.mark.parametrize(("kind", "mark"), [("Iceberg", "metadata/v1.metadata.json"), ("Hudi", ".hoodie/1.commit")])
def test_other_tables_with_versions_are_refused(tmp_path, kind, mark):
    for name in (mark, "data/part.parquet"):
        (tmp_path / name).parent.mkdir()
    (tmp_path / mark).touch()
    pd.DataFrame({"p": P}).to_parquet(tmp_path / "data/part.parquet")
    for folder in (tmp_path, tmp_path / "data"):
        with pytest.raises(ValueError, match=kind):
            read_table(folder, [], ["p"])
