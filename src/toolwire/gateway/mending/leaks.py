"""Finds calls that an endpoint left in its text, without knowing their format.

Text passes until it has some format's markup. From there a parser of each such format reads along,
and text passes only as far as all of them take it for prose. What is still held when the turn ends
is replaced by the best reading, or passes as it came if no reading has a call.
"""

from contextlib import suppress

from toolwire.events import (
    CallDropped,
    CallEnd,
    CallStart,
    Content,
    Event,
    Finish,
    Note,
    Reasoning,
)
from toolwire.gateway.mending.dialects import Dialects
from toolwire.message import Message
from toolwire.parsing import Parser
from toolwire.rendering import render
from toolwire.syntax import Format
from toolwire.tools import Tools


class _Reading:
    """One format's view. Formats differ on whitespace, so places are counted without it."""

    def __init__(self, format: Format, tools: Tools, rescues: bool) -> None:
        self.format = format
        self.parser = Parser(format, tools, reasoning_open=False, rescue=rescues)
        self.marked = False
        """The text has one of the format's markers. Without one, only offered tools count."""
        self.events: list[Event] = []
        self.prose = 0
        """How much it has read as prose before its first call."""
        self.names: list[str] = []
        self.in_call = self.looping = False

    def take(self, events: list[Event]) -> None:
        self.events += events
        for event in events:
            if type(event) is Content or type(event) is Reasoning:
                self.prose += 0 if self.names else _weight(event.text)
            elif type(event) is CallStart:
                self.names.append(event.name)
                self.in_call = True
            elif type(event) is CallEnd or type(event) is CallDropped:
                self.in_call = False
            elif type(event) is Note and event.kind == "loop":
                self.looping = True


