"""Execute a notebook with papermill."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import nbformat
import papermill
import zmq
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode
from traitlets.config import Config

from ocdlib.book.jupyterlab import set_parameters


class PoliteKernelManager(AsyncKernelManager):
    """Asks a kernel to end without interrupting it first, which a kernel that is still replying logs as an error."""

    async def _async_interrupt_kernel(self) -> None:
        pass


def execute(
    path: Path, parameters: Mapping[str, Any], folder: Path | None = None, failed: Path | None = None
) -> NotebookNode:
    """The notebook, executed in ``folder``. If a cell fails, the notebook is left at ``failed`` with its traceback.

    Progress goes to the terminal. It and papermill's notes, which name local paths, stay out of the result.
    """
    encrypted = Config(KernelManager=Config(transport_encryption="auto" if zmq.has("curve") else "disabled"))
    notebook = nbformat.read(path, as_version=4)
    set_parameters(notebook, parameters)
    try:
        notebook = papermill.execute_notebook(
            notebook,
            failed,
            cwd=folder,
            kernel_name="python3",
            language="python",
            progress_bar=False,
            request_save_on_cell_execute=False,
            stderr_file=sys.stderr,
            config=encrypted,
            kernel_manager_class=PoliteKernelManager,
        )
    except papermill.PapermillExecutionError as error:
        cause = f"{path.name} stopped at:\n\n{error.source}\n\n{error.ename}: {error.evalue}"
        raise ValueError(cause + f"\n\nThe traceback is in {failed}." * bool(failed)) from None
    except DeadKernelError:
        raise ValueError(f"Python died while it ran {path.name}. It may have run out of memory.") from None
    if failed:
        failed.unlink()
    del notebook.metadata["papermill"]
    for cell in notebook.cells:
        for key in ("papermill", "execution"):
            cell.metadata.pop(key, None)
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if not _is_progress(output)]
    return notebook


def _is_progress(output: Mapping[str, Any]) -> bool:
    return output.get("name") == "stderr" and (output["text"].startswith("\r") or output["text"].isspace())
