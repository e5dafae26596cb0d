import pytest
from openai.types.chat import ChatCompletionMessage
from openai.types.chat.chat_completion_chunk import ChoiceDelta

import toolwire
from toolwire.events import Arguments, CallDropped, CallEnd, CallStart, Content, Note, Reasoning
from toolwire.wire import CallDelta, Pulse, Relay, parse_hold, to_delta, to_message


def call(index, *fragments, id=None, end=CallEnd):
    start = CallStart(index, id or f"id{index}", "f")
    return [start, *(Arguments(index, text) for text in fragments), end(index)]


def one_by_one(relay, events):
    return [piece for event in events for piece in relay.feed([event])]


def test_a_short_call_arrives_whole_at_its_end():
    relay = Relay()
    *body, end = call(0, '{"a"', ": 1}")
    assert one_by_one(relay, body) == []
    assert list(relay.feed([end])) == [CallDelta(0, '{"a": 1}', "id0", "f")]
    assert relay.finish_reason("stop") == "tool_calls"


@pytest.mark.parametrize(
    ("hold", "fragments"),
    [
        (0, ["", '{"a', '": ', "1}"]),
        (3, ['{"a": ', "1}"]),
        (8, ['{"a": 1}']),
        (None, ['{"a": 1}']),
    ],
)
def test_a_call_streams_once_it_passes_hold(hold, fragments):
    events = call(0, '{"a', '": ', "1}")
    pieces = one_by_one(Relay(hold=hold), events)
    assert [piece.arguments for piece in pieces] == fragments
    assert [piece.name for piece in pieces] == ["f"] + [None] * (len(fragments) - 1)
    assert list(Relay(hold=hold).feed(events)) == pieces


def test_a_call_dropped_while_held_leaves_no_gap():
    events = [*call(0, "{", end=CallDropped), *call(1, "{}"), *call(2, "{}")]
    assert [(p.index, p.id) for p in one_by_one(Relay(), events)] == [(0, "id1"), (1, "id2")]


def test_a_long_call_that_is_cut_stays_unclosed_and_keeps_its_index():
    events = [*call(0, '{"a": "long', end=CallDropped), *call(1, "{}")]
    pieces = one_by_one(Relay(hold=4), events)
    assert [(p.index, p.arguments) for p in pieces] == [(0, '{"a": "long'), (1, "{}")]


@pytest.mark.parametrize(
    ("events", "finish", "reason"),
    [
        ([Content("hi")], "stop", "stop"),
        (call(0, "{}"), "stop", "tool_calls"),
        (call(0, "{}"), "length", "length"),
    ],
)
def test_finish_reason(events, finish, reason):
    relay = Relay()
    relay.feed(events)
    assert relay.finish_reason(finish) == reason


@pytest.mark.parametrize("hold", [0, 1024])
def test_no_call_is_sent_under_tool_choice_none(hold):
    notes = []
    relay = Relay(hold=hold, tool_choice="none", on_note=notes.append)
    assert one_by_one(relay, [Content("a"), *call(0, "{}")]) == [Content("a")]
    assert relay.finish_reason("stop") == "stop"
    assert "tool_choice" in notes[0].message


def test_parallel_off_sends_the_first_complete_call():
    events = [*call(0, "{", end=CallDropped), *call(1, "{}"), *call(2, "{}")]
    assert one_by_one(Relay(parallel=False), events) == [CallDelta(0, "{}", "id1", "f")]


def test_a_held_call_has_each_key_once():
    events = call(0, '{"a": 1', ', "a": 2}')
    events.insert(2, Note("repeated_key", "a key was repeated"))
    [piece] = one_by_one(Relay(), events)
    assert piece.arguments.replace(" ", "") == '{"a":2}'


def test_ids_are_unique_in_the_conversation():
    relay = Relay(used_ids=["f:0", "f:2"], new_id=lambda name, number: f"{name}:{number}")
    pieces = relay.feed([*call(0, "{}", id="f:0"), *call(1, "{}", id="f:3")])
    assert [piece.id for piece in pieces] == ["f:3", "f:4"]


def test_a_loop_note_is_flagged_and_passed_on():
    notes = []
    relay = Relay(on_note=notes.append)
    relay.feed([Note("repaired", "")])
    assert not relay.looping
    relay.feed([Note("loop", "")])
    assert relay.looping
    assert [note.kind for note in notes] == ["repaired", "loop"]


def test_silence_gives_a_pulse_every_few_seconds(monkeypatch):
    relay = Relay(pulse_seconds=3)
    pulses = []
    for second in range(12):
        monkeypatch.setattr("toolwire.wire.relay.monotonic", lambda second=second: second)
        if list(relay.feed([Content("a")] if second == 6 else [])) == [Pulse()]:
            pulses.append(second)
    assert pulses == [3, 10]


def test_deltas_and_messages_have_openais_shapes():
    events = [Reasoning("hm"), Content("a"), Content("b"), *call(0, "{", "}")]
    function = {"name": "f", "arguments": "{}"}
    whole = {"id": "id0", "type": "function", "function": function}
    text = {"reasoning": "hm", "reasoning_content": "hm", "content": "ab"}

    delta = to_delta(Relay(hold=0).feed(events))
    assert delta == {**text, "tool_calls": [{"index": 0, **whole}]}
    ChoiceDelta.model_validate(delta)

    message = to_message(Relay(hold=None).feed(events))
    assert message == {"role": "assistant", **text, "tool_calls": [whole]}
    ChatCompletionMessage.model_validate(message)

    assert to_delta([CallDelta(1, "x")]) == {
        "tool_calls": [{"index": 1, "function": {"arguments": "x"}}]
    }
    assert to_delta([Pulse()]) == {}
    assert to_message([]) == {"role": "assistant", "content": None}


def test_parse_hold():
    assert [parse_hold(text) for text in ("0", "64", "unlimited")] == [0, 64, None]
    with pytest.raises(ValueError, match="'-1'"):
        parse_hold("-1")


@pytest.mark.parametrize(
    ("events", "hold", "reason"),
    [
        (call(0, '{"a": "long', end=CallDropped), 4, "length"),
        (call(0, '{"a": "long', end=CallDropped), None, "length"),
        ([*call(0, '{"a": "long', end=CallDropped), *call(1, "{}")], 4, "length"),
        ([*call(0, '{"a": "long', end=CallDropped), *call(1, "{}")], None, "tool_calls"),
        ([*call(0, "{}"), *call(1, '{"a": "long')[:-1]], 4, "length"),
    ],
)
def test_a_broken_call_never_looks_finished(events, hold, reason):
    relay = Relay(hold=hold)
    relay.feed(events)
    assert relay.finish_reason("stop") == reason


@pytest.mark.parametrize(
    ("format", "text"),
    [
        ("hermes", '<tool_call>\n{"arguments": {"a": 1, "a": 2}, "name": "f"}\n</tool_call>'),
        (
            "mistral",
            '[TOOL_CALLS][{"name": "f", "arguments": {"a": 1, "a": 2}, "id": "abcdefghi"}]',
        ),
    ],
)
def test_a_key_is_sent_once_though_it_repeats_before_the_call_starts(format, text):
    parser = toolwire.Parser(format)
    [piece] = Relay().feed([*parser.feed(text), *parser.finish()])
    assert piece.arguments == '{"a": 2}'


def test_none_in_anthropics_shape_sends_no_call():
    assert Relay(tool_choice={"type": "none"}).feed(call(0, "{}")) == []
