"""The parts that a plain install lacks, and the one message that says how to get them.

A part is an extra of ocdlib, or the package ocdlib-records. Neither package is on an index, where a stranger could take
its name. So the message installs from wherever this copy of ocdlib came from.
"""

import json
import shlex
import sys
from collections.abc import Sequence
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlparse
from urllib.request import url2pathname

from ocdlib.core.files import shipped

RECORDS = "records"
TRAINING = ("torch", "huggingface_hub", "safetensors", "timm", "torchvision", "transformers")
NOTEBOOKS = ("ipykernel", "jupyter_book", "mapie", "markdown_it", "nbformat", "papermill", "seaborn")
EXTRAS = {  # With the modules that ocdlib imports from each.
    "torch": ("torch",),
    "train": TRAINING,
    "notebooks": NOTEBOOKS,
    "book": (*TRAINING, *NOTEBOOKS),
    "speed": (*TRAINING, "probmetrics", "torchmetrics"),
    "dask": ("distributed",),
}


def require(purpose: str, *parts: str) -> None:
    """Raise an ImportError unless all the parts are installed. Its message starts with ``purpose``."""
    missing = [part for part in parts if not is_installed(part)]
    if missing:
        names = " and ".join("the book's records" if part == RECORDS else f"the extra `{part}`" for part in missing)
        raise ImportError(f"{purpose} needs {names}, which this install of ocdlib lacks. {_how_to_install(missing)}")


def is_installed(part: str) -> bool:
    return shipped("results").is_dir() if part == RECORDS else all(map(find_spec, EXTRAS[part]))


def _how_to_install(parts: Sequence[str]) -> str:
    origin = json.loads(distribution("ocdlib").read_text("direct_url.json") or "{}")  # pip writes this file.
    extras = ",".join(part for part in parts if part != RECORDS)
    wanted = ["library"] if extras else []
    if RECORDS in parts:
        wanted.append(RECORDS)
    where = "Run"
    sources = _sources(origin, extras)
    if not all(name in sources for name in wanted):
        where = "In a clone of ocdlib, run"
        sources = {"library": f".[{extras}]", RECORDS: "./results"}
    editable = ["--editable"] if extras and origin.get("dir_info", {}).get("editable") else []
    command = [sys.executable, "-m", "pip", "install", *editable, *(sources[name] for name in wanted)]
    return f"{where}:\n\n    {shlex.join(command)}"


def _sources(origin: dict[str, Any], extras: str) -> dict[str, str]:
    """What pip takes for the library with these extras, and for the records, as far as the origin can give them."""
    if not origin:
        return {}
    url = origin["url"]
    if repository := origin.get("vcs_info"):
        url = url.replace("file:///", "file://localhost/")  # After a name, pip 23 takes no address without a host.
        url = f"{repository['vcs']}+{url}@{repository['commit_id']}"
        return {"library": f"ocdlib[{extras}] @ {url}", RECORDS: f"ocdlib-records @ {url}#subdirectory=results"}
    if not url.startswith("file:"):
        return {"library": f"ocdlib[{extras}] @ {url}"}

    path = Path(url2pathname(urlparse(url).path))  # A clone, or a wheel, which may have that of the records beside it.
    records = path / "results" if path.is_dir() else path.with_name(f"ocdlib_records-{path.name.partition('-')[2]}")
    sources = {"library": f"{path}[{extras}]"} if path.exists() else {}
    return sources | {RECORDS: str(records)} if records.exists() else sources
