"""The parser that users hold."""

from collections.abc import Iterable
from os import PathLike
from typing import Any, Final

from toolwire.codecs.jsontext import escape
from toolwire.codecs.literal import DONE
from toolwire.events import Arguments, Content, Event, Finish, Reasoning
from toolwire.formats import resolve
from toolwire.parsing import lanes
from toolwire.parsing.automaton import automaton
from toolwire.parsing.doubts import Doubts
from toolwire.parsing.driver import Driver
from toolwire.parsing.lanes import CLOSED, Lane
from toolwire.parsing.machine import Machine, Rules
from toolwire.parsing.offer import Offer
from toolwire.parsing.padding import Padding
from toolwire.parsing.pending import Pending
from toolwire.parsing.start import starts_in_reasoning
from toolwire.parsing.states import FreeText, LiteralValue, RawValue
from toolwire.syntax import Format

Flag = bool | Any
"""Anything that is true or false. Compiled code would take nothing but a bool for `bool`."""
_SHORT: Final = 48
"""Characters up to which looking each one up is quicker than a search."""


def new_driver(format: Format, rules: Rules, reasoning_open: bool, traced: bool) -> Driver:
    states = automaton(format)
    start = states.start_in_reasoning if reasoning_open else states.start
    return Driver(states, rules, start, Pending(0, traced), Doubts({}))


