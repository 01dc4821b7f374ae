"""Each comparison in "Which method should I use?", against the records. The page's sections come in the same order."""

import pytest

import ocdlib
from ocdlib.study import few_labels

WITHOUT_LABELS = ["none", "ts", "ts_softened", "ts_unrelated", "ours", "atc"]


def named(cases):
    """With an index such as "pacs, images head"."""
    return cases.set_index(cases["benchmark"] + ", " + cases["data"] + " " + cases["model"])


@pytest.fixture
def ece(first_cases):
    return named(first_cases())


def rows_of(ece, word):
    rows = ece.filter(like=word, axis="index")
    assert len(rows) >= 2
    return rows


def test_25_labels_beat_ts_on_the_source_and_on_those_labels():
    found = few_labels.simulations()
    means = found.curves.query("labels == 25").pivot_table("ece", "data", "method").mean()
    assert means["few_labels"] < means[["none", "ts", "ts_sample"]].min()
    assert found.guarantees.query("precision == 0.95 and labels == 100")["certified"].mean() < 0.5


def test_atc_leads_on_fine_tuned_networks_but_not_on_heads(ece):
    assert rows_of(ece, "network")[[*WITHOUT_LABELS, "cts"]].mean().idxmin() == "atc"
    heads = ece[(ece["role"] == "design") & (ece["model"] == "head")]
    assert heads["ours"].mean() < heads["atc"].mean()


def test_what_to_expect_with_nothing_from_the_new_domain(ece, first_cases):
    ece = ece.assign(gain=ece["ts"] - ece["ours"])
    assert ece.query("shift < 0.04").eval("ts - floor").max() < 0.015
    closed = rows_of(ece, "network").groupby("role").mean(numeric_only=True).eval("gain / (ts - oracle)")
    assert closed["confirmation"] < 0.01 < 0.5 < closed["design"]
    assert rows_of(ece, "images head")["gain"].min() > 0
    assert rows_of(ece, "gas_drift")["gain"].min() > 0
    for word in ("heart_disease", "oulad", "text head"):
        assert rows_of(ece, word)["gain"].abs().max() < 0.005
    at_home = rows_of(named(first_cases("home_ece")), "text head")
    assert (at_home["ours"] - at_home["ts"] > 0.005).sum() == 1
    assert ece["gain"].min() > -0.01
    assert ece.loc["office31, images head", WITHOUT_LABELS].astype(float).idxmin() == "none"


@pytest.mark.parametrize(("profile", "highest"), [("paper-short", 0.8), ("paper-short,epochs=10", 0.9)])
def test_briefly_trained_networks_were_better_with_no_calibration(profile, highest):
    runs = ocdlib.load_runs("pacs", profile)
    means = ocdlib.summarise(ocdlib.evaluate(runs, ["none", "ts", "shift_aware"])).mean["Mean"]
    assert means["none"] < means[["ts", "shift_aware"]].min()
    assert all(ocdlib.evaluation.fit_method(run, "ts").temperature_ < highest for run in runs)


def test_what_did_not_win(ece):
    design = rows_of(ece.query("role == 'design'"), "network")
    assert design["cts"].mean() > design["ts_softened"].mean() - 0.001
    mild = ece.loc["office_caltech10, images network"]
    assert [mild["cts"], mild["ts_softened"]] == pytest.approx([2 * mild["ts"]] * 2, rel=0.15)

    earlier = ["mdts", "ccdg_nn", "ccdg_reg", "ccdg_ens"]
    table_1 = ocdlib.evaluate(ocdlib.load_runs(["pacs", "digits4", "office_caltech10"]), ["ts", *earlier])
    means = ocdlib.summarise(table_1, columns="benchmark").mean
    assert (means.loc[earlier] > means.loc["ts"]).all(axis=None)
