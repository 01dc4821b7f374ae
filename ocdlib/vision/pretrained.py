"""Name the model when its files cannot be had, from Hugging Face or from a folder."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def fetching(model: str) -> Iterator[None]:
    """Turn a failure to get a model's files into one message that names the model."""
    try:
        yield
    except Exception as error:  # The hub's client passes on the errors of whichever HTTP library it uses.
        cause = str(error).strip().partition("\n")[0]
        raise OSError(f"The model {model!r} could not be loaded. Check its name and your network. ({cause})") from error
