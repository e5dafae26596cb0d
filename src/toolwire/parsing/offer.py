"""What the parser needs to know of a request's tools, worked out when a call first needs it."""

import re
from collections.abc import Iterable
from typing import Any

from toolwire.codecs.typed import object_branches
from toolwire.schema import normalise
from toolwire.tools import Tools

_ORDINARY = re.compile(r"[\w.-]*").fullmatch
_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")


def _odd(words: Iterable[str]) -> list[str]:
    """The words that may hold part of a marker, longest first."""
    if _ORDINARY("".join(words)):
        return []
    return sorted((word for word in words if not _ORDINARY(word)), key=len, reverse=True)


class Signature:
    """One tool's arguments."""

    __slots__ = ("branches", "keys", "odd_keys")

    def __init__(self, schema: object) -> None:
        self.branches = object_branches(normalise(schema))
        self.keys = {key for b in self.branches for key in b.properties if isinstance(key, str)}
        self.odd_keys = _odd(self.keys)

    @property
    def open_ended(self) -> bool:
        return not self.branches or any(branch.open_ended for branch in self.branches)


class Offer:
    __slots__ = ("_odd_names", "_signatures", "known", "names", "tools")

    def __init__(self, tools: Iterable[Any] | None) -> None:
        self.known = tools is not None
        """Without a list of tools, no name is offered, but none is known to be wrong either."""
        self.tools = Tools.of(tools)
        self.names = self.tools.definitions
        self._signatures: dict[str | None, Signature] = {}
        self._odd_names: list[str] | None = None

    def signature(self, name: str | None) -> Signature:
        if name not in self.names:
            name = None
        if (signature := self._signatures.get(name)) is None:
            signature = self._signatures[name] = Signature(name and self.tools.schema(name))
        return signature

    def odd_names(self) -> list[str]:
        if self._odd_names is None:
            self._odd_names = _odd(self.names)
        return self._odd_names

    def has_name_starting(self, text: str) -> bool:
        return bool(text) and any(name.startswith(text) for name in self.names)

    def name_in_mangled(self, id: str, prefix: str) -> str | None:
        """The tool that an id names, whatever became of its punctuation."""
        letters = _NOT_ALPHANUMERIC.sub("", id)
        letters = letters.removeprefix(_NOT_ALPHANUMERIC.sub("", prefix))
        unnumbered = len(letters.rstrip("0123456789"))
        found = [
            name
            for name in self.names
            if len(key := _NOT_ALPHANUMERIC.sub("", name)) >= unnumbered and letters.startswith(key)
        ]
        return found[0] if len(found) == 1 else None
