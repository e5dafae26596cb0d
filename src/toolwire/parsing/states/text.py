"""Free text: reasoning, content, or a message to someone else."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from toolwire.events import Content, Note, Reasoning
from toolwire.parsing.states.base import Edge, Lane, State, guards_among

if TYPE_CHECKING:
    from toolwire.parsing.machine import Machine
    from toolwire.parsing.strides import Stride

_LEAD = "\r\nabcdefghijklmnopqrstuvwxyz"


class Text(State):
    """Whitespace waits in `machine.space` while it may be layout, or all that there is."""

    __slots__ = ("endings", "event")

    def __init__(self, event: type[Reasoning | Content] | None) -> None:
        self.event = event

    def connect(self, edges: dict[str, Edge], held: Iterable[str], suffix: str) -> None:
        super().connect(edges, held, suffix)
        # A letter would be a poor guard, so a marker's first punctuation stands for it.
        rests = {text: text.lstrip(_LEAD) for text in self.scanner.spellings}
        self.guards = guards_among(rests.values())
        leads = "".join(text.removesuffix(rest) for text, rest in rests.items())
        self.endings = "".join({*leads, "\r", "\n"})
        """At the end of a chunk without guards, only these may be layout or start a marker."""

    def enter(self, machine: Machine) -> None:
        machine.settle(self)
        machine.state = self
        if machine.draft:
            machine.fail()

    def read(self, machine: Machine, text: str, position: int, end: int) -> int:
        start, stop, edge = self.scanner.next(text, position, end)
        if start > position:
            self.say(machine, text[position:start])
        if edge is None:
            return ~start
        if (reached := machine.stride(text, start, end)) is not None:
            return reached
        self.leave(machine, edge.step.layout)
        return machine.take(edge, text, start, stop if edge.consumes else start)

    def kept(self, machine: Machine, space: str, layout: bool) -> str:
        """How much of the whitespace before the text belongs to it."""
        # After earlier content, a newline may be all that keeps two sentences apart.
        if layout and not (machine.answered and self.event is Content):
            return space[space.rfind("\n") + 1 :]
        return space

    def say(self, machine: Machine, text: str) -> None:
        space = machine.space
        if self.event is None:
            space.append(text)
            return
        body = text.rstrip("\r\n") if machine.spoken or not text.isspace() else ""
        if body:
            machine.tell(self.event("".join(space) + body if space else body))
            space.clear()
        if len(body) < len(text):
            space.append(text[len(body) :])
            machine.lane = Lane.CLOSED
        else:
            machine.lane, machine.prose, machine.endings = Lane.PROSE, self.event, self.endings
            machine.guard, machine.other_guard = self.guards

    def leave(self, machine: Machine, layout: bool) -> None:
        """Decides on the whitespace that the text ends with."""
        machine.lane = Lane.CLOSED
        if not (space := machine.space):
            return
        if self.event is None:
            machine.events.append(Note("stray", "a message is to no offered tool", "".join(space)))
            machine.take_space()
            machine.forget("dropped")
        elif machine.spoken and not layout:
            machine.tell(self.event("".join(space)))
            space.clear()

    def leave_for(self, machine: Machine, stride: Stride) -> bool:
        self.leave(machine, stride.layout)
        return True
