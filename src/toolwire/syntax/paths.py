"""A description's graph, built and checked once."""

from toolwire.syntax.checks import check
from toolwire.syntax.format import Format, per_format
from toolwire.syntax.graph import Paths, Place, Prose, Slot, Step

__all__ = ["Paths", "Place", "Prose", "Slot", "Step", "paths", "stops"]


@per_format
def paths(format: Format) -> Paths:
    graph = Paths(format)
    check(graph)
    return graph


def stops(format: Format, slot: Slot) -> tuple[str, ...]:
    """The spellings at which the parser acts inside a slot, repairs included."""
    graph = paths(format)
    steps = [step for place in graph.places if place.item == slot for step in graph.steps(place)]
    if slot == "reasoning":
        steps = [step for step in steps if not step.draft]
    return tuple(dict.fromkeys(step.spelling for step in steps if step.spelling))
