"""Members in any order, for notations whose rules have no parameters.

Every order of n keys takes a rule for each of the 2^n sets of keys already written. Past the
budget, as many keys as fit still float, the required ones first. The others keep their order in a
strict tool, and are merely counted in any other.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from toolwire.grammar.automata import State, explore
from toolwire.grammar.tree import NOTHING, Members

EXTRA, COUNTED, SKIP = -1, -2, -3
"""Moves besides a declared member: an undeclared one, any that does not float, and none."""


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
    budget = members.budget // max(members.least, members.most or 0, 1)
    rest = (required, members.extra is not NOTHING, members.least, members.most, members.strict)
    if 1 << count <= budget:
        return [Plan(tuple(range(count)), (), *rest)]
    sizes = range(min(count, budget.bit_length()))
    size = max((size for size in sizes if count - size + 1 << size <= budget), default=0)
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
    found = plans(members)
    lines = [f"{name}{sign}" + " | ".join(f"{name}-{at}-0" for at in range(len(found)))]
    for at, plan in enumerate(found):
        counted = f"{name}-{at}-any"
        if plan.others and not plan.strict:
            lines.append(counted + sign + " | ".join(declared[other] for other in plan.others))
        template = _template(plan, bool(between), sign)
        lines.append(template.format(f"{name}-{at}-", between, counted, extra, *declared))
    return lines


@lru_cache(256)
def _template(plan: Plan, separated: bool, sign: str) -> str:
    """Its fields are the rules' prefix, the separator, `COUNTED`, `EXTRA` and each member."""
    table = states(plan)
    lines = []
    for number, (progress, accepts, edges) in enumerate(table):
        options = ['""'] * accepts
        for move, target in edges:
            before = "{1} " * (separated and progress.written > 0)
            member = "" if move == SKIP else f"{before}{{{move + 4}}} "
            options.append((member + f"{{0}}{target}" * bool(table[target].edges)).strip())
        if edges or not number:
            lines.append(f"{{0}}{number}{sign}{' | '.join(options)}")
    return "\n".join(lines)
