"""One stored reply, and what the parser makes of it today."""

import re
from collections.abc import Sequence

from msgspec import Struct

from toolwire.events import CallDropped, CallEnd, CallStart, Event, Finish, Note
from toolwire.message import Message
from toolwire.syntax import Format
from toolwire.tools import Tools
from toolwire.wire import Reply, Terms


class Case(Struct, frozen=True):
    id: str
    format: Format
    terms: Terms
    text: str
    finish: Finish
    stored_kinds: frozenset[str] | None = None
    """The kinds of note that it had when it was captured."""
    engines: Message | None = None
    """What the engine's own parser made of it."""


class Outcome(Struct, frozen=True):
    message: Message
    finish_reason: str
    lost_call: bool
    dropped: list[str]
    """The tools of the calls that were begun and dropped."""
    notes: list[tuple[str | None, Note]]
    """Each with the tool that it is about, where that shows."""


def replay(case: Case) -> Outcome:
    """Runs the reply as a server does."""
    events: list[Event] = []

    def overhear(batch: Sequence[Event]) -> Sequence[Event]:
        events.extend(batch)
        return batch

    reply = Reply(case.format, case.terms, hold=None, abortable=False, rewrite=overhear)
    message = reply.read(case.text, case.finish)

    tool, dropped, about = None, [], {}
    for event in events:
        if type(event) is CallStart:
            tool = event.name
        elif type(event) is Note:
            about[id(event)] = tool
        elif type(event) is CallEnd or type(event) is CallDropped:
            dropped += [tool] if tool and type(event) is CallDropped else []
            tool = None
    tools = case.terms.tools
    notes = [(about.get(id(note)) or _named_in(note.raw, tools), note) for note in message.notes]
    lost = reply.broken or bool(dropped) or any(note.kind == "malformed" for note in message.notes)
    return Outcome(message, reply.finish_reason, lost, dropped, notes)


def _named_in(raw: str, tools: Tools) -> str | None:
    """A note outside a call quotes the markup that it is about, where a name comes early."""
    head = raw[:300]
    found = [
        (match.start(), -len(name), name)
        for name in tools
        if name in head and (match := re.search(rf"(?<!\w){re.escape(name)}(?!\w)", head))
    ]
    return min(found)[2] if found else None
