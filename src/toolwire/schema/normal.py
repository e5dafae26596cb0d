"""A schema as a list of plain alternatives, worked out only as far as it is looked at."""

from __future__ import annotations

import json
from typing import Any

from toolwire.schema.document import COMBINATORS, Conjunction, Document

ALL_TYPES = frozenset({"string", "integer", "number", "boolean", "null", "array", "object"})
"""A value has one of these: "number" is a number that is not whole."""

_TYPES = {
    spelling: frozenset(types)
    for spellings, types in {
        "string str": ["string"],
        "integer int": ["integer"],
        "number float": ["integer", "number"],
        "boolean bool": ["boolean"],
        "null none": ["null"],
        "array list tuple": ["array"],
        "object dict": ["object"],
    }.items()
    for spelling in spellings.split()
}


class _lazy:
    """`functools.cached_property` without the lock that it takes before Python 3.12."""

    def __init__(self, compute: Any) -> None:
        self.compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, owner: type) -> Any:
        value = instance.__dict__[self.compute.__name__] = self.compute(instance)
        return value


def normalise(schema: object) -> Schema:
    return Schema.of(Document(schema), (schema,))


def json_type(value: object) -> str:
    match value:
        case str():
            return "string"
        case bool():
            return "boolean"
        case int():
            return "integer"
        case float():
            return "integer" if value.is_integer() else "number"
        case list() | tuple():
            return "array"
        case dict():
            return "object"
    return "null"


def identity(value: object) -> tuple[str, str]:
    """Equal for equal JSON values: 1 and 1.0, but not 1 and true."""
    if isinstance(value, str):
        return "string", value
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    try:
        return json_type(value), json.dumps(value, sort_keys=True)
    except (TypeError, ValueError, RecursionError):
        return json_type(value), ""


class Schema:
    """What one value must satisfy. Equal places in a document share one instance."""

    def __init__(self, document: Document, subschemas: tuple[object, ...]) -> None:
        self.document = document
        self.subschemas = subschemas

    @classmethod
    def of(cls, document: Document, subschemas: tuple[object, ...]) -> Schema:
        key = tuple(map(id, subschemas))
        if (schema := document.schemas.get(key)) is None:
            schema = document.schemas[key] = cls(document, subschemas)
        return schema

    @property
    def place(self) -> str:
        return self.document.place(self.subschemas[0] if self.subschemas else None)

    @_lazy
    def branches(self) -> list[Branch]:
        """The alternatives, in the schema's order. None means that no value fits."""
        document = self.document
        match self.subschemas:
            case (dict() as only,) if COMBINATORS.isdisjoint(only):
                conjunctions: list[Conjunction] = [(only,)]
            case subschemas:
                conjunctions = document.alternatives(subschemas)
        return [branch for parts in conjunctions if (branch := Branch(document, parts)).types]

    @_lazy
    def types(self) -> frozenset[str]:
        return frozenset().union(*[branch.types for branch in self.branches])

    @_lazy
    def admits_any_string(self) -> bool:
        return any("string" in branch.types and branch.values is None for branch in self.branches)

    def admits(self, type: str, text: str) -> bool:
        """Whether a string, or other JSON of this type, fits as far as types and enums go."""
        return any(branch.admits(type, text) for branch in self.branches)


class Branch:
    """One alternative: subschemas that all hold, with no choice left between them."""

    def __init__(self, document: Document, parts: Conjunction) -> None:
        self.document = document
        self.parts = parts
        self.types = ALL_TYPES
        self.values: dict[tuple[str, str], object] | None = None
        """What `enum` and `const` leave, or None if there is neither."""

        for part in parts:
            if (declared := part.get("type")) is not None:
                self.types &= _declared_types(declared)
            if "const" in part:
                self._keep([part["const"]])
            if isinstance(enum := part.get("enum"), list):
                self._keep(enum)
        if self.values is not None:
            self.values = {key: value for key, value in self.values.items() if key[0] in self.types}
            self.types = frozenset(type for type, _ in self.values)

    def _keep(self, values: list[object]) -> None:
        listed = {identity(value): value for value in values}
        if self.values is not None:
            listed = {key: value for key, value in self.values.items() if key in listed}
        self.values = listed

    def admits(self, type: str, text: str) -> bool:
        if type not in self.types:
            return False
        return self.values is None or type in ("array", "object") or (type, text) in self.values

    def keyword(self, name: str, kind: type | tuple[type, ...] = object) -> list[Any]:
        """Each part's value for a keyword, where it is of the expected kind."""
        return [part[name] for part in self.parts if name in part and isinstance(part[name], kind)]

    @_lazy
    def properties(self) -> dict[str, tuple[object, ...]]:
        """The declared keys in order, each with the subschemas that declare it."""
        declared: dict[str, tuple[object, ...]] = {}
        for properties in self.keyword("properties", dict):
            for key, subschema in properties.items():
                declared[key] = (*declared.get(key, ()), subschema)
        return declared

    @_lazy
    def required(self) -> tuple[str, ...]:
        keys = [key for keys in self.keyword("required", list) for key in keys]
        return tuple(dict.fromkeys(key for key in keys if isinstance(key, str)))

    @_lazy
    def closed(self) -> bool:
        """It forbids undeclared keys."""
        return False in self.keyword("additionalProperties", bool) and not self._patterned

    @_lazy
    def open_ended(self) -> bool:
        """It asks for undeclared keys, or declares none."""
        extra = self.keyword("additionalProperties")
        return not self.closed and bool(
            extra or self._patterned or not self.keyword("properties", dict)
        )

    @property
    def _patterned(self) -> bool:
        return any(self.keyword("patternProperties", dict))

    def member(self, key: str) -> Schema | None:
        """The schema of an object's member, or None if the branch says nothing about it."""
        subschemas = self.properties.get(key)
        if subschemas is None and not self._patterned:
            subschemas = tuple(filter(None, self.keyword("additionalProperties", dict)))
        return Schema.of(self.document, subschemas) if subschemas else None

    def item(self, index: int) -> Schema | None:
        """The schema of an array's entry, or None if the branch says nothing about it."""
        subschemas = []
        for part in self.parts:
            first, rest = part.get("prefixItems"), part.get("items")
            if isinstance(rest, list):
                first, rest = rest, part.get("additionalItems")
            found = first[index] if isinstance(first, list) and index < len(first) else rest
            if found is not None:
                subschemas.append(found)
        return Schema.of(self.document, tuple(subschemas)) if subschemas else None


def _declared_types(declared: object) -> frozenset[str]:
    if isinstance(declared, str):
        return _TYPES.get(declared) or _TYPES.get(declared.lower(), ALL_TYPES)
    if isinstance(declared, list) and declared:
        return frozenset().union(*[_TYPES.get(str(name).lower(), ALL_TYPES) for name in declared])
    return ALL_TYPES
