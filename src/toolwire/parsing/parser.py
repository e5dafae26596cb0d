"""The parser that users hold, and `parse`, which is one `feed` and a `finish`."""

from collections.abc import Iterable, Sequence
from json.encoder import encode_basestring
from typing import Any

from toolwire.events import Arguments, Event, Finish
from toolwire.formats import resolve
from toolwire.message import Message
from toolwire.parsing.automaton import automaton
from toolwire.parsing.ending import conclude
from toolwire.parsing.machine import Machine
from toolwire.parsing.start import first_boundary, starts_in_reasoning
from toolwire.parsing.states import CLOSED, PROSE, RAW_HELD, RAW_STRING, State
from toolwire.syntax import Format


class _Finished(State):
    @staticmethod
    def waits(text: str) -> bool:
        raise RuntimeError("the parser is finished; a new reply needs a new Parser")


class Parser(Machine):
    """Reads one reply as it is written. `feed` and `finish` are all of its interface.

    `prompt`, or only its tail, says whether the reply starts inside reasoning; so does
    `reasoning_open`. With neither, it starts as the family's template has it by default.
    Without `read_calls`, as for a request that allows none, their markup stays text.
    """

    def __init__(
        self,
        format: str | Format,
        tools: Iterable[Any] | None = None,
        *,
        prompt: str | None = None,
        reasoning_open: bool | None = None,
        read_calls: bool = True,
    ) -> None:
        format = resolve(format)
        if reasoning_open is None:
            by_default = prompt is None and format.reasoning_open
            reasoning_open = starts_in_reasoning(format, prompt) if prompt else by_default
        super().__init__(automaton(format), tools, reasoning_open)
        self.read_calls = read_calls

    def feed(self, chunk: str) -> Sequence[Event]:
        """The events that this much more text decides."""
        # A lane is a shortcut for a chunk in which nothing can happen. It gives what `run` would.
        if (lane := self.lane) and chunk:
            plain = self.guard not in chunk and self.other_guard not in chunk
            if lane == PROSE:
                if (plain or not self.state.scanner.suspect(chunk)) and chunk[-1] > "\r":
                    return [self.home.event(chunk)]  # type: ignore[misc]
            elif lane <= RAW_HELD:
                if plain or not self.state.scanner.suspect(chunk):
                    self.raw.append(chunk)
                    if lane == RAW_STRING:
                        return [Arguments(self.calls - 1, encode_basestring(chunk)[1:-1])]
                    return ()
            elif plain and "\\" not in chunk and chunk.isprintable():
                self.raw.append(chunk)
                return [Arguments(self.calls - 1, chunk)]

        text = self.held + chunk
        if self.state.waits(text):
            self.held, self.lane = text, CLOSED
            return ()
        self.run(text)
        if self.held:
            self.lane = CLOSED
        if events := self.events:
            released = events[:]
            events.clear()
            return released
        return ()

    def finish(self, reason: Finish = "stop") -> Sequence[Event]:
        """The last events. `reason` is "length" if the model did not end its turn."""
        if reason not in ("stop", "length"):
            raise ValueError(f'finish is "stop" or "length", not {reason!r}')
        self.state.waits("")
        conclude(self, stopped=reason == "stop")
        self.state, self.lane, self.held = _Finished(), CLOSED, ""
        return self.events


def parse(
    text: str,
    format: str | Format,
    tools: Iterable[Any] | None = None,
    *,
    prompt: str | None = None,
    reasoning_open: bool | None = None,
    finish: Finish = "stop",
) -> Message:
    """Reads a whole reply. Without `prompt` or `reasoning_open`, the text shows how it starts."""
    if not isinstance(text, str):
        raise TypeError(f"the text must be a str, not {type(text).__name__}")
    if prompt is None and reasoning_open is None:
        reasoning_open = opens_in_reasoning(text, resolve(format), finish)
    parser = Parser(format, tools, prompt=prompt, reasoning_open=reasoning_open)
    return Message.from_events([*parser.feed(text), *parser.finish(finish)])


def opens_in_reasoning(text: str, format: Format, finish: Finish) -> bool:
    """Whether a whole reply reads as if its prompt had opened the reasoning block."""
    if format.reasoning is None or format.opener:
        return False
    first = first_boundary(format, text)
    if first == "call" and automaton(format).reasoning_closers.search(text):
        # The closer may end a block with a draft in it, or be part of an argument.
        content = parse(text, format, reasoning_open=False, finish=finish).content
        return first_boundary(format, content) in ("closer", "call") and bool(
            automaton(format).reasoning_closers.search(content)
        )
    return first == "closer" or (first is None and finish == "length" and format.reasoning_open)
