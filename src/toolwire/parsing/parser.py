"""The parser that users hold."""

from collections.abc import Iterable
from typing import Any

from toolwire.codecs.jsontext import escape
from toolwire.events import Content, Event, Finish, Reasoning
from toolwire.formats import resolve
from toolwire.parsing import lanes
from toolwire.parsing.automaton import automaton
from toolwire.parsing.doubts import Doubts
from toolwire.parsing.lanes import CLOSED, Lane
from toolwire.parsing.machine import Machine, Rules
from toolwire.parsing.offer import Offer
from toolwire.parsing.padding import Padding
from toolwire.parsing.pending import Pending
from toolwire.parsing.start import starts_in_reasoning
from toolwire.parsing.states import LiteralValue, RawValue, Text
from toolwire.parsing.turn import Turn
from toolwire.syntax import Format


def new_turn(format: Format, rules: Rules, reasoning_open: bool, traced: bool) -> Turn:
    states = automaton(format)
    start = states.start_in_reasoning if reasoning_open else states.start
    return Turn(states, rules, start, Pending(0, traced), Doubts({}))


class Parser:
    """Reads one reply as it is written.

    `prompt`, or only its tail, says whether the reply starts inside reasoning; so does
    `reasoning_open`. With neither, it starts as the family's template has it by default.
    Without `read_calls`, as for a request that allows none, their markup stays text. Without
    `rescue`, as for a request that asks for a JSON answer, only the format's own calls count.
    """

    def __init__(
        self,
        format: str | Format,
        tools: Iterable[Any] | None = None,
        *,
        prompt: str | None = None,
        reasoning_open: bool | None = None,
        read_calls: bool = True,
        rescue: bool = True,
    ) -> None:
        format = resolve(format)
        if reasoning_open is None:
            by_default = prompt is None and format.reasoning_open
            reasoning_open = starts_in_reasoning(format, prompt) if prompt else by_default
        rules = Rules(Offer(tools), read_calls, rescue)
        self._turn = new_turn(format, rules, reasoning_open, False)
        self._pending = self._turn.machine.pending
        self._outbox = self._turn.machine.outbox
        self._padding = Padding(self._turn.machine.automaton.end_tokens)
        self._lane = CLOSED
        self._finished = False

    def feed(self, chunk: str) -> list[Event]:
        """The events that this much more text decides."""
        lane, pending = self._lane, self._pending
        kind = lane.kind
        text = pending.text + chunk
        if not (kind and text and lane.passes(text)):
            return self._read(chunk)

        # Most chunks come this far. They give what the machine would, without its steps.
        if kind == lanes.JSON_STRING:
            pending.pass_value(text, "")
            return self._outbox.stream(text)
        # Whitespace at the end may be layout, or the start of a marker.
        body = text.rstrip() if kind <= lanes.REASONING else text.rstrip("\r\n")
        if not body:
            return self._read(chunk) if len(text) > 32 else self._hold(chunk)
        if kind <= lanes.REASONING:
            pending.pass_prose(body, text[len(body) :])
            return [Content(body) if kind == lanes.CONTENT else Reasoning(body)]
        pending.pass_value(body, text[len(body) :])
        return self._outbox.stream(escape(body)) if kind == lanes.RAW_STRING else []

    def finish(self, reason: Finish = "stop") -> list[Event]:
        """The last events. `reason` is "length" if the model did not end its turn."""
        check_finish(reason)
        if self._finished:
            return []
        self._finished, self._lane = True, CLOSED
        return self._turn.finish(self._padding.finish(reason == "stop"), reason)

    def _hold(self, chunk: str) -> list[Event]:
        self._pending.extend(chunk)
        return []

    def _read(self, chunk: str) -> list[Event]:
        if self._finished:
            raise RuntimeError("the parser is finished; a new reply needs a new Parser")
        events = self._turn.read(self._padding.strip(chunk))
        self._lane = CLOSED if self._padding.holding else _open_lane(self._turn.machine)
        return events


def check_finish(reason: object) -> None:
    if reason not in ("stop", "length"):
        raise ValueError(f'finish is "stop" or "length", not {reason!r}')


def _open_lane(machine: Machine) -> Lane:
    state, call = machine.state, machine.call
    if isinstance(state, Text):
        return state.lane if machine.prose.may_stream() else CLOSED
    if call is None or machine.outbox.withholding or not call.started:
        return CLOSED
    if isinstance(state, RawValue):
        return state.streaming_lane if call.value.streaming else state.holding_lane
    reader = call.value.reader
    if isinstance(state, LiteralValue) and call.value.streaming and reader is not None:
        return CLOSED if reader.is_deferring() else state.lanes.get(reader.quote, CLOSED)
    return CLOSED
