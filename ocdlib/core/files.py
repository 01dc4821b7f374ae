"""Where ocdlib keeps files, and the one archive format of records and saved calibrators."""

import errno
import hashlib
import io
import json
import os
import shutil
import sys
import tempfile
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

FORMAT_VERSIONS = {"record": 1, "calibrator": 4}
UTF8_FLAG = 0x800  # Of a member of a zip archive.
MEMBER_MARK = b"PK\x01\x02"  # It starts each entry in a zip archive's list of members.
StrPath = str | os.PathLike[str]


def cache_folder() -> Path:
    """The folder of everything that can be computed again: decoded images, checkpoints, scores."""
    return Path(os.environ.get("OCDLIB_CACHE") or platformdirs.user_cache_dir("ocdlib"))


def shipped(name: str) -> Path:
    """``results``, ``notebooks``, ``book`` or ``_config.yml``: beside the package in a clone, or inside it.

    An install gets ``results`` from the package ocdlib-records. Without that, the folder does not exist.
    """
    package = Path(__file__).parents[1]
    if not (package / "shipped").is_dir():
        return package.parent / name
    if name == "results" and (records := next(iter(distributions(name="ocdlib-records")), None)):
        return Path(str(records.locate_file("ocdlib_records")))
    return package / "shipped" / name


def digest(value: Any) -> str:
    """A hash of anything that JSON can hold, the same in every process."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def check_writable(folder: Path, variable: str) -> None:
    """Fail now, and not after the work whose result would go there. ``variable`` is the one that moves the folder."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise OSError(f"Cannot write to {folder} ({error.strerror}). Set {variable} to another folder.") from error


def check_output(output: Path, *others: Path | None) -> None:
    """Refuse to write over a folder, over one of the ``others``, or into one of them."""
    for other in filter(None, others):
        is_linked = output.exists() and other.exists() and output.samefile(other)
        if is_linked or output.resolve().is_relative_to(other.resolve()):
            raise ValueError(f"Writing {output} would overwrite {other}. Choose another path.")
    if output.is_dir():
        raise ValueError(f"{output} is a folder. Give the path of a file.")


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a scratch path whose content becomes that of ``path`` only if the block finishes.

    A link stays a link, and a file keeps its permissions. A device or a pipe is written to directly.
    """
    old = path.stat() if path.exists() else None
    if old and not path.is_file():
        yield path
        return
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    named = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with _scratch_file(named, 0o600 if old else 0o666) as scratch:  # The new content may be as private as the old.
            yield scratch
            if old and old.st_nlink > 1:
                shutil.copyfile(scratch, target)
                return
            if old:
                with suppress(PermissionError, AttributeError):  # Not all may give a file away, and Windows cannot.
                    os.chown(scratch, -1, old.st_gid)
                    os.chown(scratch, old.st_uid, -1)
                scratch.chmod(old.st_mode & 0o777)
            if scratch != named:
                os.link(scratch, named, src_dir_fd=0)  # With any descriptor, Python follows the link in /proc.
            named.replace(target)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EROFS) or error.filename == str(named):
            raise OSError(error.errno, error.strerror, str(target.parent)) from error
        raise
    finally:
        with suppress(OSError):
            named.unlink()


@contextmanager
def _scratch_file(named: Path, mode: int) -> Iterator[Path]:
    """An empty file in the folder of ``named``. On Linux it has no name, so that not even a kill leaves it behind."""
    descriptor = None
    if sys.platform == "linux" and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):  # Some file systems, such as NFS, have no such files.
            descriptor = os.open(named.parent, os.O_TMPFILE | os.O_RDWR, mode)
    if descriptor is None:
        named.touch(mode)
        yield named
    else:
        with open(descriptor, "rb"):  # This closes it.
            yield Path(f"/proc/self/fd/{descriptor}")


@contextmanager
def open_zip(path: StrPath) -> Iterator[zipfile.ZipFile]:
    """A user's zip archive. Damage to a member shows only as it is read, anywhere in the block."""
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} is damaged ({error}). Copy or download it again.") from error


def zip_members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """An archive's members by name, but for hidden ones. A folder's name ends in a slash."""
    members = {}
    for member in archive.infolist():
        name = member.filename
        if not member.flag_bits & UTF8_FLAG:  # macOS and Linux write UTF-8 without saying so.
            with suppress(UnicodeError):
                name = name.encode("cp437").decode()
        if not any(map(_is_hidden, name.split("/"))):
            members[name] = member
    return members


def folder_names(root: Path) -> list[str]:
    """What lies under a folder, named as `zip_members` would. A part that cannot be read is an error."""
    names = []
    for path in sorted(root.iterdir()):
        if _is_hidden(path.name):
            continue
        if not path.exists():
            raise FileNotFoundError(f"{path} is a broken link. Mend or remove it.")
        if path.is_dir():
            names += [f"{path.name}/{name}" for name in ["", *folder_names(path)]]
        else:
            names.append(path.name)
    return names


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in {"__MACOSX", "lost+found"}


def write_archive(path: StrPath, kind: str, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    """Write arrays and a JSON header as one ``.npz`` file that holds no pickle."""
    text = json.dumps({"kind": kind, "format_version": FORMAT_VERSIONS[kind], **header})
    with atomic_write(Path(path)) as scratch, scratch.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, header=np.bytes_(text), **arrays)


def read_archive(path: StrPath, kind: str, only_header: bool = False) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Read the header and the arrays that `write_archive` wrote."""
    with open(path, "rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            header = json.loads(_read_array(archive, archive.getinfo("header.npy")).item())
            found, version = header["kind"], header["format_version"]
            members = [] if only_header else [each for each in archive.infolist() if each.filename != "header.npy"]
            arrays = {member.filename.removesuffix(".npy"): _read_array(archive, member) for member in members}
        except MemoryError:
            raise
        except Exception as error:  # Damage shows as almost any kind of error.
            raise ValueError(f"{path} is damaged, or is not an ocdlib {kind} ({error}).") from error
    if found != kind:
        raise ValueError(f"{path} holds a {found}, not a {kind}.")
    if version > (newest := FORMAT_VERSIONS[kind]):
        raise ValueError(f"{path} has format version {version}, and this ocdlib reads up to {newest}. Upgrade ocdlib.")
    return header, arrays


def _read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    """The member is read to its end, because only then is its checksum compared."""
    if MEMBER_MARK in member.extra + member.comment:  # A damaged length has swallowed the members that follow.
        raise zipfile.BadZipFile("its list of members is cut short")
    return np.lib.format.read_array(io.BytesIO(archive.read(member)))
