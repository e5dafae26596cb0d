"""The insides of a shape's arrays and objects, whatever spells their entries and members."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator

from toolwire.grammar.languages.automata import TooLarge, automaton, matches
from toolwire.grammar.tree import (
    ANY,
    ANYTHING,
    NOTHING,
    Members,
    Node,
    Quoting,
    Text,
    alt,
    any_order,
    both,
    complement,
    maybe,
    rep,
    seq,
)
from toolwire.grammar.values import keywords, scalars
from toolwire.grammar.values.builder import Builder, meaning
from toolwire.grammar.values.shapes import original
from toolwire.schema import Branch, Schema
from toolwire.syntax import STRING

MAX_LEAST = 10_000
"""`minItems` and `minProperties`."""
NESTED_BUDGET = 64
"""Rules for the orders of a nested object, which is every order of six keys."""
_MOST = {"Items": 100_000, "Properties": 128}

Pair = Callable[[Node, Schema], Node]
"""Spells a member from its key, or a language of keys, and its schema."""


def entries(
    builder: Builder, shape: Branch, entry: Callable[[int], Node], between: Node, fewest: int = 0
) -> Node:
    """`entry` spells the entry at an index."""
    least, most = _counts(builder, shape, "Items")
    least, positions = max(least, fewest), keywords.positions(shape)
    if most is not None and most < max(least, 1):
        return NOTHING if least or most < 0 else ""
    builder.spend(positions)
    own = min(positions, most or positions) or 1
    first = entry(0)
    later = seq(between, entry(own) if positions else first)
    node = rep(later, max(least - own, 0), most and most - own)
    for index in range(own - 1, 0, -1):
        node = seq(between, entry(index), node)
        node = builder.rule(node if index < least else maybe(node))
    return seq(first, node) if least else maybe(first, node)


def objects(builder: Builder, shape: Branch) -> list[Branch]:
    """A shape, or one for each object that it lists, for where no literal can be written."""
    if shape.values is None:
        return [shape]
    listed = [
        {"properties": {key: {"const": value[key]} for key in value}, "required": list(value)}
        for value in scalars.constants(builder, [shape], keywords.OBJECT)
    ]
    return [Branch(shape.document, (part,)) for part in listed]


def members(
    builder: Builder,
    shape: Branch,
    pair: Pair,
    between: Node,
    *,
    is_sorted: bool = False,
    budget: int = NESTED_BUDGET,
    fewest: int = 0,
    alike: Hashable = None,
) -> Node:
    """Objects that are `alike` spell equal members the same way, and so share them."""
    properties, needed = shape.properties, shape.required
    keys = [*properties, *[key for key in needed if key not in properties]]
    builder.spend(len(keys))
    usual = keywords.is_usual_object(shape)
    names = ANYTHING if usual else _names(builder, shape)
    alike = usual and len(shape.parts) == 1 and alike

    declared, required, shared = [], 0, builder.shared
    for at, key in enumerate(keys):
        same = alike and key in properties and meaning(properties[key])
        if not same or (member := shared.get((same, alike, key))) is None:
            skipped, allowed = len(builder.unenforced), usual or matches(names, key)
            member = builder.rule(pair(key, shape.demanded(key))) if allowed else NOTHING
            if same and member is not NOTHING and len(builder.unenforced) == skipped:
                shared[same, alike, key] = member
        if key in needed:
            if member is NOTHING:
                return NOTHING
            required |= 1 << at
        declared.append(member)

    extra: Node = NOTHING
    if original(shape).open_ended or (not usual and any(shape.keyword("unevaluatedProperties"))):
        extra = builder.rule(alt(*_undeclared(builder, shape, pair, keys, names)))
    least, most = (0, None) if usual else _counts(builder, shape, "Properties")
    if extra is not NOTHING and least > required.bit_count() + 1:
        builder.skip_all(shape, "minProperties")  # An undeclared key can repeat.
    order = tuple(sorted(range(len(keys)), key=keys.__getitem__)) if is_sorted else ()
    bounds = max(least, fewest), most
    node = any_order(
        Members(tuple(declared), required, extra, between, *bounds, builder.strict, budget, order)
    )
    if not builder.strict and type(node) is Members and node.floating < required.bit_count():
        builder.skip_all(shape, "required")
    return node


def _undeclared(
    builder: Builder, shape: Branch, pair: Pair, keys: list[str], names: Node
) -> Iterator[Node]:
    """A member for each pattern of keys, and one for the keys that match none."""
    patterns = keywords.key_patterns(shape)
    invited = not patterns or shape.keyword("additionalProperties") or not keys
    for chosen in [[pattern] for pattern in patterns] + [[]] * bool(invited):
        others = [language for pattern, language in patterns.items() if pattern not in chosen]
        language = both(names, *map(patterns.__getitem__, chosen), complement(alt(*others, *keys)))
        schema = shape.demanded_of({p: p in chosen for p in shape.patterns})
        try:
            yield pair(language, schema)
        except TooLarge:
            if not builder.strict:
                builder.skip_all(shape, "properties", "patternProperties", "propertyNames")
                yield pair(ANYTHING, schema)


def _names(builder: Builder, shape: Branch) -> Node:
    """The keys that `propertyNames` allows."""
    shapes = builder.shapes(keywords.names(shape))
    options = list(scalars.constants(builder, shapes, STRING))
    for name in shapes:
        if name.values is None and "string" in name.types:
            text = scalars.string(builder, name, Text(ANYTHING, quoting=Quoting('"')))
            if isinstance(text, Text):
                options.append(both(text.language, rep(ANY, 0, text.longest)))
    try:
        automaton(alt(*options))
    except TooLarge:
        builder.skip_all(shape, "propertyNames")
        return ANYTHING
    return alt(*options)


def _counts(builder: Builder, shape: Branch, what: str) -> tuple[int, int | None]:
    least, most = keywords.counts(shape, what)
    if least > (limit := min(MAX_LEAST, _MOST[what])):
        raise builder.error(shape.document.place(shape.parts[0]), f"min{what} is over {limit}")
    if most is None or most <= _MOST[what]:
        return least, most
    if builder.strict:
        return least, _MOST[what]
    builder.skip_all(shape, "max" + what)
    return least, None
