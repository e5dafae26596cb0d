import json

import pytest

from toolwire.events import CallDropped, CallEnd, Content, Reasoning
from toolwire.wire import CallDelta, Reply, Terms, gather

TOOLS = [{"name": "f"}, {"name": "g"}]


def call(name="f", **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def run(text, ending="stop", size=3, terms=None, **options):
    reply, pieces = Reply("hermes", terms or Terms.of(TOOLS), **options), []
    for start in range(0, len(text), size):
        pieces += reply.feed(text[start : start + size])
        if reply.ended:
            break
    return reply, [*pieces, *reply.finish(ending)]


@pytest.mark.parametrize("hold", [0, 8, 1024, None])
def test_each_call_that_is_sent_is_ended_before_anything_else(hold):
    reply, pieces = run(f"{call(a='x' * 20)}Then{call('g')}", hold=hold)
    marks = [piece for piece in pieces if type(piece) is not CallDelta or piece.id]
    kinds = [type(piece) for piece in marks if type(piece) is not Content]
    assert kinds == [CallDelta, CallEnd, CallDelta, CallEnd]
    assert (marks[1], marks[-1]) == (CallEnd(0), CallEnd(1))
    assert [call.name for call in gather(pieces).calls] == ["f", "g"]
    assert (reply.finish_reason, reply.calls_sent) == ("tool_calls", 2)


@pytest.mark.parametrize("ending", ["stop", "length", "stop_string"])
@pytest.mark.parametrize("hold", [1024, None])
@pytest.mark.parametrize("text", [call(a="x" * 2000)[:-100], call()[:22]], ids=["long", "no name"])
def test_a_call_that_is_cut_ends_the_reply_as_length(ending, hold, text):
    reply, pieces = run(text, ending, hold=hold)
    assert (reply.finish_reason, reply.broken, gather(pieces).calls) == ("length", True, [])
    assert pieces[-1:] == ([CallDropped(0)] if reply.calls_sent else [])


def test_the_engines_stop_string_is_no_limit():
    assert run("Hi", "stop_string")[0].finish_reason == "stop"
    assert run("Hi", "length")[0].finish_reason == "length"


@pytest.mark.parametrize("size", [1, 100])
def test_stop_strings(size):
    reply, pieces = run("one, two", "length", size, Terms.of(stop=["two!", ", t"]))
    assert (gather(pieces).content, reply.stop_string, reply.finish_reason) == (
        "one",
        ", t",
        "stop",
    )
    reply, pieces = run("one, two", size=size, terms=Terms.of(stop="two!"))
    assert (gather(pieces).content, reply.stop_string) == ("one, two", None)


@pytest.mark.parametrize("size", [3, 10**4])
@pytest.mark.parametrize("hold", [0, 1024])
def test_a_loop_ends_a_reply_that_can_be_aborted(size, hold):
    text = call(a=1).replace('"a": 1', ", ".join(['"a": 1'] * 40))
    reply, pieces = run(text, size=size, hold=hold)
    assert (reply.finish_reason, reply.looping, gather(pieces).calls) == ("length", True, [])
    reply, pieces = run(text, size=size, hold=hold, abortable=False)
    assert (reply.finish_reason, reply.looping) == ("tool_calls", True)


def test_a_call_that_the_choice_rules_out_is_withheld():
    terms = Terms.of(TOOLS, tool_choice={"type": "allowed_tools", "tools": [{"name": "g"}]})
    message = Reply("hermes", terms, hold=None).read(call("f") + call("g"))
    assert [call.name for call in message.calls] == ["g"]
    assert [note.kind for note in message.notes] == ["stray"]


def test_it_keeps_its_text_and_notes():
    seen = []
    reply, _ = run(call("h"), keep_text=True, on_note=seen.append)
    assert (reply.text, reply.ending) == (call("h"), "stop")
    assert [note.kind for note in reply.notes] == [note.kind for note in seen] == ["unknown_tool"]


def test_events_can_be_rewritten():
    def hide(events):
        return [event for event in events if type(event) is not Reasoning]

    message = gather(run("<think>\nHm.\n</think>\n\nHi.", rewrite=hide)[1])
    assert (message.reasoning, message.content) == ("", "Hi.")


def test_a_reply_that_is_read_at_once_sends_no_part_of_a_call():
    reply = Reply("hermes", Terms.of(TOOLS))
    message = reply.read(call(a="x" * 2000) + call(a="x" * 2000)[:-100])
    assert (len(message.calls), reply.calls_sent, reply.finish_reason) == (1, 1, "tool_calls")


def test_a_long_call_that_is_rescued_comes_twice_in_a_stream_and_once_when_read():
    schema = {"properties": {"text": {"type": "string"}, "path": {"type": "string"}}}
    terms = Terms.of([{"name": "f", "parameters": schema}], reasoning_open=False)
    text = f"<tool_call>f<arg_key>text</arg_key><arg_value>{'word ' * 300}</arg_value>"
    text += "path</arg_key><arg_value>a</arg_value></tool_call>"
    streamed, whole = Reply("glm47", terms), Reply("glm47", terms)
    pieces = [*(piece for letter in text for piece in streamed.feed(letter)), *streamed.finish()]
    [sent], [read] = gather(pieces).calls, whole.read(text).calls
    assert sent.arguments == read.arguments
    assert (streamed.calls_sent, streamed.finish_reason) == (2, "length")
    assert (whole.calls_sent, whole.finish_reason) == (1, "tool_calls")
