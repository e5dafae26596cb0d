"""The grammar of each way to spell a value: literals, raw text and nested elements."""

from __future__ import annotations

import json
from collections.abc import Iterator
from copy import copy
from functools import cache, partial
from itertools import combinations
from typing import Any, Protocol

from toolwire.codecs import elements, literal
from toolwire.codecs.jsontext import load
from toolwire.codecs.typed import Reading
from toolwire.grammar import keywords, texts
from toolwire.grammar.automata import TooLarge
from toolwire.grammar.keywords import ARRAY, OBJECT
from toolwire.grammar.patterns import WHITESPACE, whole
from toolwire.grammar.quoting import escaped
from toolwire.grammar.shapes import original
from toolwire.grammar.tree import (
    ANY,
    ANYTHING,
    NOTHING,
    SPACE,
    Chars,
    Node,
    Quoting,
    Text,
    alt,
    atom,
    both,
    complement,
    maybe,
    rep,
    seq,
    without,
)
from toolwire.grammar.values import Values
from toolwire.schema import ALL_TYPES, Branch, Schema, json_type
from toolwire.syntax import CONTAINER, NUMBER, PYTHON, STRING, Dialect, Raw

_BLANK = WHITESPACE | Chars.spanning([(0, 0x1F), (0x7F, 0x9F)])
_NOT_IN_BARE_KEYS = "(){}[],:="
_NO_ENTITIES = without(Chars.of("<&\n"))
_EXACT_NUMBER = whole(r"0|-?[1-9]\d*|-?\d+(\.0|\.\d*[1-9])|-?[1-9](\.\d*[1-9])?e[+-]\d\d+")
_WORDS = alt(*literal.WORDS, *literal.PYTHON_WORDS)
_MAX_COMPARED = 32


class Codec(Protocol):
    typed_by_schema: bool
    """The text does not show its type, so the parser consults the schema."""

    def spell(self, values: Values, shapes: list[Branch], view: Schema | None) -> Node: ...


@cache
def key_language(forbidden: str) -> Node:
    """Undeclared keys that stand between markers. The parser trims them, and `/` opens a closer."""
    solid = ~(_BLANK | Chars.of(forbidden))
    return seq(solid - Chars.of("/"), rep(seq(maybe(" "), solid)))


def bare_keys(bare: bool, end: str = "") -> Node:
    return key_language("<>\"'&" + _NOT_IN_BARE_KEYS * bare + end)


def key(
    language: Node,
    within: Node,
    tail: str,
    quoting: Quoting | None = None,
    stops: tuple[str, ...] = (),
) -> Node:
    """A declared key, or the undeclared ones that are `within` what the format can spell."""
    if isinstance(language, str):
        return atom(escaped(language, quoting), tail)
    language = both(language, within)
    spellable, _ = texts.product(language, stops)
    return Text(language, stops, tail, quoting) if spellable else NOTHING


def view_of(shape: Branch, key: Node) -> Schema | None:
    """The schema by which the parser types a member."""
    return original(shape).member(key if isinstance(key, str) else "\0")


def _scalar(value: Any, dialect: Dialect) -> Node:
    if value is None or isinstance(value, bool):
        return literal.write(value, dialect)
    try:
        spelling = json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        return NOTHING
    return alt(spelling, spelling.removesuffix(".0"))


