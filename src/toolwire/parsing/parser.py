"""The parser that users hold: the machine behind its shortcuts for a stream."""

import re
from collections.abc import Iterable
from json.encoder import encode_basestring
from typing import Any

from toolwire.codecs.literal import JSON_STRING
from toolwire.events import Arguments, Event, Finish
from toolwire.formats import resolve
from toolwire.parsing.automaton import automaton
from toolwire.parsing.ending import conclude
from toolwire.parsing.machine import Machine
from toolwire.parsing.offer import Offer
from toolwire.parsing.start import starts_in_reasoning
from toolwire.parsing.states import Lane, State
from toolwire.syntax import Format

_PROSE, _RAW_HELD, _JSON_STRING = Lane.PROSE, Lane.RAW_HELD, Lane.JSON_STRING
_is_json = re.compile(JSON_STRING).fullmatch


class _Finished(State):
    @property
    def prefixes(self) -> set[str]:  # type: ignore[override]
        raise RuntimeError("the parser is finished; a new reply needs a new Parser")


_FINISHED = _Finished()


class Parser(Machine):
    """Reads one reply as it is written. `feed` and `finish` are all of its interface.

    `prompt`, or only its tail, says whether the reply starts inside reasoning; so does
    `reasoning_open`. With neither, it starts as the family's template has it by default.
    Without `read_calls`, as for a request that allows none, their markup stays text.
    """

    __slots__ = ()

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
        super().__init__(automaton(format), Offer(tools), reasoning_open, read_calls)

    def feed(self, chunk: str) -> list[Event]:
        """The events that this much more text decides."""
        if self.held:
            chunk = self.held + chunk
            self.held = ""
        lane = self.lane
        if not lane or self.guard in chunk or self.other_guard in chunk:
            state = self.state
            if chunk in state.prefixes:
                self.held = chunk
                return []
            if lane and state.streams:
                return state.stream(self, chunk)
            if match := state.stride(chunk):
                if (stride := state.strides.get(match.lastindex)) is None:
                    self.held = chunk
                    return []
                return self.release(chunk, match.end() if stride.take(self, match) else 0)
            if not lane or state.scanner.suspect(chunk):
                return self.release(chunk, 0)

        # Most chunks come this far, and no marker is in them. A lane gives what `run` would.
        if lane == _PROSE:
            prose = self.prose
            if chunk and chunk[-1] not in self.endings:
                return [prose(chunk)]
            if not (text := chunk.rstrip(self.endings)):
                return self.release(chunk, 0)
            self.held = chunk[len(text) :]
            return [prose(text)]
        if lane == _JSON_STRING:
            if not (chunk and chunk.isprintable() and ("\\" not in chunk or _is_json(chunk))):
                return self.state.stream(self, chunk)
            self.raw.append(chunk)
            return [Arguments(self.index, chunk)]
        if not chunk or chunk[-1] == "\n":
            chunk, self.held = chunk[:-1], chunk[-1:]
            if not chunk:
                return []
        self.raw.append(chunk)
        if lane == _RAW_HELD:
            return []
        return [Arguments(self.index, encode_basestring(chunk)[1:-1])]

    def finish(self, reason: Finish = "stop") -> list[Event]:
        """The last events. `reason` is "length" if the model did not end its turn."""
        if reason not in ("stop", "length"):
            raise ValueError(f'finish is "stop" or "length", not {reason!r}')
        if self.state is _FINISHED:
            return []
        conclude(self, stopped=reason == "stop")
        self.state, self.lane, self.held, self.call = _FINISHED, Lane.CLOSED, "", None
        return self.events