class Leaks:
    def __init__(
        self, dialects: Dialects, tools: Tools, kind: type[Content | Reasoning], rescues: bool
    ) -> None:
        """Prose comes out as `kind`."""
        self._dialects, self._tools, self._kind = dialects, tools, kind
        self._first, self._rescues = dialects.formats[0], rescues
        self._suspect = dialects.markers.initial.search
        self.trims = False
        """Newlines at the start of the text are layout."""
        self._seen: list[str] = []
        """All the text but `_undecided`. It is what has passed, and then `_held`."""
        self._held: list[str] = []
        self._undecided: list[str] = []
        self._passed = 0
        self._started = False
        self._readings: dict[Format, _Reading] = {}
        self._racing = False
        self.format: Format | None = None
        """The format in which calls were found."""

    @property
    def in_call(self) -> bool:
        return any(reading.in_call for reading in self._readings.values())

    @property
    def text(self) -> str:
        return "".join([*self._seen, *self._undecided])

    def disarm(self) -> None:
        """Look for no calls."""
        self._tools = Tools()

    def feed(self, text: str) -> list[Event]:
        calm = self._started and not (self._racing or self._undecided or self._suspect(text))
        if calm and text and not text[-1].isspace():
            self._seen.append(text)
            return [self._kind(text)]
        self._undecided.append(text)
        if not text.strip():  # It decides nothing, and a model can write it without end.
            return []
        text = "".join(self._undecided)
        if not self._started and not self._start(text.lstrip()):
            return []
        if self.trims:
            text, self.trims = text.lstrip("\n"), False
        # Spaces wait too: before a call they are layout.
        decided = self._dialects.markers.split(text)[0].rstrip() if self._tools else text
        self._undecided = [rest] if (rest := text[len(decided) :]) else []
        self._read(decided)
        if looping := next((each for each in self._readings.values() if each.looping), None):
            if self._kind is Content:
                return self._adopt(looping)
            loop = (e for e in looping.events if type(e) is Note and e.kind == "loop")
            return [Reasoning(self.abandon()), next(loop)]
        return self._pass()

    def abandon(self) -> str:
        """The text that has not passed. No call is looked for in it any more."""
        text = "".join([*self._held, *self._undecided])
        self._seen, self._held, self._undecided, self._passed = [], [], [], 0
        self._readings, self._racing, self._started = {}, False, False
        return text

    def finish(self, finish: Finish) -> list[Event]:
        self._read("".join(self._undecided))
        self._undecided = []
        for reading in self._readings.values():
            reading.take(reading.parser.finish(finish))
        if best := self._best(finish):
            return self._adopt(best)
        return [self._kind(text)] if (text := self.abandon()) else []

    def _start(self, text: str) -> bool:
        """Whether enough has come to see how the text starts."""
        words = self._dialects.start_words
        if not text or (self._tools and text in words.heads):
            return False
        # An endpoint that drops special tokens leaves some formats' calls starting with the name.
        name = self._dialects.markers.split(text)[0].rstrip()
        if any(offered.startswith(name) for offered in self._tools):
            return False
        if self._tools and (match := words.pattern.match(text)):
            for format in (self._first, *self._dialects.starts[match[0]]):
                self._reading(format)
        self._started = True
        return True

    def _read(self, text: str) -> None:
        for match in self._dialects.markers.pattern.finditer(text if self._tools else ""):
            for format in (self._first, *self._dialects.users[match[0]]):
                self._reading(format).marked = True
        self._seen.append(text)
        self._held.append(text)
        for format, reading in list(self._readings.items()):
            reading.take(reading.parser.feed(text))
            if not reading.marked and not all(name in self._tools for name in reading.names):
                del self._readings[format]

    def _reading(self, format: Format) -> _Reading:
        if not self._racing:
            self._racing, self._passed = True, _weight("".join(self._seen))
        if (reading := self._readings.get(format)) is None:
            reading = self._readings[format] = _Reading(format, self._tools, self._rescues)
            reading.take(reading.parser.feed("".join(self._seen)))
        return reading

    def _pass(self) -> list[Event]:
        agreed = min((reading.prose for reading in self._readings.values()), default=None)
        if agreed is not None and agreed <= self._passed:
            return []
        held = "".join(self._held)
        text = held if agreed is None else held[: _offset(held, agreed - self._passed)]
        self._held = [held[len(text) :]]
        self._passed += _weight(text)
        return [self._kind(text)] if text else []

    def _best(self, finish: Finish) -> _Reading | None:
        ranks = {}
        for format in self._dialects.formats:
            if (reading := self._readings.get(format)) and (rank := self._rank(reading, finish)):
                ranks[reading] = rank
        top = max(ranks.values(), default=None)
        equals = [reading for reading, rank in ranks.items() if rank == top]
        messages = [Message.from_events(reading.events) for reading in equals]
        if len({tuple(call.arguments for call in message.calls) for message in messages}) > 1:
            # They differ in which newlines frame a value. The right one would write this text.
            text = "".join(self._seen)
            for reading, message in zip(equals, messages, strict=True):
                with suppress(ValueError):
                    if render(Message(calls=message.calls), reading.format).strip() in text:
                        return reading
        return equals[0] if equals else None

    def _rank(self, reading: _Reading, finish: Finish) -> tuple[int, ...] | None:
        """None if the reading is no reason to change the text."""
        message = Message.from_events(reading.events)
        kinds = [note.kind for note in message.notes]
        offered = [call.name in self._tools for call in message.calls]
        left_over = _weight(message.content + message.reasoning)
        names_tool = any(name in self._tools for name in reading.names)
        if not reading.marked:
            counts = offered and all(offered) and not left_over and finish == "stop"
        elif self._kind is Reasoning:
            # A call in reasoning is a draft, unless the turn ends with it.
            counts = any(offered) and left_over == reading.prose and finish == "stop"
        else:
            unseen = offered and reading.prose >= self._passed
            cut = finish == "length" and "truncated" in kinds
            tidies = reading.format is self._first and {*kinds} == {"repaired"}
            counts = unseen or names_tool or cut or tidies
        if not counts:
            return None
        # If markup is left in a reading's prose, its calls may be examples in another's value.
        markers = len(self._dialects.markers.pattern.findall(message.content + message.reasoning))
        damage = sum(kind in ("malformed", "unknown_tool", "invalid") for kind in kinds)
        return names_tool, -markers, any(offered), -damage, -left_over, -len(kinds)

    def _adopt(self, reading: _Reading) -> list[Event]:
        """Its events, less the prose that has passed."""
        events: list[Event] = [Note("repaired", f"the text has markup of {reading.format.name}")]
        skip = self._passed
        for event in reading.events:
            if type(event) is Content or type(event) is Reasoning:
                text = event.text[_offset(event.text, skip) :]
                skip = max(0, skip - _weight(event.text))
                events += [self._kind(text)] if text else []
            else:
                skip = 0 if type(event) is CallStart else skip
                events.append(event)
        self.abandon()
        self.format = reading.format
        return events


def _weight(text: str) -> int:
    return sum(map(len, text.split()))


def _offset(text: str, weight: int) -> int:
    """Where the text has reached this weight."""
    end = 0
    while weight > 0 and end < len(text):
        step = weight
        weight -= _weight(text[end : end + step])
        end += step
    return min(end, len(text))
