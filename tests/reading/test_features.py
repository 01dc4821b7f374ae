"""A column becomes a feature, or stops the command by name."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

from ocdlib.cli import main
from ocdlib.tabular.real import Columns
from ocdlib.training.data import load_table

N = 120
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"domain": ["n", "e", "w"] * 40, "label": np.repeat(["a", "b"], 60), "x": RNG.normal(size=N)})
WEIGHTS = RNG.integers(50, 100, N).astype(str).tolist()


@pytest.fixture
def read(tmp_path):
    def read(table, **columns):
        table.to_csv(tmp_path / "table.csv", index=False)
        return load_table("mine", tmp_path / "table.csv", Columns(**columns))

    return read


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("id", RNG.permutation(10**5)[:N]),
        ("patientID", np.repeat(RNG.permutation(10**5)[:40], 3)),
        ("record", 1000 + RNG.integers(1, 50, N).cumsum()),
        ("record", 5000 - 7 * np.arange(N)),
        ("record", RNG.permutation(N)),
        ("record", [f"P{number:04}" for number in range(N)]),
        ("age", 41 + np.arange(N)),
    ],
)
def test_an_identifier_is_named_and_can_be_dropped(read, name, values):
    table = TABLE.assign(**{name: values})
    with pytest.raises(ValueError, match=f"'{name}' looks like an identifier.*--drop '{name}'.*--keep '{name}'"):
        read(table)
    assert read(table, drop=[name]).fingerprint == read(TABLE).fingerprint


def test_four_ages_in_a_row_are_not_dropped_and_can_be_kept(read):
    table = TABLE[:4].assign(age=[41, 42, 43, 44])
    with pytest.raises(ValueError, match="--keep 'age'"):
        read(table)
    assert read(table, keep=["age"]).inputs[:, 1].tolist() == [41, 42, 43, 44]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("age", np.sort(RNG.integers(20, 70, N))),
        ("income", RNG.permutation(10**5)[:N]),
        ("hour", np.arange(N) % 24),
        ("humid", RNG.random(N)),
        ("ward_id", RNG.integers(5, size=N)),
    ],
)
def test_a_measurement_is_no_identifier(read, name, values):
    np.testing.assert_array_equal(read(TABLE.assign(**{name: values})).inputs[:, 1], values)


def test_the_command_stops_at_an_identifier_and_takes_the_advice(tmp_path, capsys):
    TABLE.assign(id=3 * np.arange(N)).to_csv(tmp_path / "table.csv", index=False)
    command = ["train", "mine", "--data", str(tmp_path / "table.csv")]
    assert main(command) == 1
    assert "--drop 'id'" in capsys.readouterr().err
    assert main([*command, "--drop", "id"]) == 0
    assert "Features from: x\n" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("values", "cell"),
    [
        ([*WEIGHTS[:5], "unknown", *WEIGHTS[6:]], "Row 7, column 'w': 'unknown'"),
        ([*WEIGHTS[:5], "72 kg", *WEIGHTS[6:]], "Row 7, column 'w': '72 kg'"),
        ([*WEIGHTS[:5], "<5", *WEIGHTS[6:]], "Row 7, column 'w': '<5'"),
        ([f"{weight} kg" for weight in WEIGHTS], r"Row 2, column 'w': '\d\d kg'"),
        (["1", "2", "3"] * 39 + ["1", "2", "unknown"], "Row 121, column 'w': 'unknown'"),
    ],
)
def test_a_cell_that_is_no_number_among_numbers_is_named(read, values, cell):
    with pytest.raises(ValueError, match=cell):
        read(TABLE.assign(w=values))


@pytest.mark.parametrize(
    ("values", "keep"),
    [
        (["0", "1", "2+"], []),
        (["none", "Norm", ">200", ">300"], []),
        (["+", "-", "?", "+"], []),
        (["1", "2", "other"], ["w"]),
    ],
)
def test_categories_get_a_column_each(read, values, keep):
    found = read(TABLE.assign(w=values * (N // len(values))), keep=keep)
    assert found.inputs.shape[1] == 1 + len(set(values) - {"?"})


@pytest.mark.skipif(pd.__version__.startswith("2."), reason="pandas 2 parses no date after 2262, so it is refused.")
def test_dates_far_from_today_are_days_too(read):
    dates = [date(9999, 12, 31), date(2021, 3, 24), date(1601, 1, 1)]
    found = read(TABLE.assign(until=dates * 40)).inputs[:3, 1]
    assert found.tolist() == [(each - date(1970, 1, 1)).days for each in dates]
