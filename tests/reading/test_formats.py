"""Every row and cell of a file arrives, or the true cause is named."""

import json

import numpy as np
import pandas as pd
import pytest
from pyarrow import parquet

from ocdlib.reading.formats import copy_with_columns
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
    copy_with_columns(
        path, copy, read_table(path, [], ["p"], allow_missing=True).set_axis(["q"], axis=1), ["p"], decimal
    )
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
    with pytest.raises(ValueError, match=r"Row 1, column 'p': '\[0.1,0.9\]' is not a plain number"):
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
