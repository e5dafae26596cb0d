"""A whole reply."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Struct

from toolwire.codecs.jsontext import without_repeats
from toolwire.events import Arguments, CallEnd, CallStart, Content, Event, Note, Reasoning


class Call(Struct, frozen=True):
    id: str
    name: str
    arguments: str
    """The text of a JSON object."""


SpanKind = Literal["reasoning", "content", "call", "marker", "dropped"]


class Span(Struct, frozen=True):
    """What one stretch of a reply became. Layout and padding count as "marker"."""

    kind: SpanKind
    start: int
    end: int
    call: int | None = None
    """For a call's text, its index in the message's calls."""
    key: str | None = None
    """For the value of an argument, its key."""


class Message(Struct):
    reasoning: str = ""
    content: str = ""
    calls: list[Call] = []
    notes: list[Note] = []
    """What was repaired, cut, dropped or suspicious."""
    spans: list[Span] = []
    """If they were asked for: the whole text, in order."""

    @classmethod
    def from_events(cls, events: Iterable[Event]) -> Message:
        """The message that a parser's events add up to. Only complete calls are in it."""
        reasoning, content, fragments, calls, notes = [], [], [], [], []
        id = name = ""
        repeats = False
        for event in events:
            if isinstance(event, Arguments):
                fragments.append(event.text)
            elif isinstance(event, Content):
                content.append(event.text)
            elif isinstance(event, Reasoning):
                reasoning.append(event.text)
            elif isinstance(event, CallStart):
                id, name, fragments = event.id, event.name, []
            elif isinstance(event, CallEnd):
                arguments = "".join(fragments)
                calls.append(Call(id, name, without_repeats(arguments) if repeats else arguments))
                repeats = False
            elif isinstance(event, Note):
                notes.append(event)
                repeats |= event.kind == "repeated_key"
        return cls("".join(reasoning), "".join(content), calls, notes)

    def to_openai(self) -> dict[str, Any]:
        """The assistant message of OpenAI's chat API.

        Reasoning, which that API lacks, stands under both of the names that clients read.
        """
        message: dict[str, Any] = {"role": "assistant", "content": self.content or None}
        if self.reasoning:
            message["reasoning"] = message["reasoning_content"] = self.reasoning
        if self.calls:
            message["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": call.arguments},
                }
                for call in self.calls
            ]
        return message
