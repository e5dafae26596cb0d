"""The grammar of a format's calls to some tools."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from string import Formatter
from typing import Any

from toolwire.grammar import codecs
from toolwire.grammar.layout import CallBody, Fixed, Form, Loop, Pairs, ValueSlot, WordSlot
from toolwire.grammar.patterns import whole
from toolwire.grammar.quoting import escaped
from toolwire.grammar.tree import (
    DIGIT,
    NOTHING,
    Node,
    Quoting,
    alt,
    atom,
    joined,
    rep,
    rule,
    seq,
)
from toolwire.grammar.values import NESTED_BUDGET, Values
from toolwire.schema import Branch, Schema
from toolwire.syntax import Format, Word
from toolwire.tools import Tool

ORDER_BUDGET = 8192
"""Rules for the orders of all the tools' keys, which is 0.4 s of xgrammar's compile time."""
_MOST_FOR_ONE = 4096

_JSON = Quoting('"')
_COUNT = rep(DIGIT, 1, 6)
_NO_ARGUMENTS = {"type": "object", "properties": {}}


class Calls:
    def __init__(self, format: Format, tools: Sequence[Tool], shared: dict[Any, Node]) -> None:
        self.format = format
        self.tools = [
            Values(name, _NO_ARGUMENTS if schema is None else schema, strict, shared)
            for name, schema, strict in ((t.name, t.parameters, t.strict) for t in tools)
        ]
        self._budget = min(ORDER_BUDGET // max(len(tools), 1), _MOST_FOR_ONE)
        self._arguments: dict[tuple[Values, Pairs], Node] = {}
        self._bodies: dict[int, Node] = {}

    def spell(self, form: Form, *, many: bool) -> Node:
        """The format's `calls`, or a part of them. Without `many`, they hold one call."""
        options = []
        for pieces in form:
            parts: list[Node] = []
            for piece in pieces:
                if isinstance(piece, Loop):
                    body = rule(self.spell(piece.body, many=many))
                    parts.append(joined(body, piece.between) if many else body)
                elif isinstance(piece, CallBody):
                    parts.append(self._each_tool(piece.body))
                elif isinstance(piece, Fixed):
                    parts.append(piece.node)
                elif isinstance(piece, WordSlot) and piece.word.role == "name again":
                    return self._each_tool(form)
                else:
                    raise ValueError(f"format {self.format.name} writes a slot outside its Call")
            options.append(seq(*parts))
        return alt(*options)

    def _each_tool(self, form: Form) -> Node:
        if id(form) not in self._bodies:
            self._bodies[id(form)] = self._choice(form)
        return self._bodies[id(form)]

    def _choice(self, form: Form) -> Node:
        """A choice of tools, with the fixed text at both ends written once."""
        options = []
        for pieces in form:
            first, last = pieces[0], pieces[-1]
            before = first.node if isinstance(first, Fixed) else ""
            after = last.node if isinstance(last, Fixed) else ""
            inside = [pieces[isinstance(first, Fixed) : len(pieces) - isinstance(last, Fixed)]]
            choice = rule(alt(*[self._call(inside, tool) for tool in self.tools]))
            options.append(seq(before, choice, after))
        return rule(alt(*options))

    def _call(self, form: Form, tool: Values) -> Node:
        options = []
        for pieces in form:
            parts: list[Node] = []
            for piece in pieces:
                if isinstance(piece, Fixed):
                    parts.append(piece.node)
                elif isinstance(piece, WordSlot):
                    parts.append(atom(self._word(piece.word, tool.name), piece.tail))
                elif isinstance(piece, Pairs):
                    parts.append(self._all_arguments(piece, tool))
                elif isinstance(piece, CallBody):
                    parts.append(self._call(piece.body, tool))
                else:
                    name = self.format.name
                    raise ValueError(f"format {name}: a Call writes values only in its Arguments")
            options.append(seq(*parts))
        return alt(*options)

    def _word(self, word: Word, name: str) -> Node:
        if word.role in ("name", "name again"):
            return _spelled(name, word)
        if word.role in ("id", "named id"):
            ids = self.format.ids
            random = whole(f"[A-Za-z0-9]{{{ids.random_length}}}")
            fields = {"name": _spelled(name, word), "index": _COUNT, "random": random, None: ""}
            if ids.strict or word.role == "named id":
                parts = Formatter().parse(ids.form)
                return seq(*[seq(text, fields[field]) for text, field, _, _ in parts])
            return whole(r"[\w.:-]{1,64}")
        return _COUNT if word.role == "number" else ""

    def _all_arguments(self, pairs: Pairs, tool: Values) -> Node:
        def build() -> Node:
            shapes = [shape for shape in tool.held(tool.root) if "object" in shape.types]
            budget = max(self._budget // max(len(shapes), 1), NESTED_BUDGET)
            if any(isinstance(p, ValueSlot) and p.codec.typed_by_schema for p in pairs.each[0]):
                codecs.note_confusion(tool, shapes)
            return alt(
                *[
                    tool.members(
                        shape,
                        partial(_pair, pairs.each, tool, shape, shapes),
                        pairs.between,
                        is_sorted=pairs.is_sorted,
                        budget=budget,
                    )
                    for listed in shapes
                    for shape in tool.objects(listed)
                ]
            )

        if (tool, pairs) not in self._arguments:
            self._arguments[tool, pairs] = tool.complete(build, self.format.name)
        return self._arguments[tool, pairs]


def _pair(
    each: Form, tool: Values, shape: Branch, union: list[Branch], key: Node, schema: Schema
) -> Node:
    options = []
    for pieces in each:
        parts: list[Node] = []
        for piece in pieces:
            if type(piece) is Fixed:
                parts.append(piece.node)
            elif type(piece) is ValueSlot:
                codec = piece.codec
                view = codecs.view_of(shape, key) if codec.typed_by_schema else None
                if len(union) > 1 and isinstance(codec, codecs.RawText):
                    codec = codec.in_union(union, key, schema)
                parts.append(tool.value(schema, view, codec))
            elif type(piece) is WordSlot:
                parts.append(_key(key, piece, tool.strict))
        options.append(seq(*parts))
    return alt(*options)


def _key(key: Node, slot: WordSlot, strict: bool) -> Node:
    word, tail = slot
    if word.role not in ("key", "key again"):
        return atom(_COUNT if word.role == "number" else "", tail)
    if isinstance(key, str):
        return atom(_spelled(key, word), tail)
    if word.role == "key again" and strict:
        return NOTHING  # No grammar can make a closer repeat a key that it does not know.
    if word.spelling == "json":
        return codecs.key(key, codecs.key_language(""), tail, _JSON)
    return codecs.key(key, codecs.bare_keys(word.spelling == "bare", tail[:1]), tail)


def _spelled(text: str, word: Word) -> str:
    if word.spelling == "attribute":
        return text.replace("&", "&amp;").replace('"', "&quot;")
    return escaped(text, _JSON) if word.spelling == "json" else text
