"""What all states have."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Final

from toolwire.events import Event
from toolwire.parsing.scanner import Scanner
from toolwire.syntax import Marker
from toolwire.syntax.paths import Step

if TYPE_CHECKING:
    from toolwire.parsing.machine import Machine
    from toolwire.parsing.strides import Stride

skip_space: Callable[[str, int, int], re.Match[str]] = re.compile(r"[ \t\r\n]*").match  # type: ignore[assignment]


class Lane:
    """What `Parser.feed` may do by itself with a chunk in which no marker can start.

    These are plain numbers because looking up an enum's member costs as much as the rest.
    """

    CLOSED: Final = 0
    PROSE: Final = 1
    RAW_STRING: Final = 2
    RAW_HELD: Final = 3
    JSON_STRING: Final = 4
    LITERAL: Final = 5
    """Takes no chunk itself; see `State.streams`."""


def guards_among(texts: Iterable[str]) -> tuple[str, str]:
    """The characters that texts start with. If there are more than two, "" is in every chunk."""
    initials = sorted({text[:1] for text in texts})
    return (initials[0], initials[-1]) if 0 < len(initials) <= 2 else ("", "")


class Edge:
    """A step of the description, ready to be taken."""

    __slots__ = ("consumes", "eventful", "step", "target")

    def __init__(self, step: Step, target: State) -> None:
        self.step = step
        self.target = target
        self.consumes = isinstance(step.to.item, Marker)
        self.eventful = bool(
            step.ends_call or step.begins_call or step.repairs or step.unmarked or step.draft
        )


class State:
    __slots__ = ("edges", "guards", "prefixes", "scanner", "streams", "stride", "strides")

    stride: Callable[..., re.Match[str] | None]
    """Matches one of `strides`, or as much of one as the text has."""
    strides: dict[int | None, Stride]

    def connect(self, edges: dict[str, Edge], held: Iterable[str], suffix: str) -> None:
        self.edges = edges
        self.streams = False
        """While a lane is open, `stream` takes the chunks that the lane does not."""
        self.scanner = scanner = Scanner(edges, held, suffix)
        self.prefixes = scanner.prefixes
        """Texts that can be held without a look."""
        self.guards = guards_among(text.removeprefix("\n") or text for text in scanner.spellings)
        """In a chunk that has neither, a marker can start only at a last newline."""

    def enter(self, machine: Machine) -> None:
        machine.state = self

    def read(self, machine: Machine, text: str, position: int, end: int) -> int:
        raise NotImplementedError

    def stream(self, machine: Machine, chunk: str) -> list[Event]:
        return machine.release(chunk, 0)

    def leave_for(self, machine: Machine, stride: Stride) -> bool:
        """Does what this state would do at the stride's first marker, or declines."""
        return True
