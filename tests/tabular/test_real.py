import numpy as np
import pandas as pd
import pytest

from ocdlib import load_runs
from ocdlib.cli import main
from ocdlib.study.thesis import maps_on_table, read_domain_table, robust_calibration
from ocdlib.tabular.real import HOSPITALS, load_real_table


@pytest.fixture
def patients():
    """Missing values, a text column, people with rows in two wards, and a ward in which everyone is well."""
    rng = np.random.default_rng(0)
    age, ward = rng.normal(60, 10, 150).round(1), np.repeat(["east", "north", "south"], 50)
    return pd.DataFrame(
        {
            "person": (np.arange(150) + 1) // 2,
            "age": np.where(rng.random(150) < 0.1, np.nan, age),
            "income": rng.integers(1000, 90_000, 150),
            "children": rng.choice(["0", "1", "2+", ""], 150),
            "ward": ward,
            "ill": np.where((age > 60) & (ward != "south"), "yes", "no"),
        }
    )


@pytest.fixture
def read(tmp_path):
    def read(table, positive=None, **saving):
        table.to_csv(tmp_path / "patients.csv", index=False, **saving)
        return read_domain_table(tmp_path / "patients.csv", "ill", "ward", positive, "person")

    return read


def test_a_users_table_runs_through_every_method(patients, read, monkeypatch):
    monkeypatch.setattr(robust_calibration, "STEPS", 3)
    table = read(patients)
    assert table.fingerprint() == read(patients, sep=";", decimal=",", na_rep="n/a").fingerprint()
    assert list(table.X.select_dtypes("number")) == ["age", "income"]
    np.testing.assert_array_equal(table.y, patients["ill"] == "yes")
    scores = maps_on_table("mine", table, n_splits=1)
    assert len(scores) == 3 * 18
    assert scores[["accuracy", "ece", "brier"]].notna().all(axis=None)
    assert (scores["auroc"].isna() == (scores["target"] == "south")).all()
    assert scores.query("model == 'logistic' and method == 'platt'")["auroc"].mean() > 0.8
    assert scores.groupby("target")["n"].first().sum() == len(table.y)
    assert scores["floor"].between(0, 0.5).all()


def dates(spelling, step="5D"):
    return list(pd.date_range("1969-11-02", periods=150, freq=step).strftime(spelling))


@pytest.mark.parametrize(
    "spelling", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y 1:30 PM", "%d-%b-%Y", "%B %d, %Y", "%Y-%m-%dT13:30:00Z"]
)
def test_dates_count_days_in_any_spelling(patients, read, spelling):
    table = read(patients.assign(admitted=[*dates(spelling)[:-1], ""]))
    np.testing.assert_array_equal(table.X["admitted"], [*(5 * np.arange(149) - 60), np.nan])


def test_parquet_dates_count_days_and_codes_stay_text(patients, read, tmp_path):
    patients = patients.assign(admitted=pd.to_datetime(dates("%Y-%m-%d")), code=["10-20%", "may", "40.50.60"] * 50)
    patients.to_parquet(tmp_path / "patients.parquet")
    table = read_domain_table(tmp_path / "patients.parquet", "ill", "ward", group="person")
    assert list(table.X.select_dtypes("number")) == ["age", "income", "admitted"]
    assert table.fingerprint() == read(patients).fingerprint()


@pytest.mark.parametrize(
    ("name", "save", "drop"),
    [
        ("p.csv", lambda t, path: t.to_csv(path), []),
        ("p.csv", lambda t, path: t.reset_index().to_csv(path, index=False), ["index"]),
        ("p.csv", lambda t, path: t.reset_index(names="Unnamed: 0").to_csv(path, index=False), []),
        ("p.csv", lambda t, path: t.reset_index(drop=True).rename_axis("id").to_csv(path), ["id"]),
        ("p.parquet", lambda t, path: t.to_parquet(path), []),
        ("p.parquet", lambda t, path: t.rename_axis("id").to_parquet(path), ["id"]),
    ],
)
def test_a_saved_index_is_left_out_if_it_is_nameless_and_refused_if_not(patients, read, tmp_path, name, save, drop):
    by_label = patients.sort_values("ill", ignore_index=True).sample(frac=1, random_state=0)  # The index gives y away.
    save(by_label, tmp_path / name)
    for column in drop:
        with pytest.raises(ValueError, match=f"{column!r} looks like an identifier"):
            read_domain_table(tmp_path / name, "ill", "ward", group="person")
    table = read_domain_table(tmp_path / name, "ill", "ward", group="person", drop=drop)
    assert table.fingerprint() == read(by_label).fingerprint()


def test_the_label_plus_is_the_positive_one(patients, read):
    assert read(patients.replace({"ill": {"yes": "+", "no": "-"}})).fingerprint() == read(patients).fingerprint()