class Literals:
    """JSON and its dialects."""

    typed_by_schema = False

    def __init__(
        self,
        dialect: Dialect,
        types: frozenset[str] | None = None,
        stops: tuple[str, ...] = (),
        followers: str = "",
    ) -> None:
        self.dialect = dialect
        self.types = types or ALL_TYPES
        self.stops = stops
        """What would end the text around the literal, even inside one of its strings."""
        self.followers = followers and followers + ",:]}"
        self.inner = self if types is None else Literals(dialect, None, stops, followers)
        quotes = "\"'" if dialect.python and types is None else dialect.quote
        self.quotings = [] if dialect.delimited else [Quoting(q, dialect.python) for q in quotes]
        space = "" if dialect.delimited else maybe(" ")
        self.comma, self.colon = seq(",", space), seq(":", space)

    def spell(self, values: Values, shapes: list[Branch], view: Schema | None = None) -> Node:
        options = [self.constants(list(values.constants(shapes, self.types)))]
        for shape in shapes:
            kinds = shape.types & self.types if shape.values is None else frozenset()
            if "string" in kinds:
                options += self._strings(values, shape)
            if kinds & NUMBER:
                options.append(values.number(shape))
            if "array" in kinds:
                entry = partial(self._entry, values, shape)
                options.append(seq("[", values.entries(shape, entry, self.comma), "]"))
            if "object" in kinds:
                pair = partial(self._pair, values)
                inside = values.members(shape, pair, self.comma, is_sorted=self.dialect.sorted)
                options.append(seq("{", inside, "}"))
        return alt(*options)

    def _strings(self, values: Values, shape: Branch) -> Iterator[Node]:
        if self.dialect.delimited:
            quote = self.dialect.quote
            yield seq(quote, values.string(shape, Text(ANYTHING, (quote,), quote)))
        for quoting in self.quotings:
            stops = self.stops if values.strict else ()
            text = Text(ANYTHING, stops, quoting.quote, quoting, followers=self.followers)
            yield seq(quoting.quote, values.string(shape, text))

    def _entry(self, values: Values, shape: Branch, index: int) -> Node:
        return values.value(keywords.item(shape, index), None, self.inner)

    def _pair(self, values: Values, name: Node, schema: Schema) -> Node:
        return seq(self._key(name), values.value(schema, None, self.inner))

    def _key(self, name: Node) -> Node:
        if not self.dialect.delimited:
            keys = [
                seq(q.quote, key(name, ANYTHING, q.quote, q, self.stops))
                for q in self.inner.quotings
            ]
            return seq(alt(*keys), self.colon)
        if isinstance(name, str) and (
            name != name.strip() or not set(name).isdisjoint(":,{}[]<\"'")
        ):
            return seq(self.constants([name]), ":")
        return key(name, bare_keys(True), ":")

    def constants(self, listed: list[Any]) -> Node:
        if not listed:
            return NOTHING
        strings = [value for value in listed if isinstance(value, str)]
        scalars = [v for v in listed if not isinstance(v, str | list | tuple | dict)]
        options = [atom(alt(*[_scalar(value, self.dialect) for value in scalars]))]
        if self.dialect.delimited:
            quote = self.dialect.quote
            options.append(seq(quote, atom(alt(*[s for s in strings if quote not in s]), quote)))
        for quoting in self.quotings:
            spellings = [self._without_stops(escaped(string, quoting)) for string in strings]
            options.append(seq(quoting.quote, atom(alt(*spellings), quoting.quote)))
        options += [self._container(value) for value in listed if json_type(value) in CONTAINER]
        return alt(*options)

    def _without_stops(self, spelling: str) -> str:
        for stop in self.stops:
            spelling = spelling.replace(stop, f"\\u{ord(stop[0]):04x}{stop[1:]}")
        return spelling

    def _container(self, value: Any) -> Node:
        def listing(opener: str, entries: list[Node], closer: str) -> Node:
            return seq(opener, *[part for e in entries for part in (self.comma, e)][1:], closer)

        if not isinstance(value, dict):
            return listing("[", [self.inner.constants([entry]) for entry in value], "]")
        pairs = {
            str(k): seq(self._key(str(k)), self.inner.constants([v])) for k, v in value.items()
        }
        orders = [list(pairs), sorted(pairs)] if self.dialect.sorted else [list(pairs)]
        return alt(*[listing("{", [pairs[name] for name in order], "}") for order in orders])


