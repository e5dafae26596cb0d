"""Refuses a description in which the next marker does not decide every choice."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from toolwire.syntax.nodes import Ahead, Elements, Literal, Marker, Raw, Word

if TYPE_CHECKING:
    from toolwire.syntax.paths import Paths, Place


def check(graph: Paths) -> None:
    name = graph.format.name
    if not any(step.ends_call for place in graph.places for step in graph.steps(place)):
        raise ValueError(f"format {name}: `calls` holds no Call")
    roles = {place.item.role for place in graph.places if isinstance(place.item, Word)}
    if roles.isdisjoint(("name", "named id")):
        raise ValueError(f"format {name}: its Call holds no name")
    for place in (graph.start, *graph.places):
        for problem in _problems(graph, place):
            raise ValueError(f"format {name} is ambiguous after {_shown(place)}: {problem}")


def _problems(graph: Paths, place: Place) -> Iterator[str]:
    steps = graph.steps(place)
    # Where a repair and the written form share a marker, the written form wins.
    sound = [step for step in steps if step.damage == (False, 0)]
    first: dict[str, Place] = {}
    for step in sound:
        if step.spelling and first.setdefault(step.spelling, step.to) is not step.to:
            one, other = (_with_next(graph, to) for to in (first[step.spelling], step.to))
            yield f"{one} clashes with {other}"
    if len({step.to for step in sound if isinstance(step.to.item, Raw | Literal)}) > 1:
        yield "no marker tells two values apart"
    if isinstance(place.item, Word | Raw | Elements) and not any(step.spelling for step in steps):
        yield "no marker ends it"

    for step in steps if isinstance(place.item, Raw | Elements | str) else ():
        if isinstance(ahead := step.to.item, Ahead):
            following = [after.to.item for after in graph.steps(step.to)]
            markers = tuple(item.text for item in following if isinstance(item, Marker))
            if not ahead.text.lstrip().startswith(markers):  # It would end the slot for ever.
                yield f"no marker reads {ahead.text!r}, which is ahead"


def _with_next(graph: Paths, place: Place) -> str:
    following = (_shown(step.to, "the end") for step in graph.steps(place))
    return f"{_shown(place)} (before {next(following, 'nothing')})"


def _shown(place: Place, nowhere: str = "the start") -> str:
    match place.item:
        case None:
            return nowhere
        case Marker(text) | Ahead(text):
            return repr(text)
        case Word(role) | str(role):
            return f"the {role}"
    return "a value"
