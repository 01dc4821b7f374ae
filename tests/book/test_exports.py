"""Tables and figures as data."""

import io

import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pandas as pd
import pytest

import ocdlib
from ocdlib.book import read_tables, scorecard, show
from ocdlib.book.builder.notebooks import shipped_notebooks
from ocdlib.book.exports import exports_of
from ocdlib.evaluation.verdicts import Claim, below_zero
from ocdlib.stats import Estimate


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """A function that saves all that `show` has displayed as an executed notebook, and returns its path."""
    outputs = []
    monkeypatch.setattr(
        show, "display", lambda bundle, raw: outputs.append(nbformat.v4.new_output("display_data", bundle))
    )

    def save():
        nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(outputs=outputs)]), tmp_path / "out")
        return tmp_path / "out"

    return save


def test_a_table_keeps_its_fractions_ids_and_texts_and_gives_each_end_of_an_interval_a_column(saved):
    columns = {"gap (%)": [Estimate(1 / 3, 0.1, np.inf, 4), np.nan], "code": ["007", "NA"], "n": np.array([1, 2])}
    show.table(pd.DataFrame(columns, pd.Index(["ts", "cts"], name="method")), "", percent=["gap (%)"], name="Gaps, all")
    expected = {"method": ["ts", "cts"], "gap": [1 / 3, np.nan], "gap_low": [0.1, np.nan], "gap_high": [np.inf, np.nan]}
    expected |= {"code": ["007", "NA"], "n": [1, 2]}
    pd.testing.assert_frame_equal(read_tables(saved())["gaps_all"], pd.DataFrame(expected), check_exact=True)


def test_a_summary_has_a_row_for_each_cell_with_its_standard_error(saved):
    scores = {
        "method": "ts",
        "target": list("aabb"),
        "seed": [0, 1] * 2,
        "ece": [0.1, 0.2, 0.3, 0.3],
        "access": "oracle",
    }
    show.table(ocdlib.summarise(pd.DataFrame(scores)), "", name="ece")
    table = read_tables(saved())["ece"]
    assert table["target"].tolist() == ["a", "b", "Mean"]
    np.testing.assert_allclose(table[["ece", "ece_se"]], [[0.15, 0.05], [0.3, 0], [0.225, 0.025]], atol=1e-12)


def test_a_table_of_text_keeps_the_numbers_behind_it(saved):
    claim = Claim("It wins.", "page").judged({"": Estimate(-0.01234, -0.02, -0.005, 4)}, below_zero, scale=100)
    claims = {"Table 1": [claim, Claim("It scales.", "page")]}
    show.table(scorecard.table(claims), "", name="claims", values=scorecard.estimates(claims))
    (row,) = read_tables(saved())["claims"][["claim", "Verdict", "Ours", "Ours_low", "Ours_high"]].to_numpy().tolist()
    assert row == ["It wins.", "holds", -0.01234, -0.02, -0.005]


def test_every_output_gets_a_file_of_its_own_inside_its_folder(saved):
    for name in ["", "../../A", "a", ""]:
        show.table(pd.Series([1.0]), "", name=name)
    show.figure(plt.figure(), "", "")
    exports = list(exports_of(nbformat.read(saved(), 4)))
    files = ["tables/table_1.csv", "tables/a.csv", "tables/a_2.csv", "tables/table_4.csv", "figures/figure_1.pdf"]
    assert [export.file for export in exports] == files
    assert exports[-1].content().startswith(b"%PDF")


def test_a_formula_stays_text_in_the_csv_and_a_negative_number_stays_a_number(saved):
    show.table(pd.DataFrame({"=A1": [-0.5], "text": ["@SUM(1)"]}, pd.Index(["=1+1"], name="target")), "")
    (export,) = exports_of(nbformat.read(saved(), 4))
    written = pd.read_csv(io.BytesIO(export.content()))
    assert written.to_dict("records") == [{"target": "'=1+1", "'=A1": -0.5, "text": "'@SUM(1)"}]
    assert export.frame()["target"].tolist() == ["=1+1"]


def test_what_is_no_executed_notebook_is_refused(tmp_path):
    with pytest.raises(ValueError, match="has not been executed"):
        read_tables(shipped_notebooks()["primer"])
    for content in ["a,b", "[]", "{}"]:
        (tmp_path / "file").write_text(content)
        with pytest.raises(ValueError, match="not a Jupyter notebook"):
            read_tables(tmp_path / "file")
