"""The one machine that reads reasoning, content and calls, whole or in chunks.

It reads forward only. Markup is kept in `raw` until it is clear what it was, and when the text
stops fitting, `fail` takes back the latest guess and reading goes on from the same point:

- A raw value's closer is in *doubt* until the call goes on. If it doesn't, the closer was data.
- Markup is an *attempt* until its call ends. If it can't, the markup was prose.
- Calls in reasoning are a *draft*, and their events are withheld, unless the turn ends with them.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from toolwire.codecs.jsontext import quote
from toolwire.codecs.literal import LiteralReader
from toolwire.codecs.typed import TooDeep, unescape
from toolwire.events import CallDropped, CallEnd, Content, Event, Note, Reasoning
from toolwire.parsing.automaton import Automaton
from toolwire.parsing.call import OpenCall
from toolwire.parsing.offer import Offer
from toolwire.parsing.states import (
    CLOSED,
    JSON_STRING,
    PROSE,
    RAW_HELD,
    RAW_STRING,
    Edge,
    Gap,
    LiteralValue,
    RawValue,
    State,
    Text,
    WordState,
)
from toolwire.syntax import Elements, Raw, Unmarked, Word

CALL_LOOP = 128
"""Times one identical call comes in a reply before that is reported as a loop."""
_AFTER_DRAFT = 256
"""Whitespace that may follow the closer of a reasoning block which ends with the turn's calls."""


class Doubt(NamedTuple):
    value: RawValue
    start: int
    """The first piece of `raw` that is not the value's."""
    repairs: int
    guessed: bool
    """There was no closer, only a tag that could follow one."""