class RawText:
    """A string as it is, or a literal, and the marker that ends it."""

    typed_by_schema = True

    def __init__(
        self,
        raw: Raw,
        tail: str,
        stops: tuple[str, ...],
        within: Node = ANYTHING,
        *,
        literals: bool = True,
    ) -> None:
        self.raw = raw
        self.types = raw.types or (ALL_TYPES if literals else ALL_TYPES - CONTAINER)
        self.tail = tail
        self.stops = stops
        self.within = both(within, _NO_ENTITIES) if raw.entities else within
        self.containers = Literals(raw.dialect, CONTAINER & self.types or None, stops, ",")
        self.dialects = [raw.dialect, PYTHON] if raw.python_words else [raw.dialect]
        self.rivals: list[Branch] = []

    def in_union(self, union: list[Branch], key: Node, schema: Schema) -> RawText:
        """This codec for a key whose string may be a container in another branch."""
        if "string" not in schema.types or len(union) > _MAX_COMPARED:
            return self
        others = [other for shape in union if (other := view_of(shape, key)) not in (None, schema)]
        codec = copy(self)
        codec.rivals = [
            b for other in others if other for b in other.branches if b.types & CONTAINER
        ]
        return codec if codec.rivals else self

    def spell(self, values: Values, shapes: list[Branch], view: Schema | None) -> Node:
        leaves, is_free = self.leaves(values, shapes, view)
        if not self.types & CONTAINER or (is_free and not self.rivals):
            return leaves
        if not any(shape.types & CONTAINER for shape in shapes):
            return leaves
        return alt(leaves, seq(self.containers.spell(values, shapes), self.tail))

    def leaves(
        self, values: Values, shapes: list[Branch], view: Schema | None
    ) -> tuple[Node, bool]:
        """Strings and scalars, and whether those are any text at all."""
        open_shapes = [shape for shape in shapes if shape.values is None]
        strings = [shape for shape in open_shapes if "string" in shape.types & self.types]
        mixed = values.strict and not self.raw.types and (view is None or "string" in view.types)
        mixed = mixed and (view is None or view.types != STRING)
        within = self.within
        if mixed and strings:
            within = both(within, complement(alt(*self._mistaken(values, shapes, view))))

        any_string = any(not keywords.limits(shape, STRING) for shape in strings)
        is_free = any_string and within == ANYTHING
        rivals = self.rivals if is_free else self.rivals + shapes
        kinds = [
            k for k in (ARRAY, OBJECT) if k <= self.types and any(k <= r.types for r in rivals)
        ]
        text = Text(
            within, self.stops, self.tail, unlike=alt(*[_opening(k, rivals) for k in kinds])
        )
        if is_free:
            return text, True

        options = [values.string(shape, text) for shape in strings]
        spellings = list(self._constants(values, shapes))
        if mixed:
            spellings = [
                s for s in spellings if _valid(shapes, Reading.of(s, self.raw).to_json(view))
            ]
        options.append(atom(alt(*spellings), self.tail))
        # Where the schema allows strings too, a number that is spelled otherwise is one.
        exactly = mixed and not any_string and view is not None and view.admits_any_string
        for shape in open_shapes:
            if shape.types & self.types & NUMBER:
                options.append(values.number(shape, self.tail, round_trips=exactly))
        return alt(*options), False

    def _constants(self, values: Values, shapes: list[Branch]) -> Iterator[str]:
        for value in values.constants(shapes, self.types - CONTAINER):
            if not isinstance(value, str):
                yield from self._words(value)
            elif self.within == ANYTHING or texts.automaton(both(self.within, value)):
                if not (values.strict and any(stop in value for stop in self.stops)):
                    yield value

    def _words(self, value: Any) -> list[str]:
        spelled = alt(*[_scalar(value, dialect) for dialect in self.dialects])
        return (
            [spelled] if isinstance(spelled, str) else list(map(str, getattr(spelled, "options")))
        )

    def _mistaken(
        self, values: Values, shapes: list[Branch], view: Schema | None
    ) -> Iterator[Node]:
        """Strings that the parser would read as something else, which may not be valid."""

        def all_valid(kind: frozenset[str], types: frozenset[str]) -> bool:
            return any(types <= s.types and not keywords.limits(s, kind) for s in shapes)

        if view is None:
            if not all(all_valid(kind, kind) for kind in keywords.KEYWORDS):
                yield seq(Chars.of('"[{(-0123456789') | _BLANK, ANYTHING)
                yield seq(_WORDS, rep(_BLANK))
            return
        for branch in view.branches:
            listed = [True, False, None] if branch.values is None else branch.values.values()
            for value in listed:
                scalar = json_type(value) in branch.types - CONTAINER - STRING
                if scalar and not any(keywords.fits(shape, value) for shape in shapes):
                    yield from self._words(value)
            if branch.values is None and (types := branch.types & NUMBER):
                if not all_valid(NUMBER, types):
                    yield (
                        _EXACT_NUMBER
                        if "number" in types
                        else whole(r"0|-?[1-9]\d*(\.0|(\.\d*[1-9])?e\+\d\d+)?")
                    )
        for kind in (ARRAY, OBJECT):
            if kind <= view.types and not all_valid(kind, kind):
                yield seq(_opening(kind, shapes), ANYTHING)


def _opening(kind: frozenset[str], shapes: list[Branch]) -> Node:
    """How a container starts. Two characters decide, for llguidance looks no further."""
    if kind == OBJECT:
        return whole(r"""\{[\s"'}]""")
    words = Chars.of("tfnTFN") if _may_start_with_word(shapes) else _WORDS
    return alt(whole(r"""\[[\s"'\d\[\]{(+.-]"""), seq("[", words))


