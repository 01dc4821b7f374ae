"""A table may be compressed, zipped or in a folder, and none of it is ever put in a temporary file."""

import gzip
import io
import sys
import tempfile
import zipfile
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

from ocdlib.reading import storage
from ocdlib.reading.formats import open_file
from ocdlib.reading.tables import read_table

TABLE = pd.DataFrame({"p": [0.25, 0.5]})
CSV = b"p\n0.25\n0.5\n"
CONTENTS = {
    "t.csv": CSV,
    "t.CSV.gz": gzip.compress(CSV),
    "t.jsonl": b'{"p": 0.25}\n{"p": 0.5}',
    "t.pq": TABLE.to_parquet(),
}


@pytest.fixture(autouse=True)
def no_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))


def scores(path):
    return read_table(path, [], ["p"])["p"].tolist()


def copy(source, output):
    storage.check_copy(source, output)
    file = open_file(source, ["p"])
    file.copy(output, 2 * read_table(file, [], ["p"]).set_axis(["q"], axis=1))


@pytest.mark.parametrize("name", ["t.CSV.GZ", "t.csv.bz2", "t.tsv.XZ", "t.csv.zip"])
def test_what_pandas_compresses_is_read(tmp_path, name):
    TABLE.to_csv(tmp_path / name)
    assert scores(tmp_path / name) == [0.25, 0.5]


@pytest.mark.parametrize("suffix", [".GZ", ".bz2", ".xz", ".zst", ".lz4"])
def test_a_copy_is_compressed_as_its_name_says(tmp_path, suffix):
    (tmp_path / "t.csv").write_bytes(CSV)
    copy(tmp_path / "t.csv", output := tmp_path / f"copy.csv{suffix}")
    found = pd.read_csv(pa.input_stream(output) if suffix in (".zst", ".lz4") else output)
    assert found.to_dict("list") == {"p": [0.25, 0.5], "q": [0.5, 1]}
    assert scores(output) == [0.25, 0.5]


@pytest.mark.parametrize(
    ("source", "output"),
    [("t.csv", "c.csv.zip"), ("t.csv", "c.tar.gz"), ("t.csv", "c.XLSX"), ("t.csv", "c.jsonl.bz2"), ("t.pq", "c.pq.gz")],
)
def test_a_name_that_promises_another_kind_of_file_is_refused(tmp_path, source, output):
    (tmp_path / source).write_bytes(CONTENTS[source])
    with pytest.raises(ValueError, match=f"cannot be called {output}"):
        copy(tmp_path / source, tmp_path / output)


@pytest.mark.parametrize("name", CONTENTS)
def test_the_one_table_in_a_zip_or_a_folder_is_read_and_copied(tmp_path, name):
    with zipfile.ZipFile(tmp_path / "export.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(f"export/{name}", CONTENTS[name])
        archive.writestr(f"__MACOSX/export/._{name}", "")
        archive.writestr("export/_SUCCESS", "")
        archive.extractall(tmp_path)
    for source in ("export.zip", "export"):
        copy(tmp_path / source, tmp_path / name)
        assert read_table(tmp_path / name, [], ["q"])["q"].tolist() == [0.5, 1]


@pytest.mark.parametrize(("names", "message"), [(["a.csv", "b.csv"], "several tables"), (["a.docx"], "holds no CSV")])
def test_a_zip_needs_exactly_one_table(tmp_path, names, message):
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        for name in names:
            archive.writestr(name, CSV)
    with pytest.raises(ValueError, match=message):
        scores(tmp_path / "t.zip")


@pytest.mark.parametrize("name", ["t.csv.gz", "t.csv.bz2", "t.csv.xz", "t.csv.zip"])
def test_a_download_that_was_cut_short_is_named(tmp_path, name):
    pd.DataFrame({"p": range(1000)}).to_csv(path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(ValueError, match=f"{name} is damaged"):
        scores(path)


@pytest.mark.parametrize(("name", "row"), [("t.csv", b"1\n"), ("t.csv", b'"1"\r'), ("t.jsonl", b'{"p": "\\""}\n')])
def test_too_many_rows_are_refused_before_the_rest_is_read(tmp_path, monkeypatch, name, row):
    monkeypatch.setattr(storage, "MAX_ROWS", 100)
    monkeypatch.setattr(storage, "BLOCK_BYTES", 50)
    (tmp_path / name).touch()
    stream = io.BytesIO(row * 750)
    monkeypatch.setattr(stream, "close", lambda: None)
    monkeypatch.setattr(Path, "open", lambda path, mode: stream)
    with pytest.raises(ValueError, match="limit of 100 rows"):
        scores(tmp_path / name)
    assert stream.tell() < 250 * len(row)


def test_line_breaks_within_cells_are_no_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "MAX_ROWS", 100)
    monkeypatch.setattr(storage, "BLOCK_BYTES", 50)
    TABLE.sample(100, replace=True, random_state=0).assign(text="a\nb\nc\nd").to_csv(tmp_path / "t.csv")
    assert len(scores(tmp_path / "t.csv")) == 100


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has files without a name.")
def test_a_copy_has_no_name_until_it_is_whole_so_that_a_kill_leaves_nothing(tmp_path):
    with storage.open_output(tmp_path / "copy.csv") as stream:
        stream.write(CSV)
        stream.flush()
        assert not list(tmp_path.iterdir())
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [CSV]