class Machine:
    # Defaults stand here so that a new parser costs next to nothing.
    held = ""
    """The end of the text, which no state can decide on yet."""
    lane = CLOSED
    guard = other_guard = ""

    spoken = False
    """The prose since the last markup is more than whitespace."""
    answered = False
    read_calls = True

    call: OpenCall | None = None
    calls = 0
    unclosed: int | None = None
    """The call that the caller has seen start, but not end."""
    unmarked: Unmarked | None = None
    arguments_start = arguments_end = 0
    call_end = 0
    """Where the last complete call ends in `raw`."""

    value_start = 0
    streaming = False
    entities = False
    depth = 0
    doubt: Doubt | None = None
    reader: LiteralReader | None = None
    held_literal: list[str] | None = None
    may_scan = True

    draft = False
    calls_before_withholding = 0

    def __init__(self, automaton: Automaton, tools: Iterable[Any] | None, in_reasoning: bool):
        self.automaton = automaton
        self.format = automaton.format
        self.offer = Offer(tools)
        start = automaton.start_in_reasoning if in_reasoning else automaton.start
        self.state: State = start
        self.home: Text = start.home or automaton.content
        """Whose text a failed attempt becomes."""
        self.events: list[Event] = []
        self.out = self.events
        """Where a call's events go: another list while they are withheld."""
        self.raw: list[str] = []
        self.space: list[str] = []
        """Whitespace that is layout if a marker follows."""
        self.repairs: list[str] = []
        self.identical: dict[int, int] = {}

    def run(self, text: str) -> None:
        position, end = 0, len(text)
        self.lane = CLOSED
        while 0 <= position < end:
            if self.draft and self.home.event is Reasoning:
                position = self._read_draft(text, position, end)
            else:
                position = self.state.read(self, text, position, end)
        self.held = text[~position:] if position < 0 else ""

    # Steps

    def take(self, edge: Edge, text: str, start: int, stop: int) -> int:
        """Follows an edge over `text[start:stop]`."""
        if self.doubt and (edge.step.ends_call or (edge.sure and not self.doubt.guessed)):
            if not self.close_value():
                return start
        if edge.eventful and not self._apply(edge):
            self.fail()
            return start
        if self.space:
            self._take_space()
        self.raw.append(text[start:stop])
        edge.target.enter(self)
        return stop

    def fall_into(self, edge: Edge, space: str) -> bool:
        """Follows an edge that has no marker, after `space`. Returns whether it could."""
        target = edge.target
        if self.doubt and not (isinstance(target, WordState) and target.role == "key"):
            return False
        if edge.eventful and not self._apply(edge):
            return False
        if self.space:
            space = "".join(self.space) + space
            self.space.clear()

        kept = ""
        if isinstance(target, Text):
            # After earlier content, a newline may be all that keeps two sentences apart.
            is_layout = edge.step.layout and not (self.answered and target.event is Content)
            kept = space[space.rfind("\n") + 1 :] if is_layout else space
        elif isinstance(target, RawValue) and not edge.step.layout:
            kept = space
        if len(space) > len(kept):
            self.raw.append(space[: len(space) - len(kept)])
        target.enter(self)
        if kept:
            (self.data if isinstance(self.state, RawValue) else self.say)(kept)
        return True

    def _apply(self, edge: Edge) -> bool:
        step = edge.step
        if step.ends_call and self.call:
            self.repairs += step.last_repairs
            if not self.end_call():
                return False
        if step.draft:
            self.draft = True
            self._withhold()
        if step.unmarked:
            self.unmarked = step.unmarked
        self.repairs += step.repairs
        if step.begins_call:
            self.call = OpenCall(self)
            self.arguments_start = self.arguments_end = 0
        return True

    def _take_space(self) -> None:
        self.raw += self.space
        self.space.clear()

    def forget(self, meaning: str) -> None:
        """Lets go of `raw`, now that it is known to be a "call", a "marker" or "dropped"."""
        self.raw.clear()

    def settle(self, home: Text) -> None:
        """All markup so far has been read, and what follows may be prose."""
        if self.draft:
            return
        if self.out is not self.events:
            self._release()
        if self.repairs:
            self._report_repairs()
        if self.raw:
            self.forget("marker")
        self.home, self.spoken, self.unmarked = home, False, None

    def fail(self, next_char: str = "") -> None:
        """The text does not go on as the description says: take back the latest guess."""
        self.lane = CLOSED
        if self.doubt:
            self._retract()
            return
        meant = self._is_meant(next_char)
        self._take_space()
        raw = "".join(self.raw)
        if self.draft or not self.read_calls:
            pass
        elif self.unclosed is not None or meant:
            self.drop(Note("malformed", "a call cannot be read, and stays text", raw.strip()))
        elif not raw.strip() and self.calls and self.call is None and self._in_section():
            self.events.append(Note("repaired", "the closer of the calls is missing"))
        self._abandon()
        self.raw.clear()
        if raw:
            self.say(raw)

    def _is_meant(self, next_char: str) -> bool:
        """Whether failed markup began with a proper opener that is not in quotes."""
        markup = "".join(self.raw).strip()
        quoted = next_char in ("`", "'", '"') and markup in self.format.markers
        return bool(markup) and not (self.unmarked or self.repairs or quoted)

    def _in_section(self) -> bool:
        state = self.state.then if isinstance(self.state, WordState) else self.state
        return isinstance(state, Gap) and not state.final

    def drop(self, note: Note) -> None:
        if self.unclosed is not None:
            self.events.append(CallDropped(self.unclosed))
            self.unclosed = None
        self.events.append(note)

    def _abandon(self) -> None:
        if self.out is not self.events:
            self.out, self.calls = self.events, self.calls_before_withholding
        self.state = self.home
        self.call = self.unmarked = None
        self.draft, self.call_end = False, 0
        self.repairs.clear()

    # Prose

    def say(self, text: str) -> None:
        home = self.home
        if home.event is None:
            self.space.append(text)
            return
        body = text.rstrip("\r\n") if self.spoken or not text.isspace() else ""
        rest = text[len(body) :]
        if body:
            if self.space:
                body = "".join(self.space) + body
                self.space.clear()
            self.tell(body)
        if rest:
            self.space.append(rest)
            self.lane = CLOSED
        elif self.state is home:
            self.lane = PROSE
            self.guard, self.other_guard = home.guards

    def tell(self, text: str) -> None:
        event = self.home.event
        assert event
        self.events.append(event(text))
        self.spoken = True
        if event is Content:
            self.answered = True

    def leave_prose(self, layout: bool) -> None:
        """Decides on the whitespace that the prose ends with."""
        self.lane = CLOSED
        if not self.space:
            return
        if self.home.event is None:
            self._take_space()
            self.events.append(Note("stray", "a message is to no offered tool", "".join(self.raw)))
            self.forget("dropped")
        elif self.spoken and not layout:
            self.tell("".join(self.space))
            self.space.clear()

    # Calls

    def odd_words(self, role: str) -> Sequence[str]:
        if role in ("key", "key again") and self.call:
            return self.call.signature.odd_keys
        return self.offer.odd_names() if role in ("name", "name again") else ()

    def word(self, word: Word, text: str) -> bool:
        """Takes a name, id or key. Returns whether it fits."""
        role, call = word.role, self.call
        if word.spelling != "json" and (bare := text.strip()) != text:
            text = text if text in self.odd_words(role) else bare
        if role == "stray" and text:
            self.out.append(Note("stray", "text stands between the markers of the calls", text))
        if call is None:
            return True
        if role == "key":
            if not (text or word.spelling == "json"):
                return False
            if self.doubt:
                if self.doubt.guessed and not call.expects(text):
                    return False
                if not self.close_value():
                    return False
            call.set_key(text)
            self.arguments_start = self.arguments_start or len(self.raw)
        elif role == "key again":
            if call.key is None:
                call.set_key(text)
            return call.key == text
        elif role == "header":
            call.header = text
        elif role == "id":
            call.id = text
        elif role in ("name", "named id"):
            return call.set_name(word, text)
        return True

    def number_call(self) -> int:
        if self.out is self.events:
            self.unclosed = self.calls
            if self.home is not self.automaton.content:
                self.home, self.spoken = self.automaton.content, False
        self.calls += 1
        return self.calls - 1

    def end_call(self) -> bool:
        call = self.call
        assert call
        if not call.complete():
            return False
        if self.unmarked and self.unmarked.all_or_none:
            self._withhold()
        if self.repairs:
            self._report_repairs()
        call.write("{}" if call.separator == "{" else "}")
        self.out.append(CallEnd(call.index))
        self.call = None

        arguments = "".join(self.raw[self.arguments_start : self.arguments_end])
        identity = hash((call.name, arguments))
        count = self.identical[identity] = self.identical.get(identity, 0) + 1
        if count == CALL_LOOP:
            message = f"the reply has one call {CALL_LOOP} times"
            self.events.append(Note("loop", message, call.name or ""))
        if self.out is self.events:
            self.unclosed, self.spoken = None, False
            self.forget("call")
        self.call_end = len(self.raw)
        return True

    def _report_repairs(self) -> None:
        # Withheld markup piles up, and quoting all of it for each call would be quadratic.
        raw = "".join(self.raw) if self.out is self.events else ""
        self.out += [Note("repaired", why, raw) for why in dict.fromkeys(self.repairs)]
        self.repairs.clear()

    # Values

    def open_raw(self, node: Raw | Elements) -> None:
        assert self.call
        self.value_start = len(self.raw)
        self.streaming = self.call.open_raw(node)
        self.entities = isinstance(node, Raw) and node.entities
        self._open_raw_lane()

    def _open_raw_lane(self) -> None:
        if self.out is self.events:
            self.lane = RAW_STRING if self.streaming else RAW_HELD
            self.guard, self.other_guard = self.state.guards

    def data(self, text: str) -> None:
        """Takes more of a raw value."""
        self.raw.append(text)
        if self.streaming and self.call:
            self.call.write(quote(unescape(text) if self.entities else text)[1:-1])
        self._open_raw_lane()

    def close_in_doubt(self, value: RawValue, edge: Edge, text: str, start: int, stop: int) -> int:
        self.lane = CLOSED
        self.doubt = Doubt(value, len(self.raw), len(self.repairs), not edge.consumes)
        self.repairs += edge.step.repairs
        self.raw.append(text[start:stop])
        edge.target.enter(self)
        return stop

    def _retract(self) -> None:
        assert self.doubt
        (self.state, start, repairs, _), self.doubt = self.doubt, None
        self._take_space()
        text = "".join(self.raw[start:])
        del self.raw[start:], self.repairs[repairs:]
        self.data(text)

    def close_value(self) -> bool:
        """The call went on, so the closer was one. Fails the call if the value is unreadable."""
        assert self.doubt and self.call
        doubt, self.doubt = self.doubt, None
        self.arguments_end = doubt.start
        try:
            pieces = self.raw[self.value_start : doubt.start]
            self.call.close_raw(doubt.value.node, pieces, self.streaming)
        except TooDeep:
            self.fail()
            return False
        return True

    def open_literal(self, state: LiteralValue) -> None:
        call = self.call
        assert call
        self.value_start = len(self.raw)
        if call.id is not None or not state.id_may_follow:
            call.start()
        if call.key is None or call.may_be_wrapper():
            self.held_literal = []
        else:
            self.held_literal = None
            call.begin(call.key)

    def literal(self, json: str) -> None:
        """Takes more of a literal, as JSON."""
        if self.held_literal is not None:
            self.held_literal.append(json)
        elif json and self.call:
            self.call.write(json)

    def open_json_lane(self, closer: str) -> None:
        if self.held_literal is None and self.unclosed is not None and self.out is self.events:
            self.lane, self.guard, self.other_guard = JSON_STRING, '"', closer

    def close_literal(self, state: LiteralValue, repaired: bool) -> None:
        call = self.call
        assert call
        self.lane = CLOSED
        self.arguments_end = len(self.raw)
        if repaired:
            self.repairs.append("a value is not spelled as the format spells it")
        if self.held_literal is not None:
            json = "".join(self.held_literal)
            if state.packed:
                self.arguments_start = self.arguments_start or self.value_start
                if not call.unpack(json):
                    self.fail()
                    return
            elif call.key is not None:
                call.add(call.key, json)
            elif json[0] == "{" or call.header in call.signature.keys:
                self.fail()  # To skip this member would be to run the call without its arguments.
                return
        call.key = None
        state.then.enter(self)

    # Drafts

    @property
    def withholding(self) -> bool:
        return self.out is not self.events

    def _withhold(self) -> None:
        if self.out is self.events:
            self.out, self.calls_before_withholding = [], self.calls

    def _release(self) -> None:
        self.events += self.out
        self.out, self.unclosed, self.call_end = self.events, None, 0
        self.forget("call")

    def _read_draft(self, text: str, position: int, end: int) -> int:
        """Reads up to the block's closer, which ends a draft wherever it stands."""
        start, stop, closer = self.automaton.reasoning_closers.next(text, position, end)
        while 0 <= position < start:
            position = self.state.read(self, text, position, start)
        if position < 0:
            position = ~position
        if not self.draft:
            return position
        if not closer:
            return ~position
        if end - stop <= _AFTER_DRAFT and self.is_turn_end(text[stop:end].lstrip()):
            return ~position
        self.doubt = None
        self.fail()
        return position

    def is_turn_end(self, text: str) -> bool:
        return not text or self.automaton.turn_ends.may_become(text)
