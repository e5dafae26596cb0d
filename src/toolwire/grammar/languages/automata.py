"""Regular languages as deterministic automata, built from Brzozowski's derivatives."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Generic, NamedTuple, TypeVar

from toolwire.grammar.tree import (
    ANY,
    ANYTHING,
    NOTHING,
    Alt,
    And,
    Chars,
    Node,
    Not,
    Rep,
    Seq,
    alt,
    both,
    complement,
    rep,
    seq,
)

MAX_STATES = 1200
"""States of one string's automaton. A date and time has 70, a UUID 37."""
_MAX_WORK = 50_000
"""Terms of the derivatives that one automaton takes, which is about a second."""
_MAX_MINIMISED = 300

Label = TypeVar("Label", bound=Hashable)
Symbol = TypeVar("Symbol")


class TooLarge(Exception):
    """A language needs more states than it may have."""


class State(NamedTuple, Generic[Label, Symbol]):
    label: Label
    accepts: bool
    edges: tuple[tuple[Symbol, int], ...]


Automaton = tuple[State[Node, Chars], ...]
"""The first state is the start, and every state can reach an end. A label is what remains."""


def explore(
    start: Label,
    accepts: Callable[[Label], bool],
    moves: Callable[[Label], Iterable[tuple[Symbol, Label]]],
    limit: int | None = None,
) -> tuple[State[Label, Symbol], ...]:
    """The states that lie on some way from `start` to an end."""
    labels, numbers = [start], {start: 0}
    rows: list[list[tuple[Symbol, int]]] = []
    sources: list[list[int]] = [[]]
    for label in labels:
        rows.append([])
        for symbol, target in moves(label):
            if (number := numbers.setdefault(target, len(labels))) == len(labels):
                if number == limit:
                    raise TooLarge
                labels.append(target)
                sources.append([])
            sources[number].append(len(rows) - 1)
            rows[-1].append((symbol, number))

    ends = {number for number, label in enumerate(labels) if accepts(label)}
    live = {old: new for new, old in enumerate(sorted(closure(ends, sources.__getitem__)))}
    return tuple(
        State(labels[old], old in ends, tuple((s, live[to]) for s, to in rows[old] if to in live))
        for old in live
    )


def closure(seeds: Iterable[Label], onward: Callable[[Label], Iterable[Label]]) -> set[Label]:
    reached = set(seeds)
    pending = list(reached)
    while pending:
        found = set(onward(pending.pop())) - reached
        reached |= found
        pending += found
    return reached


def nullable(node: Node) -> bool:
    match node:
        case Seq(parts) | And(parts):
            return all(map(nullable, parts))
        case Alt(options):
            return any(map(nullable, options))
        case Rep(body, least):
            return least == 0 or nullable(body)
        case Not(body):
            return not nullable(body)
    return node == ""


def derivative(node: Node, char: str) -> Node:
    """What may follow `char`."""
    match node:
        case str():
            return node[1:] if node[:1] == char else NOTHING
        case Chars():
            return "" if char in node else NOTHING
        case Seq(parts):
            leading = enumerate(_leading(parts), 1)
            return _union([seq(derivative(part, char), *parts[at:]) for at, part in leading])
        case Alt(options):
            return _union([derivative(option, char) for option in options])
        case Rep(body, least, most):
            return seq(derivative(body, char), rep(body, max(least - 1, 0), most and most - 1))
        case And(parts):
            return both(*[derivative(part, char) for part in parts])
        case Not(body):
            return complement(derivative(body, char))
    raise TypeError(f"{node!r} is not regular")


def _union(options: list[Node]) -> Node:
    union = alt(*options)
    return ANYTHING if isinstance(union, Alt) and ANYTHING in union.options else union


def _leading(parts: tuple[Node, ...]) -> Iterator[Node]:
    for part in parts:
        yield part
        if not nullable(part):
            return


