"""Whether a complete call has the required keys, and values of the right types, at any depth.

It never finds fault with what the schema allows. Where it cannot tell, it finds none.
"""

from __future__ import annotations

from typing import Final

from toolwire.codecs.jsonscan import UNKNOWN
from toolwire.schema import Branch, Schema, json_type

MISSING_KEY: Final = "a required key is missing"
WRONG_TYPE: Final = "a value has a type that its schema rules out"
NO_VALUE: Final = "the schema allows no value here"
LEVELS: Final = 64
"""How deep into a value is looked."""
MAX_OPTIONS: Final = 64
"""Alternatives that an object or an array is tried against. With more, any one passes."""
_CLASSES: Final = {"string": str, "integer": int, "number": float, "boolean": bool}


class Flaw:
    def __init__(self, message: str, path: str) -> None:
        self.message = message
        self.path = path
        """From the value to the place, as in `.rows[2].id`."""


class Demands:
    """What a schema demands of a value. `known` has those of its other places, for recursion."""

    def __init__(self, schema: Schema, known: dict[Schema, Demands]) -> None:
        self._types = schema.types
        self._classes: set[type] = {_CLASSES[name] for name in schema.types if name in _CLASSES}
        self._objects = _options(schema, "object", known)
        self._arrays = _options(schema, "array", known)
        known[schema] = self

    def flaw(self, value: object, levels: int = LEVELS) -> Flaw | None:
        if isinstance(value, dict):
            options = self._objects
        elif isinstance(value, list):
            options = self._arrays
        elif type(value) in self._classes or value is UNKNOWN or json_type(value) in self._types:
            return None
        else:
            options = []
        if not options:
            return Flaw(WRONG_TYPE if self._types else NO_VALUE, "")
        if not levels:
            return None
        if len(options) == 1:
            return options[0].flaw(value, levels - 1)
        # To try each option at each level would take exponential time, so one level decides.
        fitting = [option for option in options if option.flaw(value, 0) is None]
        return None if len(fitting) > 1 else (fitting or options)[0].flaw(value, levels - 1)


def _options(schema: Schema, type: str, known: dict[Schema, Demands]) -> list[Option]:
    branches = [branch for branch in schema.branches if type in branch.types]
    if len(branches) > MAX_OPTIONS:
        branches = [Branch(schema.document, ())]
    return [Option(branch, known) for branch in branches]


class Option:
    """What one alternative of a schema demands inside an object or an array."""

    def __init__(self, branch: Branch, known: dict[Schema, Demands]) -> None:
        self._branch = branch
        self._known = known
        self._required = list(branch.required)
        self._declared = set(branch.properties)
        self._has_patterns = bool(branch.patterns)
        self._has_unevaluated = bool(branch.keyword("unevaluatedProperties"))
        """Which keys that keyword applies to depends on other alternatives, and on conditions."""
        self._members: dict[str | None, Demands] = {}
        """None stands for every undeclared key."""
        lists = branch.keyword("prefixItems", list) + branch.keyword("items", list)
        self._positions = max([len(schemas) for schemas in lists], default=0)
        """The entries from this one on share a schema."""
        self._entries: dict[int, Demands] = {}

    def flaw(self, value: object, levels: int) -> Flaw | None:
        if isinstance(value, dict):
            for key in self._required:
                if key not in value:
                    return Flaw(MISSING_KEY, f".{key}")
            for key, member in value.items():
                if (flaw := self._member(key).flaw(member, levels)) is not None:
                    return Flaw(flaw.message, f".{key}{flaw.path}")
        elif isinstance(value, list):
            for index, entry in enumerate(value):
                if (flaw := self._entry(index).flaw(entry, levels)) is not None:
                    return Flaw(flaw.message, f"[{index}]{flaw.path}")
        return None

    def _member(self, key: str) -> Demands:
        found = self._members.get(key)
        if found is not None:
            return found
        if key in self._declared:
            found = self._members[key] = self._of(self._branch.demanded(key))
        elif self._has_unevaluated:
            found = self._of(None)
        elif self._has_patterns:
            found = self._of(self._branch.demanded(key))
        elif (found := self._members.get(None)) is None:
            found = self._members[None] = self._of(self._branch.demanded(key))
        return found

    def _entry(self, index: int) -> Demands:
        index = min(index, self._positions)
        found = self._entries.get(index)
        if found is None:
            found = self._entries[index] = self._of(self._branch.item(index))
        return found

    def _of(self, schema: Schema | None) -> Demands:
        schema = schema or Schema.of(self._branch.document, ())
        return self._known.get(schema) or Demands(schema, self._known)
