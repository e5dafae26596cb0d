"""The ways in which formats spell JSON's values."""

from __future__ import annotations

from toolwire.syntax.annotations import Checked


class Dialect(Checked, frozen=True):
    true: str = "true"
    false: str = "false"
    null: str = "null"
    quote: str = '"'
    """One character quotes a string with backslash escapes. A longer token quotes it raw, and
    then keys are bare."""
    comma: str = ", "
    colon: str = ": "
    sorted: bool = False
    """The template sorts the keys of objects."""

    @property
    def python(self) -> bool:
        return self.null == "None"

    @property
    def delimited(self) -> bool:
        return len(self.quote) > 1


JSON = Dialect()
COMPACT_JSON = Dialect(comma=",", colon=":")
PYTHON = Dialect("True", "False", "None")
PYTHON_REPR = Dialect("True", "False", "None", quote="'")
