"""Decides which of a parser's events a client is sent, and when.

A client cannot be told to forget a call, so a call is held back until it is complete or too long
to wait for. One that is dropped while held was never seen, and takes up no index.
"""

from collections.abc import Callable, Iterable, Sequence
from time import monotonic
from typing import Literal

from msgspec import Struct

from toolwire.codecs.jsontext import without_repeats
from toolwire.events import (
    Arguments,
    CallDropped,
    CallEnd,
    CallStart,
    Content,
    Event,
    Finish,
    Note,
    Reasoning,
)
from toolwire.syntax import Ids

DEFAULT_HOLD = 1024
_DEFAULT_IDS = Ids()


class CallDelta(Struct, frozen=True, gc=False):
    """More of a call. Only a call's first delta has its `id` and `name`."""

    index: int
    arguments: str
    id: str | None = None
    name: str | None = None


class Pulse(Struct, frozen=True, gc=False):
    """A sign of life: the model is writing, and all of it is being held."""


Piece = Reasoning | Content | CallDelta | Pulse


def parse_hold(text: str) -> int | None:
    """Read `hold` from a flag or an environment variable."""
    if text == "unlimited":
        return None
    if not text.isdecimal():
        raise ValueError(f"hold must be a number of characters or 'unlimited', not {text!r}")
    return int(text)


class Relay:
    """Turns the events of one reply into the pieces to send.

    `hold` is how many characters of arguments a call may have before it starts to stream: 0
    streams everything, and None never sends part of a call. An id that this reply or `used_ids`
    already has is replaced by `new_id(name, number)`. `on_note` gets every note.
    """

    __slots__ = (
        "_held",
        "_held_size",
        "_hold",
        "_max_calls",
        "_new_id",
        "_on_note",
        "_pulse_seconds",
        "_quiet_since",
        "_repeats_key",
        "_start",
        "_streaming",
        "_used_ids",
        "calls_sent",
        "looping",
    )

    def __init__(
        self,
        *,
        hold: int | None = DEFAULT_HOLD,
        tool_choice: object = "auto",
        parallel: bool = True,
        used_ids: Iterable[str] = (),
        new_id: Callable[[str, int], str] = _DEFAULT_IDS.new,
        on_note: Callable[[Note], object] | None = None,
        pulse_seconds: float = 3.0,
    ) -> None:
        self.calls_sent = 0
        self.looping = False
        self._hold = hold
        self._max_calls = 0 if tool_choice == "none" else None if parallel else 1
        self._used_ids = set(used_ids)
        self._new_id = new_id
        self._on_note = on_note
        self._pulse_seconds = pulse_seconds
        self._quiet_since: float | None = None
        # The open call is held (`_start` is set), streaming, or withheld (neither).
        self._start: CallStart | None = None
        self._streaming = False
        self._held: list[str] = []
        self._held_size = 0
        self._repeats_key = False

    def feed(self, events: Sequence[Event]) -> Sequence[Piece]:
        """Return what to send now, in order. Call it for every chunk, even one with no events."""
        if len(events) == 1:
            # Nearly every token is one event that needs no decision.
            event = events[0]
            if type(event) is Content or type(event) is Reasoning:
                self._quiet_since = None
                return events  # type: ignore[return-value]
            if self._streaming and type(event) is Arguments:
                self._quiet_since = None
                return (CallDelta(self.calls_sent - 1, event.text),)
        pieces: list[Piece] = []
        for event in events:
            if type(event) is Arguments:
                if self._start is not None:
                    self._held.append(event.text)
                    self._held_size += len(event.text)
                    if self._hold is not None and self._held_size > self._hold:
                        pieces.append(self._release(self._start, "".join(self._held)))
                elif self._streaming:
                    pieces.append(CallDelta(self.calls_sent - 1, event.text))
            elif type(event) is Content or type(event) is Reasoning:
                pieces.append(event)
            elif type(event) is CallStart:
                self._begin(event, pieces)
            elif type(event) is CallEnd:
                self._complete(pieces)
            elif type(event) is CallDropped:
                self._start, self._streaming = None, False
            elif type(event) is Note:
                self._note(event)
        if pieces:
            self._quiet_since = None
        elif self._quiet_since is None:
            self._quiet_since = monotonic()
        elif monotonic() - self._quiet_since >= self._pulse_seconds:
            self._quiet_since = None
            pieces.append(Pulse())
        return pieces

    def finish_reason(self, finish: Finish) -> Literal["stop", "length", "tool_calls"]:
        """OpenAI's `finish_reason`, once the parser's last events have been fed."""
        if finish == "length":
            return "length"
        return "tool_calls" if self.calls_sent else "stop"

    def _begin(self, start: CallStart, pieces: list[Piece]) -> None:
        if self.calls_sent == self._max_calls:
            why = "parallel calls are off" if self._max_calls else "tool_choice is none"
            self._note(Note("stray", f"a call was withheld because {why}", start.name))
        elif self._hold == 0:
            pieces.append(self._release(start, ""))
        else:
            self._start, self._held, self._held_size, self._repeats_key = start, [], 0, False

    def _complete(self, pieces: list[Piece]) -> None:
        if self._start is not None:
            arguments = "".join(self._held)
            if self._repeats_key:
                arguments = without_repeats(arguments)
            pieces.append(self._release(self._start, arguments))
        self._streaming = False

    def _release(self, start: CallStart, arguments: str) -> CallDelta:
        call_id, number = start.id, len(self._used_ids)
        while call_id in self._used_ids:
            call_id, number = self._new_id(start.name, number), number + 1
        self._used_ids.add(call_id)
        self._start, self._streaming = None, True
        self.calls_sent += 1
        return CallDelta(self.calls_sent - 1, arguments, call_id, start.name)

    def _note(self, note: Note) -> None:
        if note.kind == "repeated_key":
            self._repeats_key = True
        elif note.kind == "loop":
            self.looping = True
        if self._on_note is not None:
            self._on_note(note)