def _may_start_with_word(shapes: list[Branch]) -> bool:
    firsts = [keywords.item(shape, 0) for shape in shapes if "array" in shape.types]
    return any(first.types & {"boolean", "null"} for first in firsts)


def _valid(shapes: list[Branch], text: str) -> bool:
    value = json.loads(text)
    return any(keywords.fits(shape, value) for shape in shapes)


class NestedElements:
    """The inside of an element, and the start of the tag that closes it."""

    typed_by_schema = True

    def __init__(self, prefix: str, member: NestedElements | None = None) -> None:
        self.prefix = prefix
        self.tail = prefix + "</"
        self.text = RawText(Raw(), self.tail, (prefix,), literals=False)
        self.member: NestedElements = member or self
        self.entry: NestedElements = self if member else NestedElements(prefix, self)

    def spell(self, values: Values, shapes: list[Branch], view: Schema | None) -> Node:
        options = [self.text.leaves(values, shapes, view)[0]]
        if not values.strict or _valid(shapes, elements.empty(view, self is self.entry)):
            empties = ([], {}, None) if self is self.entry else ([], {})
            if any(keywords.fits(shape, empty) for shape in shapes for empty in empties):
                options.append(atom("", self.tail))
        for value in values.constants(shapes, CONTAINER):
            options.append(self._constant(values, value, shapes, view))
        for shape in shapes:
            if shape.values is None and "array" in shape.types:
                inside = values.entries(shape, partial(self._entry, values, shape), "", fewest=1)
                options.append(seq(inside, self.tail))
            if shape.values is None and "object" in shape.types:
                pair = partial(self._pair, values, shape)
                options.append(
                    seq(values.members(shape, pair, "", is_sorted=False, fewest=1), self.tail)
                )
        note_confusion(values, shapes)
        return alt(*options)

    def _constant(
        self, values: Values, value: Any, shapes: list[Branch], view: Schema | None
    ) -> Node:
        try:
            text = elements.write(load(json.dumps(value)), self.prefix)
        except (TypeError, ValueError):
            return NOTHING
        read = elements.read(text, self.prefix).to_json(view)
        return atom(text, self.tail) if not values.strict or _valid(shapes, read) else NOTHING

    def _entry(self, values: Values, shape: Branch, index: int) -> Node:
        inside = values.value(keywords.item(shape, index), original(shape).item(index), self.entry)
        return self._element(elements.ITEM, inside)

    def _pair(self, values: Values, shape: Branch, name: Node, schema: Schema) -> Node:
        if values.strict and not isinstance(name, str):
            return NOTHING  # No grammar can make a closer repeat a key that it does not know.
        return self._element(name, values.value(schema, view_of(shape, name), self.member))

    def _element(self, name: Node, inside: Node) -> Node:
        tag = key(name, bare_keys(False), ">")
        return seq(self.prefix + "<", tag, inside, tag)


def note_confusion(values: Values, shapes: list[Branch]) -> None:
    """Notes a union whose branches only bounds or patterns tell apart.

    The parser may then type raw text by another branch than the one that the grammar followed.
    """
    branches = [b for b in dict.fromkeys(map(original, shapes)) if b.types & CONTAINER]
    if not values.strict or not 1 < len(branches) <= _MAX_COMPARED:
        return
    if any(_confusable(*pair) for pair in combinations(branches, 2)):
        for part in branches[0].parts:
            for keyword in filter(part.__contains__, ("anyOf", "oneOf")):
                values.skip(part, keyword)


def _confusable(one: Branch, other: Branch) -> bool:
    pairs = [(keywords.item(one, 0), keywords.item(other, 0))] * (
        "array" in one.types & other.types
    )
    if "object" in one.types & other.types:
        shared = one.properties.keys() & other.properties.keys()
        members = {
            name: (keywords.member(one, name), keywords.member(other, name)) for name in shared
        }
        if not any(_differ_in_constants(*members[n]) for n in shared.intersection(one.required)):
            pairs += members.values()
    limited = any(keywords.has_limits(b) for pair in pairs for s in pair for b in s.branches)
    return limited and any(a.types != b.types and "string" in a.types | b.types for a, b in pairs)


def _differ_in_constants(one: Schema, other: Schema) -> bool:
    if any(branch.values is None for branch in one.branches + other.branches):
        return False
    own, others = ({text for b in s.branches for _, text in b.values or ()} for s in (one, other))
    return own.isdisjoint(others)
