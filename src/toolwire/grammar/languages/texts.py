"""A `Text` as an automaton, for notations that can neither intersect nor complement."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from toolwire.grammar.languages.automata import (
    Automaton,
    State,
    TooLarge,
    after,
    automaton,
    explore,
    merged,
    successors,
)
from toolwire.grammar.tree import ANYTHING, Chars, Node, Text, shortest_stops, without

MAX_COUNTED = 32
"""Characters of a quoted string that xgrammar counts exactly. Past it, an escape counts as
the characters that spell it."""
MAX_UNROLLED = 200
"""Characters of a raw string that GBNF counts while it watches for whole stops."""
_MAX_WATCHING = 96
"""States that may go to watching for the stops in one text."""
_MAX_OVERSHOOT = 8


class Residue(NamedTuple):
    """What remains of a text: a language, and what it may not hold or begin with."""

    language: Node
    stops: tuple[str, ...]
    progress: int
    """A state of the stops' automaton. In state 0 none of them has begun."""


Product = tuple[State[Residue, Chars], ...]


@lru_cache(512)
def product(language: Node, stops: tuple[str, ...]) -> tuple[Product, bool]:
    """The automaton of a text, and whether it is exact.

    Watching for the stops multiplies the states. Where that adds too many, the text may not hold
    the first four, two or one characters of a stop.
    """
    states = automaton(language)
    for size in (None, 4, 2, 1) if states and stops else ():
        cut = shortest_stops(stop[:size] for stop in stops)
        try:
            limit = len(states) + _MAX_WATCHING + sum(map(len, cut))
            if found := _product(states, cut, stops, limit):
                return found, size is None
        except TooLarge:
            continue
    return () if stops or not states else _product(states, (), (), None), True


def _product(
    states: Automaton, cut: tuple[str, ...], stops: tuple[str, ...], limit: int | None
) -> Product:
    cut_watch, whole_watch = automaton(without(*cut)), automaton(without(*stops))

    def moves(at: tuple[int, int, bool]) -> Iterator[tuple[Chars, tuple[int, int, bool]]]:
        number, progress, whole = at
        for own, onward in states[number].edges:
            for watched, further in (whole_watch if whole else cut_watch)[progress].edges:
                if chars := own & watched:
                    # Once the language asks no more, whole stops cost nothing extra.
                    free = not further and states[onward].label == ANYTHING
                    yield chars, (onward, further, whole or free)

    extra = len(whole_watch) if limit and cut != stops else 0
    start = (0, 0, cut == stops)
    found = explore(
        start,
        lambda at: states[at[0]].accepts,
        lambda at: merged(moves(at)),
        limit and limit + extra,
    )
    return tuple(
        State(Residue(states[number].label, stops if whole else cut, progress), accepts, edges)
        for (number, progress, whole), accepts, edges in found
    )


def overshoot(states: Automaton, length: int) -> int | None:
    """How far a text of about `length` characters may have to go on before it can end."""
    pending = after(states, max(length - _MAX_OVERSHOOT, 0))
    if all(states[number].accepts for number in after(states, length)):
        return 0
    for further in range(_MAX_OVERSHOOT):
        if not (pending := {number for number in pending if not states[number].accepts}):
            return further
        pending = successors(states, pending)
    return None


def is_counted_exactly(text: Text) -> bool:
    """Whether every back end allows just the lengths that `text` does, or fewer if it is strict."""
    if text.longest is None:
        return True
    return overshoot(automaton(text.language), text.longest) is not None and (
        text.strict or (not text.quoting and text.longest <= MAX_UNROLLED)
    )
