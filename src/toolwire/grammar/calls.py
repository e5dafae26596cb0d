"""The grammar of a format's calls to some tools."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from string import Formatter

from toolwire.grammar.languages.patterns import whole
from toolwire.grammar.languages.quoting import escaped
from toolwire.grammar.layout import CallBody, Fixed, Form, Loop, Pairs, ValueSlot, WordSlot
from toolwire.grammar.tree import (
    DIGIT,
    NOTHING,
    Node,
    Quoting,
    Seq,
    alt,
    atom,
    joined,
    rep,
    rule,
    seq,
)
from toolwire.grammar.values import containers, keys
from toolwire.grammar.values.builder import Builder, Codec, Shared
from toolwire.grammar.values.raw import RawText, member_view, note_confusion
from toolwire.schema import Branch, Schema
from toolwire.syntax import Format, Word
from toolwire.tools import Tool

ORDER_BUDGET = 8192
"""Rules for the orders of all the tools' keys, which is 0.4 s of xgrammar's compile time."""
_MOST_FOR_ONE = 4096

_JSON = Quoting('"')
_COUNT = rep(DIGIT, 1, 6)
_ID = whole(r"[\w.:-]{1,64}")
_NO_ARGUMENTS = {"type": "object", "properties": {}}


class Calls:
    def __init__(self, format: Format, tools: Sequence[Tool], shared: Shared) -> None:
        self.format = format
        self.tools = [
            Builder(
                t.name, _NO_ARGUMENTS if t.parameters is None else t.parameters, t.strict, shared
            )
            for t in tools
        ]
        self._budget = min(ORDER_BUDGET // max(len(tools), 1), _MOST_FOR_ONE)
        self._arguments: dict[tuple[Builder, Pairs], Node] = {}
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

    def _call(self, form: Form, tool: Builder) -> Node:
        options = []
        for pieces in form:
            parts: list[Node] = []
            for piece in pieces:
                if isinstance(piece, Fixed):
                    parts.append(piece.node)
                elif isinstance(piece, WordSlot):
                    parts.append(self._word(piece, tool.name))
                elif isinstance(piece, Pairs):
                    parts.append(self._all_arguments(piece, tool))
                elif isinstance(piece, CallBody):
                    parts.append(self._call(piece.body, tool))
                else:
                    name = self.format.name
                    raise ValueError(f"format {name}: a Call writes values only in its Arguments")
            options.append(seq(*parts))
        return alt(*options)

    def _word(self, slot: WordSlot, name: str) -> Node:
        word, tail = slot
        if word.role in ("name", "name again"):
            return atom(_spelled(name, word), tail)
        ids = self.format.ids
        if word.role == "named id" or (word.role == "id" and ids.strict):
            random = whole(f"[A-Za-z0-9]{{{ids.random_length}}}")
            fields = {"name": _spelled(name, word), "index": _COUNT, "random": random}
            parts = Formatter().parse(ids.form)
            return seq(
                *[seq(text, atom(fields[key]) if key else "") for text, key, _, _ in parts], tail
            )
        return atom({"id": _ID, "number": _COUNT}.get(word.role, ""), tail)

    def _all_arguments(self, pairs: Pairs, tool: Builder) -> Node:
        if (tool, pairs) not in self._arguments:
            build = partial(self._union, pairs, tool)
            self._arguments[tool, pairs] = tool.complete(build, self.format.name)
        return self._arguments[tool, pairs]

    def _union(self, pairs: Pairs, tool: Builder) -> Node:
        listed = [shape for shape in tool.shapes(tool.root) if "object" in shape.types]
        shapes = [shape for found in listed for shape in containers.objects(tool, found)]
        if len(tool.root.branches) > 1 and pairs.typed_by_schema:
            note_confusion(tool, tool.root)
        options = []
        for shape in shapes:
            inside = containers.members(
                tool,
                shape,
                partial(_pair, pairs.each, tool, shape, shapes),
                pairs.between,
                is_sorted=pairs.is_sorted,
                budget=max(self._budget // len(shapes), containers.NESTED_BUDGET),
                alike=pairs if len(shapes) == 1 else None,
            )
            options.append(inside)
        return alt(*options)


def _pair(
    each: Form, tool: Builder, shape: Branch, union: list[Branch], key: Node, schema: Schema
) -> Node:
    options: list[Node] = []
    for pieces in each:
        parts: list[Node] = []
        for piece in pieces:
            if type(piece) is Fixed:
                part = piece.node
            elif type(piece) is WordSlot:
                part = _key(key, piece, tool.strict)
            elif type(piece) is ValueSlot:
                part = _value(piece.codec, tool, shape, union, key, schema)
            if part is NOTHING:
                break
            parts.append(part)
        else:
            options.append(Seq(tuple(parts)))
    return alt(*options)


def _value(
    codec: Codec, tool: Builder, shape: Branch, union: list[Branch], key: Node, schema: Schema
) -> Node:
    if not codec.typed_by_schema:
        return tool.value(schema, None, codec)
    if len(union) > 1 and isinstance(codec, RawText):
        codec = codec.in_union(union, key, schema)
    return tool.value(schema, member_view(shape, key), codec)


def _key(key: Node, slot: WordSlot, strict: bool) -> Node:
    word, tail = slot
    if word.role not in ("key", "key again"):
        return atom(_COUNT if word.role == "number" else "", tail)
    if isinstance(key, str):
        return atom(_spelled(key, word), tail)
    if word.role == "key again" and strict:
        return NOTHING  # No grammar can make a closer repeat a key that it does not know.
    if word.spelling == "json":
        return keys.key(key, keys.free_of(""), tail, _JSON)
    punctuation = keys.PUNCTUATION if word.spelling == "bare" else ""
    return keys.key(key, keys.free_of(keys.MARKUP + punctuation + tail[:1]), tail)


def _spelled(text: str, word: Word) -> str:
    if word.spelling == "attribute":
        return text.replace("&", "&amp;").replace('"', "&quot;")
    return escaped(text, _JSON) if word.spelling == "json" else text
