"""Between markers."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from toolwire.parsing.states.base import Edge, State, skip_space

if TYPE_CHECKING:
    from toolwire.parsing.machine import Machine
    from toolwire.parsing.states.text import Text

_COMMON_LAYOUT = ("", " ", "\n", "\n\n")


class Gap(State):
    """Skips whitespace, then takes a marker, or else falls into a slot."""

    __slots__ = ("after_calls", "closes", "default", "final", "home", "last_closer", "may_close")

    default: Edge | None
    """Leads to the slot."""
    closes: bool
    """The call is complete."""
    may_close: bool
    """The call may go on, but needs no closer."""
    last_closer: str | None
    """The call would be complete but for this marker."""
    after_calls: bool
    """Only the closer of the calls is still to come."""
    final: bool
    """The turn may end here."""
    home: Text | None
    """Outside calls: whose text it is when nothing else matches."""

    def connect(self, edges: dict[str, Edge], held: Iterable[str], suffix: str) -> None:
        super().connect({text.lstrip(): edge for text, edge in edges.items()}, held, suffix)
        prefixes = ("", *self.scanner.prefixes)
        self.prefixes = {space + text for space in _COMMON_LAYOUT for text in prefixes}

    def enter(self, machine: Machine) -> None:
        machine.state = self
        if (self.closes or self.home or self.after_calls) and machine.doubt is None:
            if machine.call and not machine.end_call():
                machine.fail()
            elif self.home:
                machine.settle(self.home)
            elif self.after_calls and machine.out is machine.events:
                machine.forget("marker")

    def read(self, machine: Machine, text: str, position: int, end: int) -> int:
        if (reached := machine.stride(text, position, end)) is not None:
            return reached
        scanner = self.scanner
        start = skip_space(text, position, end).end()
        if end - start <= scanner.longest and (start == end or scanner.may_become(text[start:end])):
            if start - position > 64:
                # A marker of the state that this one may fall back to can start with "\r\n".
                machine.space.append(text[position : start - 2])
                position = start - 2
            return ~position
        if match := scanner.match(text, start, end):
            edge = scanner.meaning(match[0])
            return machine.take(edge, text, position, match.end() if edge.consumes else start)
        if self.default and machine.fall_into(self.default, text[position:start]):
            return start
        machine.fail(text[position])
        return position
