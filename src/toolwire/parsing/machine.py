"""The one machine that reads reasoning, content and calls, whole or in chunks.

It reads forward only. Markup is kept in `raw` until it is clear what it was, and when the text
stops fitting, `fail` takes back the latest guess and reading goes on from the same point:

- A raw value's closer is in *doubt* until the call goes on. If it doesn't, the closer was data.
- Markup is an *attempt* until its call ends. If it can't, the markup was prose.
- Calls in reasoning are a *draft*, and their events are withheld, unless the turn ends with them.
"""

from __future__ import annotations

from collections.abc import Callable

from msgspec import Struct

from toolwire.events import CallDropped, CallEnd, Content, Event, Note, Reasoning
from toolwire.parsing.automaton import Automaton
from toolwire.parsing.call import OpenCall
from toolwire.parsing.offer import NO_SIGNATURE, Offer
from toolwire.parsing.states import Edge, Gap, Lane, RawValue, State, Text, WordState
from toolwire.syntax import Unmarked

CALL_LOOP = 128
"""Times one identical call comes in a reply before that is reported as a loop."""
MISSING_CLOSER = "the closer of the calls is missing"
_AFTER_DRAFT = 256
"""Whitespace that may follow the closer of a reasoning block which ends with the turn's calls."""


class Doubt(Struct):
    value: RawValue
    start: int
    """The first piece of `raw` that is not the value's."""
    repairs: int
    guessed: bool
    """There was no closer, only a tag that could follow one."""


