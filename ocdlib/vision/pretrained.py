"""Load models from Hugging Face, or from a folder, with `transformers`, which only the extra `encoders` installs."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType


@contextmanager
def fetching(model: str) -> Iterator[None]:
    """Turn a failure to get a model's files into one message that names the model."""
    try:
        yield
    except Exception as error:  # The hub's client passes on the errors of whichever HTTP library it uses.
        cause = str(error).strip().partition("\n")[0]
        raise OSError(f"The model {model!r} could not be loaded. Check its name and your network. ({cause})") from error


def import_transformers() -> ModuleType:
    try:
        import transformers
    except ImportError as error:
        raise ValueError("A frozen encoder needs transformers. Install ocdlib with its extra `encoders`.") from error
    return transformers
