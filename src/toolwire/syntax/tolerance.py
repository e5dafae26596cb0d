"""Departures from the written form that many formats share."""

from __future__ import annotations

from toolwire.syntax.annotations import checked
from toolwire.syntax.nodes import Accepted, Choice, Node, Repaired, either, fixed_text


@checked
def also(written: Node, *others: Node) -> Choice:
    """`written`, or other forms that are as good."""
    return either(written, *map(Accepted, others))


@checked
def optional(node: Node) -> Choice:
    """Written, but not missed."""
    return also(node, ())


@checked
def tolerated(*nodes: Node) -> Choice:
    """Not written, but read."""
    return also((), *nodes)


@checked
def missing(marker: Node, instead: Node = ()) -> Repaired:
    return Repaired(instead, f"{fixed_text(marker).strip()} is missing")


@checked
def lost(marker: Node) -> Choice:
    """A marker that models are known to leave out."""
    return either(marker, missing(marker))


@checked
def misspelt(marker: str, *spellings: Node) -> Choice:
    why = f"{marker.strip()} is misspelt"
    return either(marker, *(Repaired(spelling, why) for spelling in spellings))


@checked
def doubled(marker: Node) -> Choice:
    """What may follow `marker` when the model writes it twice."""
    text = fixed_text(marker).strip()
    return either((), Repaired(text, f"{text} is doubled"))
