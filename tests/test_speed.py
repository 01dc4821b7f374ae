"""The benchmark's races are fair, and its tables say what the timings do. Nothing here depends on a clock."""

import sys

import pytest

from ocdlib.cli import main
from ocdlib.records.store import Record, Result
from ocdlib.speed import measure, races, results


@pytest.mark.parametrize("job", [races.temperature, races.ece])
def test_the_peers_reach_the_same_answer(job, tmp_path):
    race = job(tmp_path, 500, 5)
    assert [peer() for peer in race.peers.values()] == pytest.approx([race.ours()] * len(race.peers), rel=1e-3)


@pytest.mark.parametrize("shape", [(2000, 10), (10_000, 65)])
def test_fitting_a_temperature_adds_less_than_twice_its_input(shape, tmp_path):
    race = races.temperature(tmp_path, *shape)
    race.ours()
    assert measure._allocated(race.ours) < 2 * race.input_bytes


def test_the_pool_is_timed_with_all_its_opinions(tmp_path):
    settled = races.pool_steps(tmp_path, 600, 3, 32).ours()
    assert settled.needs(fitting=False) == {"features"}
    assert settled.knows_target_


def timed(job, size, peers, scale=1, seconds=1.0, **details):
    ours = {"runner": measure.OURS, "seconds": seconds, "process_bytes": 1e9, "extra_memory": 1.5}
    rows = [ours, *({"runner": str(seconds), "seconds": seconds} for seconds in peers)]
    header = {"parameters": {"job": job, "size": size, "scale": scale}, "details": details}
    return Record(header, Result.from_rows(rows, "").arrays)


def test_a_target_is_held_against_the_fastest_peer():
    records = [
        timed("temperature", "10000x65", [50, 5]),
        timed("networks", "400", [10]),
        timed("training", "320", [2], precision="float32"),
    ]
    assert results.target_table(records).to_numpy().tolist() == [
        [5, "missed"],
        [1.5, "met"],
        [10, "met"],
        [2, "untested: no bfloat16"],
    ]


def test_a_calibrated_models_cost_is_over_the_bare_models_and_growth_is_over_scale_1():
    records = [timed("shift_aware", "1", [0.25]), timed("fitting", "2000", []), timed("fitting", "2000", [], 10, 13)]
    assert results.target_table(records).to_numpy().tolist() == [[4, "met"], [13, "missed"], [1, "met"]]
    assert results.scaling_table(records)["Growth"].tolist() == [13]


def test_runners_take_turns(monkeypatch):
    monkeypatch.setattr(measure, "MIN_SECONDS", 0)
    order = []
    measure._take_turns({name: lambda name=name: order.append(name) for name in "ab"}, {}, rounds=3)
    assert "".join(order) == "ababab"


def test_a_job_runs_where_there_is_no_resource_module(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "resource", None)
    monkeypatch.setattr(measure, "MIN_SECONDS", 0)
    monkeypatch.setattr(measure.os, "environ", dict(measure.os.environ))
    result = measure._run({"job": "audit", "size": "50x3", "scale": 10}, tmp_path)
    record = Record({"parameters": {"job": "audit", "size": "100000x10", "scale": 10}, "details": {}}, result.arrays)
    assert results.target_table([record])["Outcome"].iloc[1].startswith("untested")


def test_an_unknown_job_is_refused_with_the_names_of_all(capsys):
    assert main(["speed", "temprature"]) == 1
    message = capsys.readouterr().err
    assert all(repr(name) in message for name in races.JOBS)
