"""Raw text typed by a schema: the formats in which `7` may be a number or a string."""

import re

from msgspec import Struct

from toolwire.codecs import literal
from toolwire.codecs.jsontext import NUMBER, encodable, load, quote, value_end
from toolwire.schema import Branch, Schema
from toolwire.syntax.nodes import CONTAINER, STRING, Raw

ENTITIES = {
    "&amp;": "&",
    "&lt;": "<",
    "&gt;": ">",
    "&quot;": '"',
    "&apos;": "'",
    "&#34;": '"',
    "&#39;": "'",
    "&#10;": "\n",
}
_ENTITY = re.compile("|".join(ENTITIES))
_WORD_TYPES = {"true": "boolean", "false": "boolean", "null": "null"}
_OPENER_TYPES = {'"': "string", "[": "array", "{": "object"}


class TooDeep(Exception):
    """A value is nested past `MAX_DEPTH`, which makes its call unreadable."""


def unescape(text: str) -> str:
    return _ENTITY.sub(lambda match: ENTITIES[match[0]], text)


def type_of(json: str) -> str:
    """The type of a JSON text, where "number" is a number that is not whole."""
    if found := _WORD_TYPES.get(json) or _OPENER_TYPES.get(json[0]):
        return found
    return "integer" if json.lstrip("-").isdigit() or float(json).is_integer() else "number"


class RawReading(Struct, gc=False):
    """What a raw value can be: always a string, and perhaps a literal too."""

    string: str
    announced: frozenset[str] | None
    type: str = ""
    json: str = ""
    exact: bool = False
    """The text is just how the format spells that literal."""
    foreign: bool = False
    """The literal is in a dialect that the format doesn't write."""

    @classmethod
    def of(cls, text: str, raw: Raw) -> "RawReading":
        if raw.escapes:
            return cls(encodable(load(f'"{literal.python_string(text)}"')), raw.types)
        reading = cls(unescape(text) if raw.entities else text, raw.types)
        bare = reading.json = text.strip()
        reading.exact = len(bare) == len(text)
        if NUMBER.fullmatch(bare):
            whole = bare.lstrip("-").isdigit()
            reading.type = "integer" if whole else type_of(bare)
            reading.exact &= bare != "-0" if whole else repr(float(bare)) == bare
        elif bare in _WORD_TYPES:
            reading.type = _WORD_TYPES[bare]
            reading.exact &= not raw.dialect.python
        elif word := literal.PYTHON_WORDS.get(bare):
            reading.type, reading.json = _WORD_TYPES[word], word
            reading.foreign = not (raw.dialect.python or raw.python_words)
        elif bare in literal.CAPITAL_WORDS:
            reading.json, reading.foreign = bare.lower(), True
            reading.type = _WORD_TYPES[reading.json]
        elif bare[:1] == '"':
            reading.type = "string" if value_end(bare, 0) == len(bare) else ""
        elif bare[:1] in ("[", "{", "("):
            if value_end(bare, 0) != len(bare):
                reader = literal.read_whole(bare, raw.dialect)
                if reader.expect == literal.TOO_DEEP:
                    raise TooDeep
                if reader.expect != literal.DONE:
                    return reading
                reading.json = reader.json().strip()
                reading.foreign = reader.repaired or bare[0] == "("
            reading.type = type_of(reading.json)
        return reading

    def is_literal(self, schema: Schema | None) -> bool:
        """Whether the value is its literal, and not its string, under a schema."""
        if not self.type or not (schema is None or self.type in schema.types):
            return False
        if self.announced is None:
            if schema is None:
                return not self.foreign
        elif self.announced != STRING:
            return True
        if schema is None or self.type == "string":
            return False
        if "string" not in schema.types:
            return True
        if not schema.admits("string", self.string):
            return schema.admits(self.type, self.json)
        native = self.exact and not self.foreign and self.announced is None
        return native and schema.admits(self.type, self.json)

    def to_json(self, schema: Schema | None) -> str:
        return self.json if self.is_literal(schema) else quote(self.string)

    def fits(self, schema: Schema) -> bool:
        if self.type == "container":
            return not CONTAINER.isdisjoint(schema.types)
        return schema.admits("string", self.string) or schema.admits(self.type, self.json)


class MemberSchemas:
    """Finds the schema of each member of one object, which may be a union of objects."""

    __slots__ = ("branches", "given", "live")

    def __init__(self, branches: list[Branch]) -> None:
        self.branches = self.live = branches
        """`live` are the branches that the members so far have not ruled out."""
        self.given: dict[str, RawReading] = {}

    def candidates(self, key: str) -> list[Schema]:
        """The schemas that a member may yet turn out to have. None if it is undeclared."""
        found = _declarations(self.live, key) or _declarations(self.branches, key)
        # Schemas that allow one and the same kind of scalar type it alike.
        types = found[0].types if found else CONTAINER
        alike = types.isdisjoint(CONTAINER) and (types == STRING or "string" not in types)
        return found[:1] if alike and all(schema.types == types for schema in found) else found

    def narrow(self, key: str, reading: RawReading) -> None:
        self.given[key] = reading
        self.live = [b for b in self.live if not _contradicts(b, key, reading)] or self.live

    def select(self) -> None:
        """Puts the branch that all the members fit best first."""
        given = self.given

        def distance(branch: Branch) -> tuple[int, ...]:
            schemas = [(branch.member(key), reading) for key, reading in given.items()]
            return (
                sum(_contradicts(branch, key, reading) for key, reading in given.items()),
                sum(
                    bool(s and r.announced and r.announced.isdisjoint(s.types)) for s, r in schemas
                ),
                sum(schema is None for schema, _ in schemas),
                sum(key not in given for key in branch.required),
            )

        if len(self.branches) > 1:
            self.live = sorted(self.branches, key=distance)

    def selected(self, key: str) -> Schema | None:
        return next(filter(None, (branch.member(key) for branch in self.live)), None)


def _declarations(branches: list[Branch], key: str) -> list[Schema]:
    return list(dict.fromkeys(filter(None, (branch.member(key) for branch in branches))))


def _contradicts(branch: Branch, key: str, reading: RawReading) -> bool:
    schema = branch.member(key)
    return branch.closed if schema is None else not reading.fits(schema)


def object_branches(schema: Schema | None) -> list[Branch]:
    return [branch for branch in schema.branches if "object" in branch.types] if schema else []
