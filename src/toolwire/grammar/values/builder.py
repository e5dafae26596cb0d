"""One schema while its tree is built: recursion, sharing, limits and what is left unenforced."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import msgspec

from toolwire.grammar.tree import NOTHING, Node, Rule, pruned
from toolwire.grammar.values import keywords
from toolwire.grammar.values.shapes import Shapes
from toolwire.schema import Branch, Schema, normalise

MAX_STEPS = 50_000
"""Values, keys, constants and comparisons of alternatives in one tool."""
MAX_NESTING = 64
"""Schemas inside each other, through references too."""
ANSWER = "response_format"

_PLAIN_ENUM = frozenset({"type", "enum", "description", "title", "default"})
_encode = msgspec.json.Encoder().encode

Shared = dict[bool, dict[tuple[object, ...], Node]]
"""For strict tools and for others, the nodes that mean the same in every tool."""


class Unenforced(NamedTuple):
    """A keyword that a value may break although the grammar allows it."""

    tool: str
    place: str
    """A JSON pointer to the schema that has the keyword."""
    keyword: str

    def __str__(self) -> str:
        return f"{self.tool}: {self.keyword} at {self.place}"


class Codec(Protocol):
    """One way to spell values."""

    types: frozenset[str]
    typed_by_schema: bool
    """The text does not show its type, so the parser consults the schema."""

    def spell(self, builder: Builder, shapes: list[Branch], view: Schema | None) -> Node:
        """The values of these shapes. The parser will type them by `view`."""

    def strings(self, builder: Builder, listed: list[str]) -> Node:
        """What `spell` gives for a schema that allows just these."""


class Builder:
    def __init__(self, name: str, schema: object, strict: bool, shared: Shared) -> None:
        self.name = name
        self.root = normalise(schema)
        self.strict = strict
        self.shared = shared.setdefault(strict, {})
        self.unenforced: list[Unenforced] = []
        self._shapes = Shapes(self.root.document, strict, self.skip, self.spend)
        self._known: dict[tuple[Schema, Schema | None, Codec], Node] = {}
        self._open: list[Rule] = []
        self._rules: list[Rule] = []
        self._recursive = False
        self._steps = 0
        self._culprit: Schema | None = None
        """The innermost schema without values since the last one that had some."""

    def error(self, place: str, problem: str) -> ValueError:
        subject = ANSWER if self.name is ANSWER else f"tool {self.name!r}"
        return ValueError(f"{subject}: {problem} at {place}")

    def skip(self, part: object, keyword: str) -> None:
        self.unenforced.append(Unenforced(self.name, self.root.document.place(part), keyword))

    def skip_all(self, shape: Branch, *names: str) -> None:
        for part in shape.parts:
            for name in filter(part.__contains__, names):
                self.skip(part, name)

    def spend(self, steps: int = 1) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise self.error("#", f"the schema has more than {MAX_STEPS} values and alternatives")

    def shapes(self, schema: Schema) -> list[Branch]:
        """A schema's shapes, having noted what no grammar holds of them."""
        if schema.branches and self.root.document.problems:
            self._refuse_problems()
        shapes = self._shapes.of(schema)
        for shape in shapes:
            for part, keyword in keywords.unheld(shape):
                self.skip(part, keyword)
        return shapes

    def rule(self, body: Node) -> Node:
        if body is NOTHING or type(body) is Rule:
            return body
        self._rules.append(rule := Rule(body))
        return rule

    def value(self, schema: Schema, view: Schema | None, codec: Codec) -> Node:
        """The values of `schema`. The parser will type them by `view`."""
        plainly = view is schema or not codec.typed_by_schema
        key = plainly and meaning(schema.subschemas)
        if key and (node := self.shared.get((key, codec))) is not None:
            self._culprit = (self._culprit or schema) if node is NOTHING else None
            return node
        if (node := self._known.get((schema, view, codec))) is not None:
            self._recursive |= node in self._open and bool(schema.subschemas)
            return node
        self.spend()
        if len(self._open) == MAX_NESTING:
            raise self.error(schema.place, f"the schema is nested more than {MAX_NESTING} deep")

        skipped = len(self.unenforced)
        node = self._known[schema, view, codec] = rule = Rule()
        self._open.append(rule)
        if key and (strings := _plain_enum(schema.subschemas)):
            self.spend(len(strings))
            rule.body = codec.strings(self, strings)
        else:
            rule.body = codec.spell(self, self.shapes(schema), view)
        self._rules.append(self._open.pop())
        if rule.body is NOTHING:
            self._culprit = self._culprit or schema
            node = self._known[schema, view, codec] = NOTHING
        else:
            self._culprit = None
        if key and len(self.unenforced) == skipped:
            self.shared[key, codec] = node
        return node

    def complete(self, build: Callable[[], Node], notation: str) -> Node:
        """What `build` makes of the whole schema. Raises ValueError if that is nothing."""
        try:
            node = self.rule(build())
        except RecursionError:
            raise self.error("#", "the schema is nested too deep") from None
        self._refuse_problems()
        if self._recursive:
            node = pruned(node, self._drop_endless())
        if node is NOTHING:
            place = (self._culprit or self.root).place
            raise self.error(place, f"no value that {notation} can spell satisfies the schema")
        return node

    def _refuse_problems(self) -> None:
        for place, problem in self.root.document.problems:
            raise self.error(place, problem)

    def _drop_endless(self) -> set[Rule]:
        """Removes the rules that can only recur, and returns them."""
        dead, count = set(self._rules), -1
        while len(dead) != count:
            count = len(dead)
            for rule in self._rules:
                if rule in dead and pruned(rule.body, dead) is not NOTHING:
                    dead.remove(rule)
        for rule in self._rules:
            rule.body = pruned(rule.body, dead)
        return dead


def meaning(subschemas: tuple[object, ...]) -> bytes | None:
    """Equal for schemas that say the same and refer to nothing."""
    if len(subschemas) != 1 or type(subschemas[0]) is not dict:
        return None if subschemas else b"{}"
    bare = subschemas[0].copy()
    bare.pop("description", None)
    bare.pop("title", None)
    text = _encode(bare)
    return None if b'"$ref"' in text else text


def _plain_enum(subschemas: tuple[Any, ...]) -> list[str] | None:
    """The strings of a schema that only lists some. Enums are most of what tools do not share."""
    if subschemas and _PLAIN_ENUM.issuperset(schema := subschemas[0]):
        listed = schema.get("enum")
        if type(listed) is list and schema.get("type", "string") == "string":
            return listed if set(map(type, listed)) == {str} else None
    return None
