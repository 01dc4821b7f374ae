import errno
import sys

import numpy as np
import pytest

from ocdlib.core import files


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "a.npz"
    files.write_archive(path, "record", {}, {"x": np.arange(3)})
    with pytest.raises(ValueError, match="allow_pickle"):
        files.write_archive(path, "record", {}, {"x": np.array([object()])})
    assert files.read_archive(path, "record")[1]["x"].tolist() == [0, 1, 2]
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("link", ["symlink_to", "hardlink_to"])
def test_a_link_stays_one_and_a_private_file_stays_private(tmp_path, link):
    (private := tmp_path / "private.csv").touch(0o600)
    getattr(tmp_path / "link.csv", link)(private)
    with files.atomic_write(tmp_path / "link.csv") as scratch:
        scratch.write_text("new")
        assert scratch.stat().st_mode & 0o777 == 0o600
    assert (private.read_text(), private.stat().st_mode & 0o777) == ("new", 0o600)
    assert (tmp_path / "link.csv").samefile(private)
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-40],
        lambda data: b"",
        lambda data: b"<html>",
        lambda data: data[:600] + bytes(50) + data[650:],
    ],
)
def test_a_damaged_file_is_named(tmp_path, damage):
    path = tmp_path / "broken.npz"
    files.write_archive(path, "record", {}, {"x": np.random.default_rng(0).random(500)})
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=r"broken\.npz is damaged"):
        files.read_archive(path, "record")


def test_a_newer_format_and_another_kind_are_named(tmp_path):
    files.write_archive(tmp_path / "new.npz", "record", {"format_version": files.FORMAT_VERSIONS["record"] + 1}, {})
    with pytest.raises(ValueError, match=r"new\.npz has format version 2.*Upgrade"):
        files.read_archive(tmp_path / "new.npz", "record")
    files.write_archive(tmp_path / "other.npz", "record", {}, {})
    with pytest.raises(ValueError, match="holds a record, not a calibrator"):
        files.read_archive(tmp_path / "other.npz", "calibrator")


def test_an_archive_with_any_one_bit_flipped_is_read_rightly_or_refused(tmp_path):
    path, arrays = tmp_path / "saved.npz", {"x": np.arange(3), "y": np.ones(2)}
    files.write_archive(path, "calibrator", {"a": 1}, arrays)
    whole, expected, messages = path.read_bytes(), files.read_archive(path, "calibrator"), set()
    for bit in range(8 * len(whole)):
        path.write_bytes((int.from_bytes(whole) ^ 1 << bit).to_bytes(len(whole)))
        try:
            found = files.read_archive(path, "calibrator")
        except ValueError as error:
            messages.add(str(error).partition(",")[0])
        else:
            np.testing.assert_equal(found, expected)
    assert messages == {f"{path} is damaged"}


@pytest.mark.parametrize("platform", [sys.platform, "darwin"])
def test_a_full_disk_is_named_by_its_folder_and_the_old_file_stays(tmp_path, monkeypatch, platform):
    def write(text, error=None):
        with files.atomic_write(tmp_path / "a.txt") as scratch:
            scratch.write_text(text)
            if error:
                raise error

    monkeypatch.setattr(sys, "platform", platform)
    write("old")
    with pytest.raises(OSError, match="No space") as raised:
        write("new", OSError(errno.ENOSPC, "No space left on device"))
    assert raised.value.filename == str(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
