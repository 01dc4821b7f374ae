"""Where ocdlib keeps files, and the one archive format of records and saved calibrators."""

import hashlib
import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

FORMAT_VERSION = 1
StrPath = str | os.PathLike[str]


def cache_folder() -> Path:
    """The folder of everything that can be computed again: decoded images, checkpoints, scores."""
    return Path(os.environ.get("OCDLIB_CACHE") or platformdirs.user_cache_dir("ocdlib"))


def shipped(name: str) -> Path:
    """``results``, ``notebooks``, ``book`` or ``_config.yml``: in the installed package, or beside it in a clone."""
    package = Path(__file__).parent
    return (package / "shipped" if (package / "shipped").is_dir() else package.parent) / name


def digest(value: Any) -> str:
    """A hash of anything that JSON can hold, the same in every process."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@contextmanager
def whole_or_nothing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of ``path`` only if the block finishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def open_zip(path: StrPath) -> Iterator[zipfile.ZipFile]:
    """A user's zip archive. Damage to a member shows only as it is read, anywhere in the block."""
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} is damaged ({error}). Copy or download it again.") from error


def write_archive(path: StrPath, kind: str, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    """Write arrays and a JSON header as one ``.npz`` file that holds no pickle."""
    text = json.dumps({"kind": kind, "format_version": FORMAT_VERSION, **header})
    with whole_or_nothing(Path(path)) as scratch, scratch.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, header=np.bytes_(text), **arrays)


def read_archive(path: StrPath, kind: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Read the header and the arrays that `write_archive` wrote."""
    with open(path, "rb") as file:
        try:
            arrays = dict(np.lib.npyio.NpzFile(file))
            header = json.loads(arrays.pop("header").item())
            found, version = header["kind"], header["format_version"]
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, OSError) as error:
            raise ValueError(f"{path} is damaged, or is not an ocdlib {kind} ({error}).") from error
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this ocdlib reads up to {FORMAT_VERSION}. Upgrade ocdlib."
        )
    if found != kind:
        raise ValueError(f"{path} holds a {found}, not a {kind}.")
    return header, arrays
