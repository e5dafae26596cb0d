"""What the parser needs to know of a request's tools, worked out when a call first needs it."""

import re
from collections.abc import Collection, Iterable
from typing import Any

from toolwire.codecs.typed import object_branches
from toolwire.schema import Branch, Schema, normalise
from toolwire.schema.document import COMBINATORS
from toolwire.syntax import SCALAR, STRING
from toolwire.tools import Tools

_ORDINARY = re.compile(r"[\w.-]*").fullmatch
_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")
_BY_TYPE = {name: [normalise({"type": name})] for name in STRING | SCALAR}
_BEYOND_A_TYPE = COMBINATORS | {"enum", "const"}


def _odd(words: Iterable[str]) -> list[str]:
    """The words that may hold part of a marker, longest first."""
    words = [word for word in words if isinstance(word, str)]
    if _ORDINARY("".join(words)):
        return []
    return sorted((word for word in words if not _ORDINARY(word)), key=len, reverse=True)


class Signature:
    """One tool's arguments."""

    __slots__ = ("_properties", "branches", "keys", "odd_keys")

    def __init__(self, schema: object) -> None:
        self.branches = object_branches(normalise(schema))
        self._properties: dict[str, Any] = {}
        """The declared keys, where one subschema alone declares them."""
        self.keys: Collection[str]
        match self.branches:
            case [Branch(parts=[{"properties": dict(properties)}])]:
                self.keys = self._properties = properties
            case branches:
                self.keys = {key for branch in branches for key in branch.properties}
        self.odd_keys = _odd(self.keys)

    def schemas(self, key: str) -> list[Schema]:
        """The schema of an argument, if it has one, where the arguments are not a union."""
        # A shortcut for the schemas that type a value by one name alone, as most do.
        found = self._properties.get(key)
        if type(found) is dict and _BEYOND_A_TYPE.isdisjoint(found):
            name = found.get("type")
            if type(name) is str and name in _BY_TYPE:
                return _BY_TYPE[name]
        return [schema for branch in self.branches if (schema := branch.member(key))]

    @property
    def open_ended(self) -> bool:
        return not self.branches or any(branch.open_ended for branch in self.branches)


NO_SIGNATURE = Signature(None)


class Offer:
    __slots__ = ("_odd_names", "_signatures", "known", "names", "tools")

    def __init__(self, tools: Iterable[Any] | None) -> None:
        self.known = tools is not None
        """Without a list of tools, no name is offered, but none is known to be wrong either."""
        self.tools = Tools.of(tools)
        self.names = self.tools.definitions
        self._signatures: dict[str, Signature] = {}
        self._odd_names: list[str] | None = None

    def signature(self, name: str | None) -> Signature:
        if name is None or name not in self.names:
            return NO_SIGNATURE
        if (signature := self._signatures.get(name)) is None:
            signature = self._signatures[name] = Signature(self.tools.schema(name))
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
