"""What the parser needs to know of a request's tools, worked out when a call first needs it."""

import re
from collections.abc import Iterable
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
_BEYOND_PROPERTIES = frozenset({"patternProperties", "if", "dependentSchemas", "dependencies"})


def _odd(given: Iterable[object]) -> list[str]:
    """The words that may hold part of a marker, longest first."""
    words = [word for word in given if isinstance(word, str)]
    if _ORDINARY("".join(words)):
        return []
    return sorted((word for word in words if not _ORDINARY(word)), key=len, reverse=True)


class Signature:
    """One tool's arguments."""

    def __init__(self, schema: object) -> None:
        self.branches: list[Branch] = object_branches(normalise(schema))
        self._properties: dict[str, Any] = {}
        """The declared keys, where one plain subschema declares them all."""
        parts = self.branches[0].parts if len(self.branches) == 1 else ()
        if len(parts) == 1 and _BEYOND_PROPERTIES.isdisjoint(parts[0]):
            properties = parts[0].get("properties")
            self._properties = properties if type(properties) is dict else {}
        self.keys: dict[Any, Any] = self._properties or {
            key: None for branch in self.branches for key in branch.properties
        }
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

    def takes(self, key: str) -> bool:
        """Whether the key is declared, or undeclared keys are asked for."""
        if key in self.keys or not self.branches:
            return True
        # Empty `properties` are how a tool says that it has no arguments.
        return any(branch.open_ended and branch.takes(key) for branch in self.branches)

    def lacks_required(self, given: dict[str, int]) -> bool:
        for branch in self.branches:
            if all(key in given for key in branch.required):
                return False
        return bool(self.branches)

    def is_open_ended(self) -> bool:
        return not self.branches or any(branch.open_ended for branch in self.branches)


NO_SIGNATURE = Signature(None)


class Offer:
    def __init__(self, tools: Iterable[Any] | None) -> None:
        self.known = tools is not None
        """Without a list of tools, no name is offered, but none is known to be wrong either."""
        self.tools = Tools.of(tools)
        self.names: dict[str, Any] = self.tools.definitions
        self._signatures: dict[str, Signature] = {}
        self._odd_names: list[str] | None = None
        self._initials: set[str] | None = None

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

    def may_open_call(self, char: str) -> bool:
        """Whether a call without its opener, or what is left of one, may start with a character."""
        if char in "<{[`~,;]}" or "a" <= char <= "z":
            return True
        if self._initials is None:
            self._initials = {name[0] for name in self.names}
        return char in self._initials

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
