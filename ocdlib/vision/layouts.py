"""Find the images of a benchmark, with their domains, classes and splits, in a folder, a zip or Parquet files."""

import json
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from os import walk
from pathlib import Path, PurePosixPath

import pyarrow.parquet as pq

from ocdlib.files import open_zip

IMAGE_SUFFIXES = {
    ".jpg",
    ".jpeg",
    ".png",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".webp",
    ".jfif",
    ".avif",
    ".heic",
    ".ppm",
    ".pgm",
}
SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLITS |= dict.fromkeys(["val", "valid", "validation", "crossval", "dev"], "val")
IGNORED_SPLIT = "full"  # In VLCS, this folder repeats the images of the other three.
SPLIT_LIST = re.compile(r".+_(train|crossval)_kfold\.txt")


@dataclass(frozen=True)
class Entry:
    """One image. ``split`` is train, val or test, or empty where the layout gives none."""

    name: str
    domain: str
    label: str
    split: str = ""


@dataclass(frozen=True)
class Listing:
    """The images of a benchmark. ``contents()`` yields their encoded bytes, in the order of ``entries``."""

    entries: list[Entry]
    contents: Callable[[], Iterator[bytes]]


@contextmanager
def open_listing(path: Path) -> Iterator[Listing]:
    """List the images at ``path``, which stay readable until the block ends."""
    if not path.exists():
        raise FileNotFoundError(f"There is no folder or file at {path}.")
    if path.is_dir():
        files = [Path(folder, name) for folder, _, names in walk(path, followlinks=True) for name in names]
        names = [file.relative_to(path).as_posix() for file in files]
        tables = sorted(file for file in files if file.suffix == ".parquet")
        if tables and not any(map(_is_image, names)):
            yield _table_listing(tables)
        else:
            yield _tree_listing(names, lambda name: (path / name).read_bytes(), path)
    elif path.suffix.lower() == ".parquet":
        yield _table_listing([path])
    elif zipfile.is_zipfile(path):
        with open_zip(path) as archive:
            yield _tree_listing(archive.namelist(), archive.read, path)
    else:
        with path.open("rb") as file:
            start = file.read(24)
        raise ValueError(
            f"{path} is not a whole zip archive: it starts with {start!r}. An interrupted download, or a web page "
            "saved under the archive's name, looks like this. Download it again, or unpack it and give the folder."
        )


def _is_visible(name: str) -> bool:
    return not any(part.startswith(".") or part == "__MACOSX" for part in name.split("/"))


def _is_image(name: str) -> bool:
    return _is_visible(name) and PurePosixPath(name).suffix.lower() in IMAGE_SUFFIXES


def _tree_listing(names: list[str], read: Callable[[str], bytes], source: Path) -> Listing:
    images = sorted(filter(_is_image, names))
    if not images:
        raise ValueError(f"{source} holds no images. Lay them out as domain/class/image.")
    entries = _entries(images)
    lists = [name for name in names if _is_visible(name) and SPLIT_LIST.fullmatch(name)]
    if lists:
        entries = _listed(entries, {name: read(name).decode("utf-8-sig") for name in lists})
    return Listing(entries, lambda: (read(entry.name) for entry in entries))


def _entries(images: list[str]) -> list[Entry]:
    """Read ``domain/class/image`` or ``domain/split/class/image``, under any common prefix."""
    folders = [name.split("/")[:-1] for name in images]
    depth = Counter(map(len, folders)).most_common(1)[0][0]
    levels = zip(*(parts for parts in folders if len(parts) == depth), strict=True)
    prefix = next((level for level, names in enumerate(levels) if len(set(names)) > 1), depth)
    entries, middles = [], {"/".join(parts[prefix + 1 : -1]).lower() for parts in folders if len(parts) == depth}
    for name, parts in zip(images, folders, strict=True):
        if len(parts) != depth or depth - prefix < 2:
            raise ValueError(
                f"{name} does not fit the layout domain/class/image or domain/split/class/image, "
                "with two domains or more and every image at the same depth."
            )
        domain, *between, label = parts[prefix:]
        if domain.lower() in SPLITS:
            raise ValueError(f"{name} has the split above the domain. Lay the images out as domain/split/class/image.")
        split = between[-1].lower() if between else ""
        # One constant level, like "images", is harmless.
        if len(middles) > 1 and split not in {*SPLITS, IGNORED_SPLIT}:
            raise ValueError(f"In {name}, the folder between domain and class must be a split: train, val or test.")
        if split != IGNORED_SPLIT:
            entries.append(Entry(name, domain, label, SPLITS.get(split, "")))
    return entries


def _listed(entries: list[Entry], lists: dict[str, str]) -> list[Entry]:
    """Apply PACS's split lists. Their label numbers count from 1 or 0, so classes come from the folders.

    A domain that no list mentions keeps all its images.
    """
    by_tail = {"/".join(entry.name.split("/")[-3:]): entry for entry in entries}
    listed = []
    for name, text in lists.items():
        split = SPLITS[name.split("_")[-2]]
        for line in filter(str.strip, text.splitlines()):
            image = line.strip().rsplit(maxsplit=1)[0]
            if image not in by_tail:
                raise ValueError(f"{name} lists {image}, which is missing. Add the image, or remove its line.")
            listed.append(replace(by_tail[image], split=split))
    covered = {entry.domain for entry in listed}
    listed += [entry for entry in entries if entry.domain not in covered]
    return sorted(listed, key=lambda entry: entry.name)


def _table_listing(tables: list[Path]) -> Listing:
    """Read Hugging Face's layout: Parquet files with the columns image, domain and label."""
    entries = []
    for path in tables:
        schema = pq.read_schema(path)
        if missing := {"image", "domain", "label"} - set(schema.names):
            raise ValueError(f"{path} lacks the columns {sorted(missing)}.")
        features = json.loads((schema.metadata or {}).get(b"huggingface", b"{}")).get("info", {}).get("features", {})
        classes = features.get("label", {}).get("names")
        for number, row in enumerate(pq.read_table(path, columns=["domain", "label"]).to_pylist()):
            label = classes[row["label"]] if classes else row["label"]
            entries.append(Entry(f"{path.name}, row {number}", str(row["domain"]), str(label)))

    def contents() -> Iterator[bytes]:
        for path in tables:
            for batch in pq.ParquetFile(path).iter_batches(batch_size=64, columns=["image"]):
                yield from (image["bytes"] for image in batch["image"].to_pylist())

    return Listing(entries, contents)
