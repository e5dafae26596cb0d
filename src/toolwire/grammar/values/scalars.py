"""The constants, strings and numbers of a shape."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from msgspec.structs import replace

from toolwire.codecs import literal
from toolwire.grammar.languages import numbers, texts
from toolwire.grammar.languages.automata import MAX_STATES, TooLarge, after, automaton, ends_within
from toolwire.grammar.languages.numbers import Bound
from toolwire.grammar.languages.patterns import whole
from toolwire.grammar.tree import ANY, NOTHING, Node, Text, alt, atom, both, complement, rep, words
from toolwire.grammar.values import keywords
from toolwire.grammar.values.builder import Builder
from toolwire.schema import Branch, json_type
from toolwire.syntax import NUMBER, STRING, Dialect

_LONGEST = 1 << 20
_MAX_COUNTING_STATES = 256

_ROUND_TRIPS = whole(
    r"0|-?[1-9]\d*|-?(0\.0{0,3}[1-9](\d{0,13}[1-9])?|[1-9](\.\d{0,13}[1-9])?e-(0[5-9]|[1-9]\d))|"
    + "|".join(rf"-?[1-9]\d{{{n}}}\.(0|\d{{0,{13 - n}}}[1-9])" for n in range(14))
    + r"|-?0\.0|-?[1-9](\.\d{0,13}[1-9])?e\+(1[6-9]|[2-9]\d)"
)
"""Numbers that Python spells just so, as far as 15 digits guarantee it."""
_FRACTIONAL = whole(r"-?(\d{1,7}\.\d{0,7}[1-9]|0\.\d{0,14}[1-9]|[1-9](\.\d{1,14})?e-0?[1-9]\d?)")


def constants(builder: Builder, shapes: list[Branch], types: frozenset[str]) -> Iterator[Any]:
    """The values that are listed one by one: enums, booleans and null."""
    for shape in shapes:
        kinds = shape.types & types
        if shape.values is not None:
            builder.spend(len(shape.values))
            listed = [value for (type, _), value in shape.values.items() if type in kinds]
            limited = keywords.has_limits(shape)
            yield from (value for value in listed if not limited or keywords.meets(shape, value))
        elif "boolean" in kinds or "null" in kinds:
            listed = [value for value in (True, False, None) if json_type(value) in kinds]
            yield from (value for value in listed if keywords.fits(shape, value))


def spellings(value: Any, dialect: Dialect) -> list[str]:
    """Of a number, a boolean or null."""
    if value is None or isinstance(value, bool):
        return [literal.write(value, dialect)]
    return [repr(value), repr(value).removesuffix(".0")]


def string(builder: Builder, shape: Branch, text: Text) -> Node:
    """`text`, narrowed to the strings of a shape that has no enum."""
    if not keywords.limits(shape, STRING):
        return text
    least, most = keywords.counts(shape, "Length")
    unwanted = words(value for value in keywords.excluded(shape) if isinstance(value, str))
    demands = [*keywords.languages(shape), (shape.parts[0], "not", complement(unwanted))]
    demands += [(p, "minLength", rep(ANY, least)) for p in shape.parts if "minLength" in p]

    text = replace(text, strict=builder.strict)
    for part, keyword, demand in demands:
        if _can_hold(narrower := replace(text, language=both(text.language, demand))):
            text = narrower
        else:
            builder.skip(part, keyword)
    states = automaton(text.language)
    if not ends_within(states, len(states) if most is None else most):
        return NOTHING
    if most is not None and after(states, most + 1):
        text = _at_most(text, least, most)
        if not texts.is_counted_exactly(text):
            builder.skip_all(shape, "maxLength")
    return text if texts.product(text.language, text.stops)[0] else NOTHING


def _at_most(text: Text, least: int, most: int) -> Text:
    """Counts in the language where xgrammar's own counting would be wrong and that is cheap."""
    short = text.quoting and most <= texts.MAX_COUNTED
    awkward = texts.overshoot(automaton(text.language), most) != 0 and most <= _MAX_COUNTING_STATES
    if short or awkward:
        plain = text.language == rep(ANY, least)
        language = rep(ANY, least, most) if plain else both(text.language, rep(ANY, 0, most))
        if _can_hold(counted := replace(text, language=language), _MAX_COUNTING_STATES):
            return counted
    return replace(text, longest=min(most, _LONGEST))


def _can_hold(text: Text, limit: int = MAX_STATES) -> bool:
    try:
        small = len(automaton(text.language)) <= limit
    except TooLarge:
        return False
    return small and (text.strict or texts.product(text.language, text.stops)[1])


def number(builder: Builder, shape: Branch, tail: str = "", *, round_trips: bool = False) -> Node:
    """The numbers of a shape that has no enum."""
    ranges: list[tuple[Bound | None, Bound | None]] = [(None, None)]
    if keywords.limits(shape, NUMBER):
        low, high = keywords.bounds(shape)
        holes = sorted(value for value in keywords.excluded(shape) if type(value) in (int, float))
        inside = [Bound(hole, True) for hole in holes if keywords.meets(shape, hole)]
        ranges = list(pairwise([low, *inside, high]))
        builder.spend(20 * len(inside))
    language = alt(
        *[numbers.integers(*ends) for ends in ranges if "integer" in shape.types],
        *[numbers.floats(*ends) for ends in ranges if "number" in shape.types],
    )
    if "integer" in shape.types and not round_trips:
        return atom(language, tail)
    language = both(language, _ROUND_TRIPS) if round_trips else language
    language = language if "integer" in shape.types else both(language, _FRACTIONAL)
    try:
        return Text(language, tail=tail) if automaton(language) else NOTHING
    except TooLarge:
        place = shape.document.place(shape.parts[0])
        raise builder.error(place, "too many numbers are ruled out") from None
