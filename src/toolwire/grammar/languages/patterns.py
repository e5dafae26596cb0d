"""JSON Schema's `pattern`, an ECMA-262 expression that is searched for, as a regular language."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable
from functools import cache, lru_cache
from itertools import groupby

from toolwire.grammar.languages.automata import TooLarge, automaton, nullable
from toolwire.grammar.tree import (
    ANY,
    ANYTHING,
    DIGIT,
    NOTHING,
    Chars,
    Node,
    alt,
    both,
    complement,
    one_of,
    rep,
    seq,
)

MAX_PATTERN = 4096
"""Characters of a pattern."""
_MAX_ASSERTING_CHOICES = 64

WHITESPACE = Chars.of("\t\n\v\f\r \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff") | Chars(
    ((0x2000, 0x200A),)
)
_WORD = DIGIT | Chars.spanning([(65, 90), (97, 122), (95, 95)])
_CLASSES = {"d": DIGIT, "w": _WORD, "s": WHITESPACE, "D": ~DIGIT, "W": ~_WORD, "S": ~WHITESPACE}
_DOT = ~Chars.of("\n\r\u2028\u2029")
_CONTROLS = {"t": "\t", "n": "\n", "v": "\v", "f": "\f", "r": "\r", "0": "\0", "b": "\b"}

_QUANTIFIER = re.compile(r"(?:([*+?])|\{([0-9]{1,9})(,([0-9]{0,9}))?\})\??")
_GROUP = re.compile(r"\((?:\?(?::|P?<\w+>|([=!]))|(?!\?))")
_CODE = re.compile(r"\\(?:x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|u\{([0-9a-fA-F]{1,5})\})")
_CATEGORY = re.compile(r"\\([pP])\{([CLMNPSZ][a-z]?)\}")

Rest = tuple[Node, Node]
"""What may come from some point to the end, if something precedes that point and if not."""
Piece = Callable[[Rest], Rest]
"""Part of a pattern that asserts something. From what may follow it, what may start at it."""


class _Unsupported(Exception):
    pass


@lru_cache(512)
def searched(pattern: str) -> Node | None:
    """The strings that hold a match. None if that language is not regular, or is too large."""
    try:
        reader = _Reader(pattern)
        piece = reader.alternatives()
        if reader.position < len(pattern) or len(pattern) > MAX_PATTERN:
            return None
        later, at_start = _before(piece, (ANYTHING, ANYTHING))
        language = alt(seq(ANY, ANYTHING, later), at_start)
        if at_start == later:
            language = seq(ANYTHING, later)
        return language if automaton(language) else NOTHING
    except (_Unsupported, TooLarge, RecursionError):
        return None


@cache
def whole(pattern: str) -> Node:
    """The language of one of our own patterns."""
    language = _Reader(pattern).alternatives()
    assert not callable(language)
    return language


def _before(piece: Piece | Node, rest: Rest) -> Rest:
    if callable(piece):
        return piece(rest)
    later, at_start = rest
    onward = seq(piece, later)
    if at_start == later or not nullable(piece):
        return onward, onward
    return onward, alt(seq(both(piece, complement("")), later), at_start)


def _at_start(rest: Rest) -> Rest:
    return NOTHING, rest[1]


def _at_end(rest: Rest) -> Rest:
    return "" if nullable(rest[0]) else NOTHING, "" if nullable(rest[1]) else NOTHING


class _Reader:
    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        self.position = 0
        self.choices = 1

    def alternatives(self) -> Piece | Node:
        options = [self._sequence()]
        while self._take("|"):
            options.append(self._sequence())
        return self._either(options)

    def _either(self, options: list[Piece | Node]) -> Piece | Node:
        plain = [option for option in options if not callable(option)]
        if len(plain) == len(options):
            return alt(*plain)
        # What follows is copied into each option.
        self.choices *= len(options)
        if self.choices > _MAX_ASSERTING_CHOICES:
            raise _Unsupported

        def either(rest: Rest) -> Rest:
            later, at_start = zip(*[_before(option, rest) for option in options], strict=True)
            return alt(*later), alt(*at_start)

        return either

    def _sequence(self) -> Piece | Node:
        pieces = []
        while self._next() not in ("", "|", ")"):
            pieces.append(self._quantified(self._piece()))
        plain = [piece for piece in pieces if not callable(piece)]
        if len(plain) == len(pieces):
            return seq(*plain)

        def sequence(rest: Rest) -> Rest:
            for piece in reversed(pieces):
                rest = _before(piece, rest)
            return rest

        return sequence

    def _quantified(self, piece: Piece | Node) -> Piece | Node:
        if not (match := self._match(_QUANTIFIER)):
            return piece
        sign, first, comma, last = match.groups()
        if sign:
            least, most = int(sign == "+"), 1 if sign == "?" else None
        else:
            least, most = int(first), int(last) if last else None if comma else int(first)
        if not callable(piece):
            return rep(piece, least, most)
        if (least, most) == (0, 1):
            return self._either([piece, ""])
        raise _Unsupported

    def _piece(self) -> Piece | Node:
        if group := self._match(_GROUP):
            inside = self.alternatives()
            if not self._take(")"):
                raise _Unsupported
            if not group[1]:
                return inside
            ahead = _before(inside, (ANYTHING, ANYTHING))
            later, at_start = map(complement, ahead) if group[1] == "!" else ahead
            return lambda rest: (both(later, rest[0]), both(at_start, rest[1]))
        if self._take("^"):
            return _at_start
        if self._take("$") or self._take("\\Z") or self._take("\\z"):
            return _at_end
        if self._take("["):
            return one_of(~self._class() if self._take("^") else self._class())
        if self._take("."):
            return _DOT
        if self._next() in "(*+?" or self._take("\\b"):
            raise _Unsupported
        return self._character()

    def _class(self) -> Chars:
        ranges: list[tuple[int, int]] = []
        while not self._take("]"):
            first = last = self._character()
            if isinstance(first, str) and self._next(2) != "-]" and self._take("-"):
                last = self._character()
            if isinstance(first, str) and isinstance(last, str):
                ranges.append((ord(first), ord(last)))
            elif isinstance(last, Chars):
                ranges += (last | Chars.of(first + "-" if isinstance(first, str) else "")).ranges
        return Chars.spanning(ranges) - Chars(())

    def _character(self) -> str | Chars:
        if match := self._match(_CODE):
            char = chr(int(match[match.lastindex or 0], 16))
        elif match := self._match(_CATEGORY):
            return _category(match[2]) if match[1] == "p" else ~_category(match[2])
        else:
            escaped = self._take("\\")
            char = self._next()
            self.position += 1
            if escaped and char.isalnum():
                if (known := _CLASSES.get(char) or _CONTROLS.get(char)) is None:
                    raise _Unsupported
                return known
        if not char or "\ud800" <= char <= "\udfff":
            raise _Unsupported
        return char

    def _next(self, count: int = 1) -> str:
        return self.pattern[self.position : self.position + count]

    def _take(self, text: str) -> bool:
        if found := self.pattern.startswith(text, self.position):
            self.position += len(text)
        return found

    def _match(self, expression: re.Pattern[str]) -> re.Match[str] | None:
        if match := expression.match(self.pattern, self.position):
            self.position = match.end()
        return match


@cache
def _category(name: str) -> Chars:
    runs = groupby(range(0x110000), lambda code: unicodedata.category(chr(code)).startswith(name))
    found = [list(codes) for inside, codes in runs if inside]
    return Chars.spanning((codes[0], codes[-1]) for codes in found) - Chars(())
