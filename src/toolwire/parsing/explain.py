"""What each span of a reply became."""

from collections.abc import Iterable
from itertools import groupby
from typing import Any, Literal, NamedTuple

from toolwire.events import Content, Finish, Reasoning
from toolwire.formats import resolve
from toolwire.message import Message
from toolwire.parsing.parser import Parser
from toolwire.parsing.whole import opens_in_reasoning
from toolwire.syntax import Format
from toolwire.tools import Tools

Meaning = Literal["reasoning", "content", "call", "marker", "dropped"]


class Span(NamedTuple):
    meaning: Meaning
    text: str


class _Tracer(Parser):
    spans: list[Span]

    def tell(self, prose: Reasoning | Content) -> None:
        self.spans.append(
            Span("content" if isinstance(prose, Content) else "reasoning", prose.text)
        )
        super().tell(prose)

    def forget(self, meaning: Any) -> None:
        self.spans.append(Span(meaning, "".join(self.raw)))
        super().forget(meaning)


def explain(
    text: str,
    format: str | Format,
    tools: Iterable[Any] | None,
    *,
    reasoning_open: bool | None,
    finish: Finish,
) -> tuple[Message, list[Span]]:
    """The message, and spans that join to `text`. Layout counts as "marker"."""
    if reasoning_open is None:
        tools = None if tools is None else Tools.of(tools)
        reasoning_open = opens_in_reasoning(text, resolve(format), tools, finish)
    tracer = _Tracer(format, tools, reasoning_open=reasoning_open)
    spans = tracer.spans = []
    message = Message.from_events([*tracer.feed(text), *tracer.finish(finish)])
    spans.append(Span("marker", text[sum(len(span.text) for span in spans) :]))
    runs = groupby((span for span in spans if span.text), key=lambda span: span.meaning)
    return message, [Span(meaning, "".join(span.text for span in run)) for meaning, run in runs]
