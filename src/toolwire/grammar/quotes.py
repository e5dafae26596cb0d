"""Prose that quotes markup in Markdown's code spans and fences.

These are the well-formed quotes only, of which the parser is sure to agree where each ends. Prose
with other backticks is still allowed, by the language that holds no markup.
"""

from __future__ import annotations

from msgspec.structs import replace

from toolwire.grammar.languages.patterns import whole
from toolwire.grammar.tree import (
    ANYTHING,
    SPACE,
    Again,
    Chars,
    Node,
    Quote,
    Text,
    alt,
    both,
    maybe,
    rep,
    rule,
    seq,
    shortest_stops,
)

_FENCES = ("```", "````")
_WATCHED = 3
"""Characters of each stop that may not stand between quotes. Each costs compile time."""
_LANGUAGE = maybe(whole("[A-Za-z]"), rep(whole("[A-Za-z0-9_+#.-]")))
_VISIBLE = Chars.spanning([(ord("!"), ord("~"))])
_IN_SPAN = ~Chars.of("`\n")


def quoting(first: Node, later: Node, stops: tuple[str, ...]) -> tuple[Node, tuple[Quote, ...]]:
    """The texts whose quotes are all well formed, and the ways into a quote.

    `first` is the language of the text before any quote, and `later` of the text after one.
    """
    marks = shortest_stops((*(stop[:_WATCHED] for stop in stops), "`"))
    inside = Text(rep(_IN_SPAN, 1), tail="`")
    stray = _IN_SPAN - Chars.of(stop[0] for stop in stops)
    # These lack their first backtick, so that prose has just one way out to follow.
    triple = seq("``", inside, "``")
    span = rule(alt(inside, seq("`", inside, rep(inside), "`"), triple))
    fence = rule(alt(*[seq(*_fence(mark)) for mark in _FENCES]))
    rest = Text(later, marks, again=Again("`", rule(alt(span, seq(fence, "\n"))), later, stray))

    # A fence that is the whole answer would be calls, so there must be text beside it.
    solid = replace(rest, language=both(first, seq(rep(SPACE), _start(marks), ANYTHING)))
    texts = rule(alt(solid, seq(rep(SPACE), "`", alt(seq(span, rest), seq(fence, "\n", solid)))))

    entries = [Quote(seq(alt(texts, rep(SPACE)), "`"), rep(_IN_SPAN), "`")]
    for opener, body, closer in map(_fence, _FENCES):
        entries.append(Quote(seq(texts, "`", opener), body, seq(closer, "\n")))
    return seq(texts, maybe("`", fence)), tuple(entries)


def _start(marks: tuple[str, ...]) -> Node:
    """How text begins that is no mark. Watching for more of one here would take a second pass."""
    initials = Chars.of(mark[0] for mark in marks)
    return alt(~(SPACE | initials), seq(initials, _VISIBLE - Chars.of("".join(marks))))


def _fence(mark: str) -> tuple[Node, Node, Node]:
    """A fence's first line but for one backtick, its inside and its last line."""
    opener = seq(mark[1:], _LANGUAGE, maybe("\r"), "\n")
    closer = seq("\n", rep(Chars.of(" \t")), mark, rep("`"), rep(Chars.of(" \r")))
    return opener, Text(ANYTHING, (mark,)), closer
