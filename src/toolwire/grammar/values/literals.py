"""Values that show their own type and end: JSON and its dialects."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

from toolwire.grammar.languages.quoting import escaped
from toolwire.grammar.tree import (
    ANYTHING,
    NOTHING,
    TELLING,
    Node,
    Quoting,
    Text,
    alt,
    atom,
    maybe,
    seq,
    shortest_stops,
    words,
)
from toolwire.grammar.values import containers, keys, keywords, scalars
from toolwire.grammar.values.builder import Builder
from toolwire.schema import ALL_TYPES, Branch, Schema
from toolwire.syntax import NUMBER, Dialect


class Literals:
    typed_by_schema = False

    def __init__(
        self,
        dialect: Dialect,
        types: frozenset[str] | None = None,
        stops: tuple[str, ...] = (),
        followers: str = "",
    ) -> None:
        self.dialect = dialect
        self.types = ALL_TYPES if types is None else types
        self.stops = shortest_stops(stop[:TELLING] for stop in stops)
        """What would end the text around the literal, even inside one of its strings."""
        self.followers = followers and followers + ",]}"
        self.inner: Literals = self if types is None else Literals(dialect, None, stops, followers)
        quotes = "\"'" if dialect.python and types is None else dialect.quote
        self.quotings = [] if dialect.delimited else [Quoting(q, dialect.python) for q in quotes]
        space = "" if dialect.delimited else maybe(" ")
        self.comma, self.colon = seq(",", space), seq(":", space)

    def spell(self, builder: Builder, shapes: list[Branch], view: Schema | None = None) -> Node:
        options = [self._constants(list(scalars.constants(builder, shapes, self.types)))]
        for shape in shapes:
            kinds = shape.types & self.types if shape.values is None else frozenset()
            if "string" in kinds:
                options += self._any_string(builder, shape)
            if kinds & NUMBER:
                options.append(scalars.number(builder, shape))
            if "array" in kinds:
                entry = partial(self._entry, builder, shape)
                options.append(seq("[", containers.entries(builder, shape, entry, self.comma), "]"))
            if "object" in kinds:
                pair, is_sorted = partial(self._pair, builder), self.dialect.sorted
                inside = containers.members(
                    builder, shape, pair, self.comma, is_sorted=is_sorted, alike=self.inner
                )
                options.append(seq("{", inside, "}"))
        return alt(*options)

    def strings(self, builder: Builder, listed: list[str]) -> Node:
        return self._quoted(listed) if "string" in self.types else NOTHING

    def _any_string(self, builder: Builder, shape: Branch) -> Iterator[Node]:
        if self.dialect.delimited:
            quote = self.dialect.quote
            yield seq(quote, scalars.string(builder, shape, Text(ANYTHING, (quote,), quote)))
        for quoting in self.quotings:
            stops = self.stops if builder.strict else ()
            text = Text(ANYTHING, stops, quoting.quote, quoting, followers=self.followers)
            yield seq(quoting.quote, scalars.string(builder, shape, text))

    def _entry(self, builder: Builder, shape: Branch, index: int) -> Node:
        return builder.value(keywords.item(shape, index), None, self.inner)

    def _pair(self, builder: Builder, name: Node, schema: Schema) -> Node:
        value = builder.value(schema, None, self.inner)
        return NOTHING if value is NOTHING else seq(self._key(name, builder.strict), value)

    def _key(self, name: Node, strict: bool = False) -> Node:
        forbidden = keys.MARKUP + keys.PUNCTUATION
        if isinstance(name, str):
            is_bare = name and name == name.strip() and set(name).isdisjoint(":,{}[]<\"'")
            if is_bare and self.dialect.delimited:
                return atom(name, ":")
            return seq(self.inner._quoted([name]), self.colon)
        if self.dialect.delimited:
            return keys.key(name, keys.free_of(forbidden), ":")
        stops = self.stops if strict else ()
        quoted = [
            seq(quoting.quote, keys.key(name, ANYTHING, quoting.quote, quoting, stops))
            for quoting in self.inner.quotings
        ]
        return seq(alt(*quoted), self.colon)

    def _constants(self, listed: list[Any]) -> Node:
        if not listed:
            return NOTHING
        atoms = [value for value in listed if not isinstance(value, str | list | dict)]
        return alt(
            atom(words(word for value in atoms for word in scalars.spellings(value, self.dialect))),
            self._quoted([value for value in listed if isinstance(value, str)]),
            *[self._container(value) for value in listed if isinstance(value, list | dict)],
        )

    def _quoted(self, strings: list[str]) -> Node:
        if self.dialect.delimited:
            quote = self.dialect.quote
            return seq(quote, atom(words(text for text in strings if quote not in text), quote))
        options = []
        for quoting in self.quotings:
            spellings = [self._without_stops(escaped(text, quoting)) for text in strings]
            options.append(seq(quoting.quote, atom(words(spellings), quoting.quote)))
        return alt(*options)

    def _without_stops(self, spelling: str) -> str:
        for stop in self.stops:
            if stop in spelling:
                spelling = spelling.replace(stop, f"\\u{ord(stop[0]):04x}{stop[1:]}")
        return spelling

    def _container(self, value: list[Any] | dict[str, Any]) -> Node:
        def listing(opener: str, entries: list[Node], closer: str) -> Node:
            separated = [part for entry in entries for part in (self.comma, entry)]
            return seq(opener, *separated[1:], closer)

        if isinstance(value, list):
            return listing("[", [self.inner._constants([entry]) for entry in value], "]")
        pairs = {name: seq(self._key(name), self.inner._constants([value[name]])) for name in value}
        orders = [list(pairs), sorted(pairs)] if self.dialect.sorted else [list(pairs)]
        return alt(*[listing("{", [pairs[name] for name in order], "}") for order in orders])
