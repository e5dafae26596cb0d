"""Mistakes that would otherwise pass in silence, or fail far from their cause."""

import pytest

from toolwire.events import Content
from toolwire.wire import Relay, Reply, Terms, gather, to_delta, to_message


def reply():
    return Reply("hermes", Terms.of())


MISTAKES = [
    ("used_ids", lambda: Terms.of(used_ids="call_1")),
    ("stop", lambda: Terms.of(stop=[b"\n"])),
    ("parallel", lambda: Terms.of(parallel="false")),
    ("prompt", lambda: Terms.of().starting(prompt=[1, 2])),
    ("reasoning_open", lambda: Terms.of().starting(reasoning_open="no")),
    ("request", lambda: Terms.of_request('{"messages": []}')),
    ("terms", lambda: Reply("hermes", [{"name": "f"}])),
    ("hold", lambda: Reply("hermes", Terms.of(), hold="unlimited")),
    ("hold", lambda: Relay(hold=-1)),
    ("text", lambda: reply().feed(b"Hi.")),
    ("ending", lambda: reply().finish("tool_calls")),
    ("events", lambda: Relay().feed("Hi.")),
    ("events", lambda: Relay().feed(Content("Hi."))),
    ("events", lambda: Relay().feed([{"event": "content"}])),
    ("finish", lambda: Relay().finish_reason(None)),
    *(
        (name, lambda name=name: Relay(**{name: "no"}))
        for name in ("parallel", "used_ids", "new_id", "on_note", "pulse_seconds", "mark_ends")
    ),
    *(("pieces", lambda each=each: each(["Hi."])) for each in (gather, to_delta, to_message)),
]


@pytest.mark.parametrize(("name", "mistake"), MISTAKES)
def test_the_error_names_the_argument(name, mistake):
    with pytest.raises((TypeError, ValueError), match=rf"\b{name}\b.* must be"):
        mistake()
