"""What a branch of a schema demands. The parser's view of it is lenient; this one is exact."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from toolwire.grammar.languages import string_formats
from toolwire.grammar.languages.automata import matches
from toolwire.grammar.languages.numbers import Bound
from toolwire.grammar.languages.patterns import searched, whole
from toolwire.grammar.tree import ANYTHING, Node, complement
from toolwire.schema import Branch, Schema, json_type
from toolwire.schema.document import Part
from toolwire.schema.normal import identity
from toolwire.syntax import NUMBER, STRING

ARRAY, OBJECT = frozenset({"array"}), frozenset({"object"})

# Keywords of our own, for what is left of a branch when another must not hold.
ONLY_TYPES, NOT_VALUES, NOT_LANGUAGE = "\0types", "\0not enum", "\0not language"

KEYWORDS = {
    STRING: frozenset({"minLength", "maxLength", "pattern", "format", NOT_LANGUAGE, NOT_VALUES}),
    NUMBER: frozenset(
        {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", NOT_VALUES}
    ),
    ARRAY: frozenset(
        {"items", "prefixItems", "minItems", "maxItems", "uniqueItems", "contains"}
        | {"unevaluatedItems"}
    ),
    OBJECT: frozenset(
        {"properties", "required", "additionalProperties", "patternProperties", "propertyNames"}
        | {"minProperties", "maxProperties", "unevaluatedProperties"}
    ),
}
"""The keywords that limit each kind of value."""
_BEYOND_GRAMMARS = {"multipleOf": NUMBER, "uniqueItems": ARRAY, "contains": ARRAY}
_DYNAMIC = ("$dynamicRef", "$recursiveRef")
_DOUBTFUL = frozenset({*_BEYOND_GRAMMARS, *_DYNAMIC, "pattern", "format", "patternProperties"})
_ALL_KEYWORDS = frozenset().union(*KEYWORDS.values())
_UNUSUAL = KEYWORDS[OBJECT] - {"properties", "required", "additionalProperties"}


def has_limits(branch: Branch) -> bool:
    """Whether it has keywords besides types and enums."""
    return any(not _ALL_KEYWORDS.isdisjoint(part) for part in branch.parts)


def is_usual_object(branch: Branch) -> bool:
    return all(map(_UNUSUAL.isdisjoint, branch.parts))


def limits(branch: Branch, kind: frozenset[str]) -> bool:
    """Whether the branch rules out some values of a kind that it allows."""
    keywords = KEYWORDS[kind]
    return branch.values is not None or any(not keywords.isdisjoint(p) for p in branch.parts)


def unheld(branch: Branch) -> Iterator[tuple[Part, str]]:
    """The keywords of a branch that no grammar holds."""
    for part in branch.parts:
        if _DOUBTFUL.isdisjoint(part):
            continue
        for keyword, kind in _BEYOND_GRAMMARS.items():
            if part.get(keyword, False) is not False and kind & branch.types:
                implied = keyword == "multipleOf" and part[keyword] == 1
                if not (implied and "number" not in branch.types):
                    yield part, keyword
        if "string" in branch.types:
            if isinstance(pattern := part.get("pattern"), str) and searched(pattern) is None:
                yield part, "pattern"
            if isinstance(name := part.get("format"), str) and name in string_formats.UNHELD:
                yield part, "format"
        if "object" in branch.types and None in map(searched, _patterned(part)):
            yield part, "patternProperties"
        yield from ((part, name) for name in _DYNAMIC if name in part)


def _numbers(branch: Branch, keyword: str) -> list[float]:
    found = branch.keyword(keyword, (int, float))
    return [n for n in found if not isinstance(n, bool) and -math.inf < n < math.inf]


def counts(branch: Branch, what: str) -> tuple[int, int | None]:
    """The least and the most of "Length", "Items" or "Properties"."""
    least, most = _numbers(branch, "min" + what), _numbers(branch, "max" + what)
    return max([0, *map(math.ceil, least)]), math.floor(min(most)) if most else None


def bounds(branch: Branch) -> tuple[Bound | None, Bound | None]:
    def found(side: str) -> list[Bound]:
        # Before draft 6, `exclusiveMinimum` was a flag on `minimum`.
        flag = any(branch.keyword("exclusive" + side, bool))
        inclusive = [Bound(number, flag) for number in _numbers(branch, side.lower())]
        return inclusive + [Bound(n, True) for n in _numbers(branch, "exclusive" + side)]

    high = min(found("Maximum"), key=lambda b: (b.value, not b.exclusive), default=None)
    return max(found("Minimum"), default=None), high


def languages(branch: Branch) -> Iterator[tuple[Part, str, Node]]:
    """Each keyword that says which strings are valid, lengths and enums aside."""
    for part in branch.parts:
        if isinstance(name := part.get("format"), str) and name in string_formats.PATTERNS:
            yield part, "format", whole(string_formats.PATTERNS[name])
        if isinstance(pattern := part.get("pattern"), str):
            language = searched(pattern)
            yield part, "pattern", ANYTHING if language is None else language
        if NOT_LANGUAGE in part:
            yield part, "not", complement(part[NOT_LANGUAGE])


def excluded(branch: Branch) -> list[Any]:
    return [value for values in branch.keyword(NOT_VALUES) for value in values]


def _patterned(part: Part) -> dict[str, Any]:
    found = part.get("patternProperties")
    return found if isinstance(found, dict) else {}


def key_patterns(branch: Branch) -> dict[str, Node]:
    found = {pattern: searched(pattern) for part in branch.parts for pattern in _patterned(part)}
    return {pattern: language for pattern, language in found.items() if language is not None}


def names(branch: Branch) -> Schema:
    return _all_of(branch, branch.keyword("propertyNames"))


def item(branch: Branch, index: int) -> Schema:
    return branch.item(index) or _all_of(branch, branch.keyword("unevaluatedItems"))


def positions(branch: Branch) -> int:
    """How many entries of an array have a schema of their own."""
    return max(map(len, branch.keyword("prefixItems", list) + branch.keyword("items", list) + [[]]))


def _all_of(branch: Branch, subschemas: list[object]) -> Schema:
    return Schema.of(branch.document, tuple({id(s): s for s in subschemas}.values()))


def same(one: object, other: object) -> bool:
    return json_type(one) == json_type(other) and one == other


def fits(branch: Branch, value: Any) -> bool:
    """Whether a value is valid, but for `unheld` keywords and those that negate."""
    kind = json_type(value)
    if kind not in branch.types or any(same(value, other) for other in excluded(branch)):
        return False
    if branch.values is not None and identity(value) not in branch.values:
        return False
    return meets(branch, value)


def meets(branch: Branch, value: Any) -> bool:
    """Whether a value keeps to the keywords for its kind."""

    def within(what: str) -> bool:
        least, most = counts(branch, what)
        return least <= len(value) and (most is None or len(value) <= most)

    def valid(schema: Schema, value: Any) -> bool:
        return any(fits(branch, value) for branch in schema.branches)

    match json_type(value):
        case "string":
            found = languages(branch)
            return within("Length") and all(matches(language, value) for *_, language in found)
        case "integer" | "number":
            low, high = bounds(branch)
            above = not low or (value > low.value if low.exclusive else value >= low.value)
            below = not high or (value < high.value if high.exclusive else value <= high.value)
            return above and below
        case "array":
            return within("Items") and all(valid(item(branch, i), v) for i, v in enumerate(value))
        case "object":
            complete = within("Properties") and all(key in value for key in branch.required)
            return complete and all(valid(branch.demanded(key), value[key]) for key in value)
    return True
