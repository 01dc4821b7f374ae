"""Find the images of a benchmark, with their domains, classes and splits, in a folder, a zip or Parquet files."""

import json
import posixpath
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from unicodedata import normalize

import pyarrow.parquet as pq

from ocdlib.core.files import folder_names, open_zip, zip_members

IMAGE_FILE = re.compile(r"\.(jpe?g|jpe|jfif|png|bmp|gif|tiff?|webp|avif|hei[cf]|p[bgnp]m|jp[2fx]|j2k|jxl|tga)$", re.I)
NOTES_FILE = re.compile(r"\.(txt|md|csv|json|xml|ya?ml|ini|db)$", re.I)  # These often lie beside images.
SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLITS |= dict.fromkeys(["val", "valid", "validation", "crossval", "dev"], "val")
IGNORED_SPLIT = "full"  # In VLCS, this folder repeats the images of the other three.
GROUP = re.compile(r"(?:^|/)([^/]+?)__[^/]*$")  # As in patient7__left.jpg.
SPLIT_LIST = re.compile(r".+_(train|crossval)_kfold\.txt")


@dataclass(frozen=True)
class Entry:
    """One image. ``split`` is train, val or test. It and ``group`` are empty where the layout gives none."""

    name: str
    domain: str
    label: str
    split: str = ""
    group: str = ""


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
        names = folder_names(path)
        tables = [path / name for name in names if name.endswith(".parquet")]
        if tables and not any(map(IMAGE_FILE.search, names)):
            yield _table_listing(tables)
        else:
            yield _tree_listing(names, lambda name: (path / name).read_bytes(), path)
    elif path.suffix.lower() == ".parquet":
        yield _table_listing([path])
    elif zipfile.is_zipfile(path):
        with open_zip(path) as archive:
            members = zip_members(archive)
            yield _tree_listing(list(members), lambda name: archive.read(members[name]), path)
    else:
        with path.open("rb") as file:
            start = file.read(24)
        raise ValueError(
            f"{path} is not a whole zip archive: it starts with {start!r}. An interrupted download, or a web page "
            "saved under the archive's name, looks like this. Download it again, or unpack it and give the folder."
        )


def _tree_listing(names: list[str], read: Callable[[str], bytes], source: Path) -> Listing:
    images = sorted(filter(IMAGE_FILE.search, names))
    if not images:
        raise ValueError(f"{source} holds no images. Lay them out as domain/class/image.")
    entries = _entries(images)
    _check_nothing_is_lost(names, images)
    lists = [name for name in names if SPLIT_LIST.fullmatch(name)]
    if lists:
        entries = _listed(entries, {name: read(name).decode("utf-8-sig") for name in lists})
    return Listing(entries, lambda: (read(entry.name) for entry in entries))


def _check_nothing_is_lost(names: list[str], images: list[str]) -> None:
    """Refuse a domain or a class that would drop out in silence, because its folder holds no image that we know."""
    folders = {posixpath.dirname(name) for name in images}
    root = posixpath.commonpath(list(folders))
    depth = images[0].count("/")
    parents = {posixpath.dirname(name.removesuffix("/")) for name in names}
    for name in names:
        folder = posixpath.dirname(name)
        is_folder = name.endswith("/")
        if is_folder and posixpath.dirname(folder) == root and folder not in parents:
            raise ValueError(f"The folder {name} lies among the domains, and is empty. Fill or remove it.")
        lies_like_an_image = not is_folder and name.startswith(root and f"{root}/") and name.count("/") == depth
        if lies_like_an_image and folder not in folders and not NOTES_FILE.search(name):
            raise ValueError(
                f"{name} is of no known image type, and its folder holds none that is. "
                "Convert its images to PNG or JPEG, or move the folder away."
            )


def _entries(images: list[str]) -> list[Entry]:
    """Read ``domain/class/image`` or ``domain/split/class/image``, under any common prefix."""
    folders = [name.split("/")[:-1] for name in images]
    depth = Counter(map(len, folders)).most_common(1)[0][0]
    levels = zip(*(parts for parts in folders if len(parts) == depth), strict=True)
    prefix = next((level for level, names in enumerate(levels) if len(set(names)) > 1), depth)
    entries = []
    middles = {"/".join(parts[prefix + 1 : -1]).lower() for parts in folders if len(parts) == depth}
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
            group = GROUP.search(normalize("NFC", name))
            entries.append(Entry(name, domain, label, SPLITS.get(split, ""), group[1] if group else ""))
    return entries


def _listed(entries: list[Entry], lists: dict[str, str]) -> list[Entry]:
    """Apply PACS's split lists. Their label numbers count from 1 or 0, so classes come from the folders.

    A domain that no list mentions keeps all its images.
    """
    by_tail = {normalize("NFC", "/".join(entry.name.split("/")[-3:])): entry for entry in entries}
    listed = []
    for name, text in lists.items():
        split = SPLITS[name.split("_")[-2]]
        for line in filter(str.strip, text.splitlines()):
            image = normalize("NFC", line.strip().rsplit(maxsplit=1)[0])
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
            name = f"{path.name}, row {number}"
            label = row["label"]
            # Hugging Face gives an unlabelled image the label -1.
            if label is None or (classes and not 0 <= label < len(classes)):
                raise ValueError(f"{name} has the label {label}, which is no class. Remove the unlabelled images.")
            entries.append(Entry(name, str(row["domain"]), str(classes[label] if classes else label)))

    def contents() -> Iterator[bytes]:
        for path in tables:
            for batch in pq.ParquetFile(path).iter_batches(batch_size=64, columns=["image"]):
                yield from (image["bytes"] for image in batch["image"].to_pylist())

    return Listing(entries, contents)