class Machine:
    __slots__ = (
        "answered", "automaton", "call", "call_end", "calls", "doubt", "draft", "endings",
        "events", "format", "guard", "held", "home", "identical", "index", "lane", "may_scan",
        "offer", "other_guard", "out", "prose", "raw", "read_calls", "released", "repairs",
        "space", "spoken", "state", "striding", "unclosed", "unmarked", "weak",
    )  # fmt: skip

    def __init__(self, automaton: Automaton, offer: Offer, in_reasoning: bool, read_calls: bool):
        self.automaton = automaton
        self.format = automaton.format
        self.offer = offer
        self.read_calls = read_calls
        start = automaton.start_in_reasoning if in_reasoning else automaton.start
        self.state: State = start
        self.home: Text = start.home or automaton.content
        """Whose text a failed attempt becomes."""

        # Text that is not accounted for yet, from the oldest to the newest.
        self.raw: list[str] = []
        self.space: list[str] = []
        """Whitespace that is layout if a marker follows."""
        self.held = ""
        """What no state can decide on without more."""

        self.events: list[Event] = []
        self.out = self.events
        """Where a call's events go: another list while they are withheld."""
        self.spoken = False
        """The prose since the last markup is more than whitespace."""
        self.answered = False

        self.call: OpenCall | None = None
        self.calls = 0
        self.released = 0
        """While events are withheld, the number of calls that began before."""
        self.unclosed: int | None = None
        """The call that the caller has seen start, but not end."""
        self.call_end = 0
        """Where the last complete call ends in `raw`."""
        self.identical: dict[int, int] = {}

        self.doubt: Doubt | None = None
        self.repairs: list[str] = []
        self.unmarked: Unmarked | None = None
        self.weak = False
        """The attempt began without a proper opener."""
        self.draft = False

        # Shortcuts. None of them changes a result.
        self.lane: int = Lane.CLOSED
        self.index = 0
        self.guard = self.other_guard = self.endings = ""
        self.prose: Callable[[str], Event] = Content
        self.striding = self.may_scan = True

    def run(self, text: str, position: int = 0) -> None:
        end = len(text)
        while 0 <= position < end:
            if self.draft and self.home.event is Reasoning:
                position = self._read_draft(text, position, end)
            else:
                position = self.state.read(self, text, position, end)
        self.held = text[~position:] if position < 0 else ""

    def release(self, text: str, position: int) -> list[Event]:
        """Reads the rest of `text`, and hands over the events so far."""
        if position < 0:
            self.held = text[~position:]
        elif position < len(text):
            self.run(text, position)
        released = self.events[:]
        self.events.clear()
        return released

    # Going forward

    def stride(self, text: str, position: int, end: int) -> int | None:
        """As `State.read`, if a stride can be taken or is under way here."""
        state = self.state
        if self.striding and (match := state.stride(text, position, end)):
            if (stride := state.strides.get(match.lastindex)) is None:
                return ~position
            if stride.take(self, match):
                return match.end()
        return None

    def take(self, edge: Edge, text: str, start: int, stop: int) -> int:
        """Follows an edge over `text[start:stop]`."""
        doubt = self.doubt
        goes_on = doubt and (edge.step.ends_call or (edge.step.is_tag and not doubt.guessed))
        if (goes_on and not self.confirm()) or (edge.eventful and not self._apply(edge)):
            self.fail()
            return start
        if self.space:
            self.take_space()
        self.raw.append(text[start:stop])
        edge.target.enter(self)
        return stop

    def fall_into(self, edge: Edge, space: str) -> bool:
        """Follows an edge that has no marker, after `space`. Returns whether it could."""
        target, layout = edge.target, edge.step.layout
        if self.doubt and not (isinstance(target, WordState) and target.role == "key"):
            return False
        if edge.eventful and not self._apply(edge):
            return False
        space = "".join(self.space) + space
        self.space.clear()
        if isinstance(target, Text):
            kept = target.kept(self, space, layout)
        else:
            kept = space if isinstance(target, RawValue) and not layout else ""
        if len(space) > len(kept):
            self.raw.append(space[: len(space) - len(kept)])
        target.enter(self)
        if kept:
            (target.data if isinstance(target, RawValue) else self.home.say)(self, kept)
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
        if not self.raw:
            self.weak = bool(step.repairs or step.unmarked or self.unmarked)
        self.unmarked = step.unmarked or self.unmarked
        self.repairs += step.repairs
        if step.begins_call:
            self.begin_call()
        return True

    def take_space(self) -> None:
        self.raw += self.space
        self.space.clear()

    def tell(self, prose: Reasoning | Content) -> None:
        self.events.append(prose)
        self.spoken = True
        if isinstance(prose, Content):
            self.answered = True

    def forget(self, meaning: str) -> None:
        """Lets go of `raw`, now that it is known to be a "call", a "marker" or "dropped"."""
        self.raw.clear()

    def settle(self, home: Text) -> None:
        """All markup so far has been read, and what follows may be prose."""
        if self.draft:
            return
        if self.out is not self.events:
            self.events += self.out
            self.out, self.unclosed, self.call_end = self.events, None, 0
            self.forget("call")
        if self.repairs:
            self._report_repairs()
        if self.raw:
            self.forget("marker")
        self.home, self.spoken, self.unmarked, self.weak = home, False, None, False

    # Calls

    def begin_call(self) -> OpenCall:
        call = self.call = OpenCall(self, NO_SIGNATURE)
        return call

    def number_call(self) -> int:
        index, self.calls = self.calls, self.calls + 1
        if self.out is self.events:
            self.unclosed = self.index = index
            if self.home is not self.automaton.content:
                self.home, self.spoken = self.automaton.content, False
        return index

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

        identity = hash((call.name, call.digest))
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
        raw = "".join(self.raw if self.out is self.events else self.raw[self.call_end :])
        self.out += [Note("repaired", why, raw) for why in dict.fromkeys(self.repairs)]
        self.repairs.clear()

    # Guesses, and taking them back

    def close_in_doubt(self, value: RawValue, edge: Edge, text: str, start: int, stop: int) -> int:
        self.lane = Lane.CLOSED
        self.doubt = Doubt(value, len(self.raw), len(self.repairs), not edge.consumes)
        self.repairs += edge.step.repairs
        self.raw.append(text[start:stop])
        edge.target.enter(self)
        return stop

    def confirm(self) -> bool:
        """The call went on, so the closer was one. Returns whether the value can be read."""
        assert self.doubt
        doubt, self.doubt = self.doubt, None
        return doubt.value.finish(self, doubt.start)

    def fail(self, next_char: str = "") -> None:
        """The text does not go on as the description says: take back the latest guess."""
        self.lane = Lane.CLOSED
        self.take_space()
        if doubt := self.doubt:
            text = "".join(self.raw[doubt.start :])
            del self.raw[doubt.start :], self.repairs[doubt.repairs :]
            self.state, self.doubt = doubt.value, None
            doubt.value.data(self, text)
            return

        text = "".join(self.raw)
        if self.read_calls and not self.draft:
            self._report_failure(text.strip(), next_char)
        if self.out is not self.events:
            self.out, self.calls = self.events, self.released
        self.state, self.draft, self.call_end = self.home, False, 0
        self.call, self.unmarked, self.weak = None, None, False
        self.repairs.clear()
        self.raw.clear()
        if text:
            self.home.say(self, text)

    def _report_failure(self, markup: str, next_char: str) -> None:
        quoted = next_char in ("`", "'", '"') and markup in self.format.markers
        if self.unclosed is not None or (markup and not (self.weak or quoted)):
            self.drop(Note("malformed", "a call cannot be read, and stays text", markup))
        elif self.calls and not markup and self.call is None:
            state = self.state.then if isinstance(self.state, WordState) else self.state
            if isinstance(state, Gap) and not state.final:
                self.events.append(Note("repaired", MISSING_CLOSER))

    def drop(self, note: Note) -> None:
        if self.unclosed is not None:
            self.events.append(CallDropped(self.unclosed))
            self.unclosed = None
        self.events.append(note)

    def _withhold(self) -> None:
        if self.out is self.events:
            self.out, self.released = [], self.calls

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
        if end - stop <= _AFTER_DRAFT:
            rest = text[stop:end].lstrip()
            if not rest or self.automaton.turn_ends.may_become(rest):
                return ~position
        self.doubt = None
        self.fail()
        return position
