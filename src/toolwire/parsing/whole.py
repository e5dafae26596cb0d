"""A whole reply: one `feed` and a `finish`, from a start that the text itself can show."""

from collections.abc import Iterable
from typing import Any

from toolwire.events import Finish
from toolwire.formats import resolve
from toolwire.message import Message
from toolwire.parsing.automaton import automaton
from toolwire.parsing.parser import Parser
from toolwire.parsing.start import first_boundary
from toolwire.syntax import Format
from toolwire.tools import Tools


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
        tools = None if tools is None else Tools.of(tools)
        reasoning_open = opens_in_reasoning(text, resolve(format), tools, finish)
    parser = Parser(format, tools, prompt=prompt, reasoning_open=reasoning_open)
    return Message.from_events([*parser.feed(text), *parser.finish(finish)])


def opens_in_reasoning(text: str, format: Format, tools: Tools | None, finish: Finish) -> bool:
    """Whether a whole reply reads as if its prompt had opened the reasoning block."""
    if format.reasoning is None or format.opener:
        return False
    first, states = first_boundary(format, text), automaton(format)
    if first is None:
        return finish == "length" and format.reasoning_open
    if first in ("opener", "turn") or not (closer := states.reasoning_closers.search(text)):
        return False
    before = text[: closer.start()].lstrip()
    if states.content.scanner.search(before) or states.start.scanner.match(before):
        # Inside a call, the closer is part of an argument, unless it leaves that call unreadable.
        parser = Parser(format, tools, reasoning_open=False)
        parser.striding = False
        parser.run(before)
        if parser.call:
            content = parse(text, format, tools, reasoning_open=False, finish=finish).content
            return bool(states.reasoning_closers.search(content))
    return True
