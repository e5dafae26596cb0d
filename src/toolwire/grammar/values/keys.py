"""Keys, declared and undeclared."""

from __future__ import annotations

from functools import cache

from toolwire.grammar.languages import texts
from toolwire.grammar.languages.quoting import escaped
from toolwire.grammar.tree import NOTHING, Chars, Node, Quoting, Text, atom, both, maybe, rep, seq
from toolwire.schema.chars import WHITESPACE

BLANK = WHITESPACE | Chars.spanning([(0, 0x1F), (0x7F, 0x9F)])
MARKUP = "<>\"'&"
PUNCTUATION = "(){}[],:="


@cache
def free_of(forbidden: str) -> Node:
    """Undeclared keys that stand between markers. The parser trims them, and `/` opens a closer."""
    solid = ~(BLANK | Chars.of(forbidden))
    return seq(solid - Chars.of("/" * ("<" in forbidden)), rep(seq(maybe(" "), solid)))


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
    return Text(language, stops, tail, quoting) if texts.product(language, stops)[0] else NOTHING