def _initials(node: Node) -> Iterator[Chars]:
    """The sets that the derivative of `node` tests a character against."""
    match node:
        case str() if node:
            yield Chars.of(node[0])
        case Chars():
            yield node
        case Seq(parts):
            for part in _leading(parts):
                yield from _initials(part)
        case Alt(parts) | And(parts):
            for part in parts:
                yield from _initials(part)
        case Rep(body) | Not(body):
            yield from _initials(body)


@lru_cache(1024)
def _partition(sets: frozenset[Chars]) -> tuple[Chars, ...]:
    """The classes of characters that none of `sets` tells apart."""
    toggles: dict[int, int] = {}
    for bit, chars in enumerate((ANY, *sets)):
        for first, last in chars.ranges:
            for code in (first, last + 1):
                toggles[code] = toggles.get(code, 0) ^ 1 << bit
    classes: dict[int, list[tuple[int, int]]] = {}
    inside = 0
    for first, end in pairwise(sorted(toggles)):
        if (inside := inside ^ toggles[first]) & 1:
            classes.setdefault(inside, []).append((first, end - 1))
    return tuple(map(Chars.spanning, classes.values()))


def merged(moves: Iterable[tuple[Chars, Label]]) -> tuple[tuple[Chars, Label], ...]:
    """One edge for each target."""
    ranges: dict[Label, list[tuple[int, int]]] = {}
    for chars, target in moves:
        ranges.setdefault(target, []).extend(chars.ranges)
    return tuple((Chars.spanning(found), target) for target, found in ranges.items())


def automaton(language: Node) -> Automaton:
    """Raises `TooLarge` past `MAX_STATES`. An empty language has no states."""
    if (states := _automaton(language)) is None:
        raise TooLarge
    return states


@lru_cache(512)
def _automaton(language: Node) -> Automaton | None:
    work = 0

    def moves(node: Node) -> Iterable[tuple[Chars, Node]]:
        nonlocal work
        initials = list(_initials(node))
        classes = _partition(frozenset(initials))
        if (work := work + len(initials) * len(classes)) > _MAX_WORK:
            raise TooLarge
        return merged((chars, derivative(node, chr(chars.ranges[0][0]))) for chars in classes)

    try:
        states = explore(language, nullable, moves, MAX_STATES)
    except (TooLarge, RecursionError):
        return None
    return _minimal(states) if len(states) <= _MAX_MINIMISED else states


def _minimal(states: Automaton) -> Automaton:
    """Moore's refinement. A state costs xgrammar up to a pass over the vocabulary."""
    groups: list[int] = [state.accepts for state in states]
    while True:
        rows = [merged((chars, groups[to]) for chars, to in state.edges) for state in states]
        numbers: dict[object, int] = {}
        keys = zip(groups, map(frozenset, rows), strict=True)
        refined = [numbers.setdefault(key, len(numbers)) for key in keys]
        if refined == groups:
            break
        groups = refined
    kept: dict[int, State[Node, Chars]] = {}
    for group, state, row in zip(refined, states, rows, strict=True):
        endless = state.accepts and row == ((ANY, group),)
        edges = tuple((chars, int(to)) for chars, to in row)
        kept.setdefault(group, State(ANYTHING if endless else state.label, state.accepts, edges))
    return tuple(kept.values())


def matches(language: Node, text: str) -> bool:
    states, at = automaton(language), 0
    for char in text if states else ():
        if (at := next((to for chars, to in states[at].edges if char in chars), -1)) < 0:
            return False
    return bool(states) and states[at].accepts


def successors(states: Automaton, numbers: Iterable[int]) -> set[int]:
    return {to for number in numbers for _, to in states[number].edges}


def after(states: Automaton, length: int) -> set[int]:
    """The states that texts of `length` or more characters lead to, and perhaps some others."""
    reached = {0}
    for _ in range(min(length, len(states))):
        reached = successors(states, reached)
    return closure(reached, lambda number: successors(states, [number]))


def ends_within(states: Automaton, length: int) -> bool:
    reached = {0} if states and length >= 0 else set()
    for _ in range(min(length, len(states))):
        reached |= successors(states, reached)
    return any(states[number].accepts for number in reached)