class Parser:
    """Reads one reply as it is written.

    `prompt`, or only its tail, says whether the reply starts inside reasoning; so does
    `reasoning_open`. With neither, it starts as the family's template has it by default.
    Without `read_calls`, as for a request that allows none, their markup stays text. Without
    `rescue`, as for a request that asks for a JSON answer, only the format's own calls count.
    """

    def __init__(
        self,
        format: str | PathLike[str] | Format,
        tools: Iterable[Any] | None = None,
        *,
        prompt: str | None = None,
        reasoning_open: Flag | None = None,
        read_calls: Flag = True,
        rescue: Flag = True,
    ) -> None:
        format = resolve(format)
        if reasoning_open is None:
            by_default = prompt is None and format.reasoning_open
            reasoning_open = starts_in_reasoning(format, prompt) if prompt else by_default
        rules = Rules(Offer(tools), bool(read_calls), bool(rescue))
        self._driver = new_driver(format, rules, bool(reasoning_open), False)
        self._machine = self._driver.machine
        self._padding = Padding(self._machine.automaton.end_tokens)
        self._finished = False
        self._lane = CLOSED
        self._held = ""
        """Text that the driver has yet to be given."""
        self._passed: list[str] = []
        """Text of a value that a lane has passed on, and that the driver has yet to hear of."""
        self._index = 0
        self._sent: list[str] = []

    def feed(self, chunk: str) -> list[Event]:
        """The events that this much more text decides."""
        if self._held:
            chunk, self._held = self._held + chunk, ""
        lane = self._lane
        kind = lane.kind
        # Most chunks end here. A lane gives what the machine would, without its steps.
        if kind and 0 < len(chunk) < _SHORT and lane.guards.isdisjoint(chunk):
            if kind <= lanes.REASONING:
                if chunk[-1] > " ":
                    return [Content(chunk) if kind == lanes.CONTENT else Reasoning(chunk)]
            elif kind <= lanes.RAW_STRING:
                self._passed.append(chunk)
                self._sent.append(chunk)
                return [Arguments(self._index, chunk)]
            elif kind == lanes.RAW_HELD:
                self._passed.append(chunk)
                return []
            elif kind == lanes.WORD:
                self._held = chunk
                return []
        elif chunk in lane.undecided:
            self._held = chunk
            return []
        elif not chunk or kind in (lanes.NOTHING, lanes.WORD):
            return self._read(chunk)
        elif lane.veto.compiled().search(chunk) is not None:
            is_literal = isinstance(self._machine.state, LiteralValue)
            if is_literal and not self._padding.may_end(chunk):
                return self._pass_literal(chunk)
            return self._read(chunk)
        return self._pass(lane, chunk)

    def finish(self, reason: Finish = "stop") -> list[Event]:
        """The last events. `reason` is "length" if the model did not end its turn."""
        check_finish(reason)
        if self._finished:
            return []
        self._catch_up()
        text = self._padding.strip(self._held) + self._padding.finish(reason == "stop")
        self._finished, self._lane, self._held = True, CLOSED, ""
        return self._driver.finish(text, reason)

    def _pass(self, lane: Lane, chunk: str) -> list[Event]:
        """Passes a chunk, but for an end that may be layout or the start of a marker."""
        kind = lane.kind
        if kind == lanes.LITERAL:
            return self._read(chunk) if chunk[-1] in lane.initials else self._pass_literal(chunk)
        is_prose = kind <= lanes.REASONING or kind == lanes.NEAR_QUOTE
        body = chunk[:-1] if chunk[-1] in lane.initials else chunk
        if is_prose:
            # Spaces before a marker are layout only if they start a line.
            bare = body.rstrip()
            body = body if len(body) < len(chunk) and not body[len(bare) :].strip(" ") else bare
        elif lane.holds_newlines:
            body = body.rstrip("\r\n")
        if len(chunk) - len(body) > _SHORT:
            return self._read(chunk)
        self._held = chunk[len(body) :]
        if not body:
            return []
        if is_prose:
            prose = self._machine.prose
            if kind == lanes.NEAR_QUOTE or "`" in body or "~" in body or body[-1] == " ":
                prose.quotes.read(body)
                self._lane = _open_lane(self._machine)
            return [Content(body) if prose.home.is_answer else Reasoning(body)]
        self._passed.append(body)
        if kind == lanes.RAW_HELD:
            return []
        json = escape(body) if kind == lanes.RAW_STRING else body
        self._sent.append(json)
        return [Arguments(self._index, json)]

    def _pass_literal(self, chunk: str) -> list[Event]:
        call, slot = self._machine.call, self._machine.state
        assert call is not None and isinstance(slot, LiteralValue)
        reader = call.value.reader
        assert reader is not None
        stop = reader.read(chunk, 0, len(chunk))
        self._passed.append(chunk[:stop])
        if stop < len(chunk) or reader.expect >= DONE:
            return self._read(chunk[stop:])
        self._lane = slot.lane_for(reader)
        if json := reader.take():
            self._sent.append(json)
            return [Arguments(self._index, json)]
        return []

    def _read(self, chunk: str) -> list[Event]:
        if self._finished:
            raise RuntimeError("the parser is finished; a new reply needs a new Parser")
        machine = self._machine
        if self._passed:
            self._catch_up()
        events = self._driver.read(self._padding.strip(chunk))
        if self._padding.holding:
            self._lane = CLOSED
        else:
            self._held, self._lane = machine.pending.give_back(), _open_lane(machine)
            self._index, self._sent = machine.outbox.unclosed, machine.outbox.sent
        return events

    def _catch_up(self) -> None:
        self._machine.pending.pass_over("".join(self._passed))
        self._passed.clear()


def check_finish(reason: object) -> None:
    if reason not in ("stop", "length"):
        raise ValueError(f'finish is "stop" or "length", not {reason!r}')


def _open_lane(machine: Machine) -> Lane:
    state, call = machine.state, machine.call
    if isinstance(state, FreeText):
        if not machine.prose.may_stream():
            return CLOSED
        return state.lane if machine.prose.quotes.is_idle() else state.lane_near_quote
    if machine.outbox.withholding:
        return CLOSED
    if isinstance(state, RawValue):
        if call is None or not call.started:
            return CLOSED
        return state.lane if call.value.streaming else state.holding_lane
    if isinstance(state, LiteralValue):
        reader = call.value.reader if call is not None and call.value.streaming else None
        return CLOSED if reader is None or machine.outbox.unclosed < 0 else state.lane_for(reader)
    return state.lane
