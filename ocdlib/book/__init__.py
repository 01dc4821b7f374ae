"""The book's machinery: notebook parameters, what chapters show, and the build."""

from ocdlib.core.parts import RECORDS, require

require("The book", "book", RECORDS)
