"""A shortcut for streams: which chunks a state can pass on without a closer look."""

import re
from collections.abc import Iterable
from typing import Final

from toolwire.parsing.scanner import Pattern

# What becomes of a chunk that passes.
CONTENT: Final = 1
REASONING: Final = 2
JSON_STRING: Final = 3
"""It is part of a JSON string, as it stands."""
RAW_STRING: Final = 4
"""It is part of a string, and needs JSON's escapes."""
RAW_HELD: Final = 5
"""It is part of a value that is typed at its end."""


class Lane:
    """Passes a chunk that has none of `openings`, ends in no start of one, and misses `veto`.

    Most chunks have none of the characters that those start with, which is quicker to see.
    """

    def __init__(self, kind: int, openings: Iterable[str], veto: str = "", vetoed: str = ""):
        """`vetoed` is a character class, one of which any match of `veto` holds."""
        self.kind = kind
        # Two characters tell most text from a marker. The lanes hold back a last newline anyway.
        starts = {text.lstrip("\r\n")[:2] or text[0] for text in openings}
        initials = re.escape("".join(sorted({text[0] for text in starts})))
        self._guard = Pattern(initials and f"[{initials}{vetoed}]")
        options = [*map(re.escape, sorted(starts)), initials and rf"[{initials}]\Z", veto]
        self._veto = Pattern("|".join(filter(None, options)))

    def passes(self, chunk: str) -> bool:
        if self._guard.compiled().search(chunk) is None:
            return True
        return self._veto.compiled().search(chunk) is None


CLOSED: Final = Lane(0, ())
