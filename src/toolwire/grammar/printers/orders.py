"""Members in any order, for notations whose rules have no parameters.

Every order of n keys takes a rule for each of the 2^n sets of keys already written. Past the
budget, as many keys as fit still float, the required ones first. The others keep their order in a
strict tool, and are merely counted in any other.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

from toolwire.grammar.languages.automata import State, explore
from toolwire.grammar.tree import NOTHING, Members

EXTRA, COUNTED, SKIP = -1, -2, -3
"""Moves besides a declared member: an undeclared one, any that does not float, and none."""


_FIELD = re.compile(r"\{([0-9]+)\}")


class Progress(NamedTuple):
    floated: int = 0
    """A bit for each floating key that is written."""
    others: int = 0
    """How many of the other keys are written or passed over."""
    written: int = 0
    """Members so far, up to the last number that matters."""
    skipping: bool = False


class Plan(NamedTuple):
    """All that the rules for some `Members` depend on."""

    floating: tuple[int, ...]
    others: tuple[int, ...]
    required: int
    extra: bool
    least: int
    most: int | None
    strict: bool


def plans(members: Members) -> list[Plan]:
    """One plan, or two where the declared and the sorted order are both kept."""
    count, required = len(members.declared), members.required
    rest = (required, members.extra is not NOTHING, members.least, members.most, members.strict)
    if (size := members.floating) == count:
        return [Plan(tuple(range(count)), (), *rest)]
    floating = tuple(sorted(range(count), key=lambda at: not required >> at & 1)[:size])
    orders = [range(count), *([members.sorted] if members.sorted and members.strict else [])]
    others = dict.fromkeys(tuple(at for at in order if at not in floating) for order in orders)
    return [Plan(floating, order, *rest) for order in others]


@lru_cache(256)
def states(plan: Plan) -> tuple[State[Progress, int], ...]:
    floating, others, required, extra, least, most, strict = plan
    needed = sum(1 << at for at in floating) & required
    needed_others = [place for place, at in enumerate(others, 1) if required >> at & 1]
    enough = max(needed_others, default=0) if strict else len(needed_others)
    cap = max(least, most or 0, 1)

    def accepts(at: Progress) -> bool:
        complete = at.floated & needed == needed and at.others >= enough
        return complete and at.written >= least and not at.skipping

    def moves(at: Progress) -> Iterator[tuple[int, Progress]]:
        if at.written == most:
            return
        written = min(at.written + 1, cap)
        if not at.skipping:
            for member in floating:
                if not at.floated >> member & 1:
                    yield member, Progress(at.floated | 1 << member, at.others, written)
            if extra:
                yield EXTRA, Progress(at.floated, at.others, written)
        if at.others < len(others):
            member = others[at.others]
            yield member if strict else COUNTED, Progress(at.floated, at.others + 1, written)
            if strict and not required >> member & 1:
                yield SKIP, Progress(at.floated, at.others + 1, at.written, True)

    return explore(Progress(), accepts, moves)


def rules(
    members: Members, name: str, sign: str, declared: list[str], extra: str, between: str
) -> list[str]:
    """The rules that define `name`, given how its parts are referred to."""
    found, lines = plans(members), []
    prefixes = [name] if len(found) == 1 else [f"{name}-p{at}" for at in range(len(found))]
    if len(found) > 1:
        lines.append(name + sign + " | ".join(prefixes))
    for prefix, plan in zip(prefixes, found, strict=True):
        if plan.others and not plan.strict:
            lines.append(f"{prefix}-any{sign}" + " | ".join(declared[at] for at in plan.others))
        fields = (prefix, between + " ", f"{prefix}-any", extra, *declared)
        text, order = _template(plan, bool(between), sign)
        lines.append(text % order(fields))
    return lines


@lru_cache(256)
def _template(plan: Plan, separated: bool, sign: str) -> tuple[str, Callable[..., Any]]:
    """A format string, and what picks its fields from the rules' prefix, the separator,
    `COUNTED`, `EXTRA` and each member. Most of a grammar's text is made of these."""
    table = states(plan)

    def is_last(number: int) -> bool:
        """No rule is spent on a state with at most one member left."""
        edges = table[number].edges
        return number > 0 and len(edges) < 2 and not any(table[to].edges for _, to in edges)

    def options(number: int) -> list[str]:
        progress, accepts, edges = table[number]
        found = [""] * accepts
        for move, target in edges:
            before = "{1}" * (separated and progress.written > 0)
            member = "" if move == SKIP else f"{before}{{{move + 4}}} "
            found += [
                member + rest for rest in (options(target) if is_last(target) else [name(target)])
            ]
        return found

    def name(number: int) -> str:
        return f"{{0}}-{number}" if number else "{0}"

    text = "\n".join(
        name(number) + sign + " | ".join(option.strip() or '""' for option in options(number))
        for number in range(len(table))
        if not is_last(number)
    )
    return _FIELD.sub("%s", text), itemgetter(*map(int, _FIELD.findall(text)))
