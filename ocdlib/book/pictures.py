"""The pictures that a notebook's prose shows. They travel inside a notebook, and lie in files beside a page."""

import base64
import mimetypes
import re
from pathlib import Path
from urllib.parse import unquote

from nbformat import NotebookNode

from ocdlib.core.files import digest

# The address in ![alt](address), in <img src="address">, or in the definition [label]: address.
PICTURE = re.compile(
    r"""(?P<before>!\[[^\]]*\]\(\s*|<img\b[^>]*?\bsrc=["']?|^\[[^\]]+\]:\s*)"""
    r"""(?P<address>(?<=["'])[^"']+|<[^>]+>|(?:[^\s()>]|\([^\s()]*\))+)""",
    re.MULTILINE,
)


def attach_pictures(notebook: NotebookNode, folder: Path) -> None:
    """Put the pictures that the notebook shows from ``folder`` into it, as Jupyter does with one that is pasted."""

    def attach(found: re.Match) -> str:
        path = folder / unquote(found["address"].strip("<>"))
        kind = mimetypes.guess_type(path.name)[0] or ""
        if not kind.startswith("image/") or found["address"].startswith("data:") or not path.is_file():
            return found[0]
        data = base64.b64encode(path.read_bytes()).decode()
        name = digest(data)[:12] + path.suffix
        cell.setdefault("attachments", {})[name] = {kind: data}
        return f"{found['before']}attachment:{name}"

    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = PICTURE.sub(attach, cell.source)


def detach_pictures(notebook: NotebookNode, source: Path) -> None:
    """Write the notebook's attachments among the static files of the pages in ``source``, and point its prose there."""

    def detach(found: re.Match) -> str:
        name = unquote(found["address"].strip("<>")).removeprefix("attachment:")
        if name not in cell.attachments:
            return found[0]
        kind, data = next(iter(cell.attachments[name].items()))
        address = f"_static/{digest(data)[:12]}{mimetypes.guess_extension(kind)}"
        (source / address).write_bytes(base64.b64decode(data))
        return found["before"] + address

    for cell in notebook.cells:
        if "attachments" in cell:
            cell.source = PICTURE.sub(detach, cell.source)
