"""The values that one schema allows, whatever spells them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from toolwire.grammar import keywords, numbers, texts
from toolwire.grammar.automata import TooLarge, after, automaton, ends_within, matches
from toolwire.grammar.numbers import Bound
from toolwire.grammar.patterns import whole
from toolwire.grammar.shapes import Shapes, original
from toolwire.grammar.tree import (
    ANY,
    ANYTHING,
    NOTHING,
    Members,
    Node,
    Quoting,
    Rule,
    Text,
    alt,
    any_order,
    atom,
    both,
    complement,
    maybe,
    pruned,
    rep,
    seq,
)
from toolwire.schema import Branch, Schema, normalise
from toolwire.schema.document import Part
from toolwire.syntax import NUMBER, STRING

if TYPE_CHECKING:
    from toolwire.grammar.codecs import Codec

MAX_STEPS = 50_000
"""Values, keys, constants and comparisons of alternatives in one tool."""
MAX_NESTING = 64
"""Schemas inside each other, through references too."""
MAX_LEAST = 10_000
"""`minItems` and `minProperties`."""
NESTED_BUDGET = 64
"""Rules for the orders of a nested object, which is every order of six keys."""
_MOST_ITEMS, _MOST_MEMBERS, _LONGEST = 100_000, 128, 1 << 20
_MAX_COUNTING_STATES = 256

_ANNOTATIONS = frozenset({"description", "title", "default", "examples"})
_ROUND_TRIPS = whole(
    r"0|-?[1-9]\d*|-?(0\.0{0,3}[1-9](\d{0,13}[1-9])?|[1-9](\.\d{0,13}[1-9])?e-(0[5-9]|[1-9]\d))|"
    + "|".join(rf"-?[1-9]\d{{{n}}}\.(0|\d{{0,{13 - n}}}[1-9])" for n in range(14))
)
"""Numbers that Python spells just so, as far as 15 digits guarantee it."""
_FRACTIONAL = whole(r"-?(\d{1,7}\.\d{0,7}[1-9]|0\.\d{0,14}[1-9]|[1-9](\.\d+)?e-0*[1-9]\d?)")

Pair = Callable[[Node, Schema], Node]
"""Spells a member from its key, or a language of keys, and its schema."""


class Unenforced(NamedTuple):
    """A keyword that a value may break although the grammar allows it."""

    tool: str
    place: str
    """A JSON pointer to the schema that has the keyword."""
    keyword: str

    def __str__(self) -> str:
        return f"{self.tool}: {self.keyword} at {self.place}"


class Values:
    def __init__(self, name: str, schema: object, strict: bool, shared: dict[Any, Node]) -> None:
        self.name = name
        self.root = normalise(schema)
        self.strict = strict
        self.shared = shared
        """The nodes of schemas that mean the same in every tool."""
        self.unenforced: list[Unenforced] = []
        self.shapes = Shapes(self.root.document, strict, self.skip, self.spend).of
        self._known: dict[tuple[Schema, Schema | None, Codec], Node] = {}
        self._open: list[Rule] = []
        self._rules: list[Rule] = []
        self._recursive = False
        self._steps = 0
        self._culprit: Schema | None = None

    def error(self, place: str, problem: str) -> ValueError:
        subject = f"tool {self.name!r}" if self.name != "response_format" else self.name
        return ValueError(f"{subject}: {problem} at {place}")

    def skip(self, part: object, keyword: str) -> None:
        self.unenforced.append(Unenforced(self.name, self.root.document.place(part), keyword))

    def _skip_all(self, shape: Branch, *names: str) -> None:
        for part in shape.parts:
            for name in filter(part.__contains__, names):
                self.skip(part, name)

    def spend(self, steps: int = 1) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise self.error("#", f"the schema has more than {MAX_STEPS} values and alternatives")

    def rule(self, body: Node) -> Node:
        if body is NOTHING or type(body) is Rule:
            return body
        self._rules.append(Rule(body))
        return self._rules[-1]

    def complete(self, build: Callable[[], Node], where: str) -> Node:
        """What `build` makes of the whole schema. Raises ValueError if that is nothing."""
        try:
            node = self.rule(build())
        except RecursionError:
            raise self.error("#", "the schema is nested too deep") from None
        for place, problem in self.root.document.problems:
            raise self.error(place, problem)
        if self._recursive:
            node = pruned(node, self._drop_endless())
        if node is NOTHING:
            place = (self._culprit or self.root).place
            raise self.error(place, f"no value that {where} can spell satisfies the schema")
        return node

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

    def value(self, schema: Schema, view: Schema | None, codec: Codec) -> Node:
        """The values of `schema`. The parser will type them by `view`."""
        if (node := self._known.get((schema, view, codec))) is not None:
            self._recursive |= node in self._open and bool(schema.subschemas)
            return node
        self.spend()
        meaning = _meaning(schema) if view is schema or not codec.typed_by_schema else None
        if (node := self.shared.get((meaning, codec, self.strict))) is not None:
            return node
        if len(self._open) == MAX_NESTING:
            raise self.error(schema.place, f"the schema is nested more than {MAX_NESTING} deep")

        skipped = len(self.unenforced)
        node = self._known[schema, view, codec] = rule = Rule()
        self._open.append(rule)
        rule.body = codec.spell(self, self.held(schema), view)
        self._rules.append(self._open.pop())
        if rule.body is NOTHING:
            self._culprit = self._culprit or schema
            node = self._known[schema, view, codec] = NOTHING
        else:
            self._culprit = None
            if meaning and len(self.unenforced) == skipped:
                self.shared[meaning, codec, self.strict] = node
        return node

    def held(self, schema: Schema) -> list[Branch]:
        """A schema's shapes, having noted what no grammar holds of them."""
        shapes = self.shapes(schema)
        for shape in shapes:
            for part, keyword in keywords.unheld(shape):
                self.skip(part, keyword)
        return shapes

    def constants(self, shapes: list[Branch], types: frozenset[str]) -> Iterator[Any]:
        """The values that are listed one by one: enums, booleans and null."""
        for shape in shapes:
            kinds = shape.types & types
            if shape.values is not None:
                self.spend(len(shape.values))
                listed = [value for (type, _), value in shape.values.items() if type in kinds]
                limited = keywords.has_limits(shape)
                yield from (v for v in listed if not limited or keywords.meets(shape, v))
            elif "boolean" in kinds or "null" in kinds:
                yield from (value for value in (True, False, None) if _is(value, shape, kinds))

    def objects(self, shape: Branch) -> list[Branch]:
        """A shape, or one for each object that it lists, for where no literal can be written."""
        if shape.values is None:
            return [shape]
        listed = [
            {"properties": {key: {"const": value[key]} for key in value}, "required": list(value)}
            for value in self.constants([shape], keywords.OBJECT)
        ]
        return [Branch(shape.document, (part,)) for part in listed]

    def string(self, shape: Branch, text: Text) -> Node:
        """`text`, narrowed to the strings of a shape that has no enum."""
        text = msgspec.structs.replace(text, strict=self.strict)
        if not keywords.limits(shape, STRING):
            return text
        least, most = keywords.counts(shape, "Length")
        unwanted = [value for value in keywords.excluded(shape) if isinstance(value, str)]
        demands: list[tuple[Part, str, Node]] = [*keywords.languages(shape)]
        demands.append((shape.parts[0], "not", complement(alt(*unwanted))))
        if least:
            part = next(part for part in shape.parts if "minLength" in part)
            demands.append((part, "minLength", rep(ANY, least)))

        language = text.language
        for part, keyword, demand in demands:
            if self._can_hold(narrower := both(language, demand), text.stops):
                language = narrower
            else:
                self.skip(part, keyword)
        states = automaton(language)
        if not ends_within(states, len(states) if most is None else most) or (most or 0) < 0:
            return NOTHING
        if most is not None and after(states, most + 1):
            exact = rep(ANY, least, most) if language == rep(ANY, least) else None
            exact = exact or both(language, rep(ANY, 0, most))
            short = text.quoting and most <= texts.MAX_COUNTED
            awkward = texts.overshoot(states, most) != 0 and most <= _MAX_COUNTING_STATES
            if (short or awkward) and self._can_hold(exact, text.stops, _MAX_COUNTING_STATES):
                language = exact
            else:
                text = msgspec.structs.replace(text, longest=min(most, _LONGEST))
        text = msgspec.structs.replace(text, language=language)
        if not texts.is_counted_exactly(text):
            self._skip_all(shape, "maxLength")
        return text if texts.product(language, text.stops)[0] else NOTHING

    def _can_hold(self, language: Node, stops: tuple[str, ...], limit: float = math.inf) -> bool:
        try:
            small = len(automaton(language)) <= limit
            return small and (self.strict or texts.product(language, stops)[1])
        except TooLarge:
            return False

    def number(self, shape: Branch, tail: str = "", *, round_trips: bool = False) -> Node:
        """The numbers of a shape that has no enum."""
        ranges: list[tuple[Bound | None, Bound | None]] = [(None, None)]
        if keywords.limits(shape, NUMBER):
            low, high = keywords.bounds(shape)
            holes = sorted(v for v in keywords.excluded(shape) if type(v) in (int, float))
            inside = [Bound(hole, True) for hole in holes if keywords.meets(shape, hole)]
            ranges = list(pairwise([low, *inside, high]))
        language = alt(
            *[numbers.integers(*ends) for ends in ranges if "integer" in shape.types],
            *[numbers.floats(*ends) for ends in ranges if "number" in shape.types],
        )
        if "integer" not in shape.types:
            language = both(language, _FRACTIONAL)
        if round_trips:
            language = both(language, _ROUND_TRIPS)
        elif "integer" in shape.types:
            return atom(language, tail)
        try:
            return Text(language, tail=tail) if automaton(language) else NOTHING
        except TooLarge:
            raise self.error(shape.document.place(shape.parts[0]), "too many bounds") from None

    def entries(
        self, shape: Branch, entry: Callable[[int], Node], between: Node, fewest: int = 0
    ) -> Node:
        """The inside of an array. `entry` spells the entry at an index."""
        least, most = self._counts(shape, "Items", _MOST_ITEMS)
        least, own = max(least, fewest), max(keywords.positions(shape), 1)
        if most is not None and most < max(least, 1):
            return NOTHING if least or most < 0 else ""
        own = min(own, most or own)
        first, rest = entry(0), entry(own) if keywords.positions(shape) else None
        node = rep(
            seq(between, first if rest is None else rest), max(least - own, 0), most and most - own
        )
        for index in range(own - 1, 0, -1):
            node = seq(between, entry(index), node)
            node = self.rule(node if index < least else maybe(node))
        return seq(first, node) if least else maybe(first, node)

    def members(
        self,
        shape: Branch,
        pair: Pair,
        between: Node,
        *,
        is_sorted: bool,
        budget: int = NESTED_BUDGET,
        fewest: int = 0,
    ) -> Node:
        """The inside of an object."""
        keys = [key for key in shape.properties if isinstance(key, str)]
        keys += [key for key in shape.required if key not in shape.properties]
        self.spend(len(keys))
        usual = keywords.is_usual_object(shape)
        names = ANYTHING if usual else self._names(shape)
        declared, required = [], 0
        for at, key in enumerate(keys):
            allowed = usual or matches(names, key)
            member = self.rule(pair(key, keywords.member(shape, key))) if allowed else NOTHING
            if key in shape.required:
                if member is NOTHING:
                    return NOTHING
                required |= 1 << at
            declared.append(member)

        extra = self.rule(alt(*self._undeclared(shape, pair, keys, names)))
        least, most = (0, None) if usual else self._counts(shape, "Properties", _MOST_MEMBERS)
        if extra is not NOTHING and least > required.bit_count() + 1:
            self._skip_all(shape, "minProperties")  # An undeclared key can repeat.
        if not self.strict and 1 << len(keys) > budget and 2 << required.bit_count() > budget // 8:
            self._skip_all(shape, "required")
        order = tuple(sorted(range(len(keys)), key=keys.__getitem__)) if is_sorted else ()
        least = max(least, fewest)
        return any_order(
            Members(
                tuple(declared), required, extra, between, least, most, self.strict, budget, order
            )
        )

    def _undeclared(
        self, shape: Branch, pair: Pair, keys: list[str], names: Node
    ) -> Iterator[Node]:
        if not (original(shape).open_ended or any(shape.keyword("unevaluatedProperties"))):
            return
        patterns = keywords.key_patterns(shape)
        invited = shape.keyword("additionalProperties") or not original(shape).properties
        for chosen in [[pattern] for pattern in patterns] + [[]] * bool(invited or not patterns):
            others = [language for pattern, language in patterns.items() if pattern not in chosen]
            language = both(
                names, *map(patterns.__getitem__, chosen), complement(alt(*others, *keys))
            )
            try:
                yield pair(language, keywords.undeclared(shape, chosen))
            except TooLarge:
                if not self.strict:
                    self._skip_all(shape, "additionalProperties", "patternProperties")
                    yield pair(ANYTHING, keywords.undeclared(shape, chosen))

    def _names(self, shape: Branch) -> Node:
        """The keys that `propertyNames` allows."""
        shapes = self.held(keywords.names(shape))
        options = list(self.constants(shapes, STRING))
        for name in shapes:
            if name.values is None and "string" in name.types:
                text = self.string(name, Text(ANYTHING, quoting=Quoting('"')))
                if isinstance(text, Text):
                    options.append(both(text.language, rep(ANY, 0, text.longest)))
        try:
            automaton(alt(*options))
        except TooLarge:
            self._skip_all(shape, "propertyNames")
            return ANYTHING
        return alt(*options)

    def _counts(self, shape: Branch, what: str, highest: int) -> tuple[int, int | None]:
        least, most = keywords.counts(shape, what)
        if least > MAX_LEAST:
            raise self.error(shape.document.place(shape.parts[0]), f"min{what} is over {MAX_LEAST}")
        if most is not None and most > highest:
            if not self.strict:
                self._skip_all(shape, "max" + what)
            most = max(highest, least) if self.strict else None
        return least, most


def _is(value: bool | None, shape: Branch, kinds: frozenset[str]) -> bool:
    unwanted = any(value is other for other in keywords.excluded(shape))
    return ("null" if value is None else "boolean") in kinds and not unwanted


def _meaning(schema: Schema) -> bytes | None:
    """Equal for schemas that say the same and refer to nothing."""
    match schema.subschemas:
        case (dict() as only,) if "properties" not in only:
            try:
                text = msgspec.json.encode({k: v for k, v in only.items() if k not in _ANNOTATIONS})
            except (TypeError, ValueError):
                return None
            return None if b'"$ref"' in text else text
    return None if schema.subschemas else b"{}"
