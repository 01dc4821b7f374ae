"""The book: what its chapters call, and in `ocdlib.book.builder` what executes them and makes their pages."""

from ocdlib.core.parts import RECORDS, require

require("The book", "notebooks", RECORDS)

from ocdlib.book.exports import read_tables  # noqa: E402 (It needs what was just checked.)

__all__ = ["read_tables"]
