import errno
from pathlib import Path

import pytest

import ocdlib
from ocdlib.core import cache
from ocdlib.core.files import cache_folder

CALLS = []


def double(number):
    CALLS.append(number)
    return 2 * number


@pytest.fixture(autouse=True)
def fresh():
    CALLS.clear()
    yield
    cache.code_version.cache_clear()


def test_a_result_is_computed_once_for_each_argument():
    assert [cache.cached(double, number) for number in (1, 2, 1)] == [2, 4, 2]
    assert CALLS == [1, 2]


@pytest.mark.parametrize("content", [b"", b"\x80\x04garbage"])
def test_a_damaged_file_is_replaced(content):
    cache.cached(double, 1)
    (path,) = cache_folder().rglob("*.pkl")
    path.write_bytes(content)
    assert [cache.cached(double, 1) for _ in range(2)] == [2, 2]
    assert CALLS == [1, 1]


def test_large_results_stop_at_the_limit_and_small_ones_do_not(monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 3 * cache.LARGE_BYTES)
    for letter in "abcde":
        assert len(cache.cached(double, letter * cache.LARGE_BYTES)) == 2 * cache.LARGE_BYTES
    cache.cached(double, 1)
    assert len(list(cache_folder().rglob("*.pkl"))) == 3


def test_a_full_disk_costs_only_time(monkeypatch):
    def fail(path, content):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fail)
    assert cache.cached(double, 1) == 2
    assert not any(path.is_file() for path in cache_folder().rglob("*"))


def test_scores_need_no_cache_that_can_be_written(tmp_path, monkeypatch):
    def scores():
        board = ocdlib.leaderboard(ocdlib.FixedTemperature(2), "heart_disease")
        return [*board.scores["brier"], *ocdlib.evaluate(ocdlib.load_runs("heart_disease"), "ts")["brier"]]

    expected = scores()
    (tmp_path / "a file").touch()
    monkeypatch.setenv("OCDLIB_CACHE", str(tmp_path / "a file" / "cache"))
    assert scores() == expected


@pytest.mark.parametrize("library", ["numpy", "scikit-learn"])
def test_another_version_of_a_library_starts_afresh(library, monkeypatch):
    cache.cached(double, 1)
    installed = cache.version
    monkeypatch.setattr(cache, "version", lambda name: "99" if name == library else installed(name))
    cache.code_version.cache_clear()
    cache.cached(double, 1)
    assert CALLS == [1, 1]


def test_rows_that_a_user_holds_in_memory_are_not_written_to_disk(make_outputs):
    outputs, labels = make_outputs()
    ocdlib.evaluate(ocdlib.Run(validation=outputs, validation_labels=labels, test=outputs, test_labels=labels), "cpcs")
    assert not cache_folder().exists()