@pytest.mark.parametrize("spelling", ["${}.00", "{} €"])
def test_money_is_a_number(patients, read, spelling):
    table = read(patients.assign(income=patients["income"].map(spelling.format)))
    assert table.fingerprint() == read(patients).fingerprint()


def test_no_person_is_on_two_sides(patients, read):
    table = read(patients)
    train, validation = robust_calibration._split(table, table.domains != "north", np.random.default_rng(0))
    sides = [set(table.groups[rows]) for rows in (train, validation, table.domains == "north")]
    assert sum(map(len, sides)) == len(set.union(*sides)) == patients["person"].nunique()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: t.assign(income=t["income"].map("{:,}".format)), {}, "Row 2, column 'income'.*no grouping"),
        (
            lambda t: t.assign(income=(t["income"] / 1000).map("{:.3f}".format)),
            {"sep": ";", "decimal": ","},
            "one decimal mark",
        ),
        (lambda t: t.assign(income=t["income"].map("${:,.2f}".format)), {}, "Row 2, column 'income'.*no grouping"),
        (lambda t: t.assign(income=["$76,705.00", "$1,200.00"] * 75), {}, "Row 2, column 'income'.*no grouping"),
        (lambda t: t.assign(age=1, income=["76.705", "n/a", "980"] * 50), {"sep": ";"}, "'76.705'.*no grouping"),
        (lambda t: t.assign(income=["76.705", "n/a"] * 75), {"sep": "\t", "decimal": ","}, "Use one decimal mark"),
        (lambda t: t.assign(age=["#DIV/0!", *t["age"][1:]]), {}, "Row 2, column 'age': '#DIV/0!'"),
        (lambda t: t.assign(seen=dates("%d/%m/%Y", "MS")), {}, "Row 2, column 'seen'.* the day or the month first"),
        (lambda t: t.assign(seen=dates("%d/%m/%y")), {}, "Row 2, column 'seen'.* four-digit year"),
        (lambda t: t.assign(seen=[*dates("%Y-%m-%d")[1:], "24.3.2021"]), {}, "Row 151.* spelled like the rest"),
        (lambda t: t.assign(ill=t["children"] + "x"), {}, "List those of the positive class"),
        (lambda t: t.assign(ill=["?", *t["ill"][1:]]), {"positive": ["yes"]}, "Row 2.* is no label"),
        (lambda t: t.rename(columns={"income": "age"}), {}, "two columns named 'age'"),
        (lambda t: t, {"positive": ["maybe"]}, "some, but not all"),
        (lambda t: t[:100], {}, "needs 3 to 50 domains"),
        (lambda t: t[:103], {}, "'south' has 3 rows"),
    ],
)
def test_a_table_that_cannot_be_used_says_why(patients, read, change, options, message):
    with pytest.raises(ValueError, match=message):
        read(change(patients), **options)


def test_heart_disease_files_are_read_as_their_makers_coded_them(tmp_path):
    for name in HOSPITALS:
        header = "(age),(sex)\n" * (name == "hungarian")
        (tmp_path / f"processed.{name}.data").write_text(
            header + "50,1,4,120,0,?,0,130,1,.7,1,?,7,3\n40,0,2,110,200,0,0,150,0,0,?,0,3,0\n"
        )
    table = load_real_table("heart_disease", tmp_path)
    assert (table.y.tolist(), table.domains[::2].tolist()) == ([1, 0] * 4, list(HOSPITALS))
    assert table.X[["chol", "fbs"]].isna().sum().tolist() == [4, 4]
    with pytest.raises(FileNotFoundError, match=r"studentInfo\.csv"):
        load_real_table("oulad", tmp_path)


def test_your_copy_of_oulad_gives_runs_that_keep_each_student_on_one_side(tmp_path, capsys):
    rng = np.random.default_rng(0)
    students = np.arange(200) // 2
    table = {"code_module": rng.choice(["A", "B", "C"], 200), "id_student": students, "credits": students / 7}
    pd.DataFrame(table | {"final_result": rng.choice(["Pass", "Distinction", "Fail"], 200)}).to_csv(
        tmp_path / "student.csv", index=False
    )
    command = ["train", "oulad", "--data", str(tmp_path)]
    assert main(command) == 1
    assert "--redo" in capsys.readouterr().err
    assert main([*command, "--redo"]) == 0
    runs = load_runs("oulad")
    assert sum(len(run.test) for run in runs) == 200
    for run in runs:
        assert not set(run.training.features[:, 0]) & set(run.validation.features[:, 0])


def test_the_name_of_a_real_table_takes_any_table(patients, tmp_path):
    patients.to_csv(path := tmp_path / "patients.csv", index=False)
    options = ["--data", str(path), "--label", "ill", "--domain", "ward", "--group", "person", "--redo"]
    assert main(["train", "heart_disease", *options]) == main(["train", "mine", *options]) == 0
    for named, other in zip(load_runs("heart_disease"), load_runs("mine"), strict=True):
        np.testing.assert_array_equal(named.test.logits, other.test.logits)
