"""A call that breaks is reported as such on every endpoint, and an operator can find it.

Constraints are off, so that the model can break its call.
"""

import json
import time

import anthropic
import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

from tests.real.plugins.client import Answer
from tests.real.plugins.families import serve_family
from tests.real.plugins.schemas import WEATHER, WRITE, flat
from tests.real.rigs import ENGINES
from toolwire.cli import main

OSLO = ("weather", {"city": "Oslo", "days": 2})
BROKEN = "</think><tool_call>write<arg_key>text</arg_key><arg_value>" + "confidential " * 120
AS_JSON = json.dumps({"name": OSLO[0], "arguments": OSLO[1]})
LOOP = "<tool_call>write" + "<arg_key>path</arg_key><arg_value>a</arg_value>" * 100

streamed_and_whole = pytest.mark.parametrize("stream", [True, False])


@pytest.fixture(scope="module", params=ENGINES)
def client(request, tmp_path_factory):
    capture = tmp_path_factory.mktemp("capture") / "replies.jsonl"
    env = {"TOOLWIRE_CONSTRAIN": "0", "TOOLWIRE_CAPTURE": str(capture)}
    flags = ["--enable-metrics"] if request.param == "sglang" else []
    with serve_family(request.param, "glm47", *flags, env=env) as client:
        client.capture = capture
        yield client


def chat(client, text, stream, **fields):
    """The id of the response."""
    messages = [{"role": "user", "content": client.server.script(text, step=8).cue}]
    response = client.openai.chat.completions.create(
        model=client.server.model,
        messages=messages,
        tools=[WEATHER, WRITE],
        stream=stream,
        **fields,
    )
    return list(response)[-1].id if stream else response.id


def respond(client, text, stream, *tools, step=8):
    response = client.openai.responses.create(
        model=client.server.model,
        input=client.server.script(text, step=step).cue,
        tools=[flat(tool) if "function" in tool else tool for tool in tools],
        stream=stream,
    )
    return list(response)[-1].response if stream else response


def summary(item):
    if item.type == "function_call":
        return item.name, json.loads(item.arguments)
    return item.content[0].text


def captured(client, id):
    deadline = time.monotonic() + 10
    while time.monotonic() < deadline:
        for line in client.capture.read_text().splitlines(keepends=True):
            if line.endswith("\n") and (record := json.loads(line))["id"] == id:
                return record
        time.sleep(0.02)
    raise AssertionError(f"{id} is not in the capture")


def count(client, name, **labels):
    families = text_string_to_metric_families(requests.get(f"{client.server.url}/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


@streamed_and_whole
def test_responses_is_incomplete(client, stream):
    response = respond(client, BROKEN, stream, WRITE)
    assert (response.status, response.incomplete_details.reason) == (
        "incomplete",
        "max_output_tokens",
    )
    assert [item.status for item in response.output] == ["incomplete"] * stream
    assert captured(client, response.id)["text"] == BROKEN


@pytest.mark.parametrize("step", [64, 150])
@pytest.mark.parametrize("rest", ["Done.", "Done." * 200], ids=["at the end", "midway"])
def test_responses_keeps_a_long_call_whole_when_reasoning_follows_it(client, step, rest):
    call = ("write", {"path": "a", "text": "word " * 330})
    text = f"</think>{client.text(call)}<think>One.</think>{client.text(OSLO)}<think>Two.</think>"
    response = respond(client, text + rest, True, WRITE, WEATHER, step=step)
    assert [summary(item) for item in response.output] == [call, "One.", OSLO, "Two.", rest]
    assert [item.type for item in response.output[1::2]] == ["reasoning"] * 2


def test_a_long_call_that_is_rescued_after_it_streamed_is_sent_again(client):
    call = ("write", {"text": "word " * 300, "path": "a"})
    text = "</think>" + client.text(call).replace("<arg_key>path", "path")
    response = respond(client, text, True, WRITE)
    assert [item.status for item in response.output] == ["incomplete", "completed"]
    assert (response.status, summary(response.output[1])) == ("incomplete", call)
    answer = client.ask(
        client.server.script(text, step=8), stream=True, thinking=True, tools=[WRITE]
    )
    assert (answer.calls[1:], answer.finish) == ([call], "length")


@streamed_and_whole
@pytest.mark.parametrize(
    ("text", "content", "calls"),
    [
        (f"<tool_call>{AS_JSON}</tool_call>", "", [OSLO]),
        (f"```json\n{AS_JSON}\n```", "", [OSLO]),
        ("Use `<tool_call>weather</tool_call>`.", "Use `<tool_call>weather</tool_call>`.", []),
    ],
    ids=["another dialect", "fenced", "quoted"],
)
def test_what_is_decided_late_reaches_the_client(client, stream, text, content, calls):
    answer = client.ask(client.server.script(text), stream=stream, tools=[WEATHER, WRITE])
    assert answer == Answer("", content, calls, "tool_calls" if calls else "stop")


@streamed_and_whole
def test_a_json_answer_is_not_taken_for_a_call(client, stream):
    script, fields = client.server.script(AS_JSON), {"response_format": {"type": "json_object"}}
    assert client.ask(script, stream=stream, tools=[WEATHER], **fields) == Answer("", AS_JSON)


def test_responses_reports_no_broken_call_to_a_custom_tool_as_done(client):
    text = BROKEN.replace(">text<", ">input<")
    response = respond(client, text, True, {"type": "custom", "name": "write"})
    assert (response.status, response.output) == ("incomplete", [])


@streamed_and_whole
def test_messages_sends_no_part_of_the_call(client, stream):
    messages = anthropic.Anthropic(base_url=client.server.url, api_key="-", max_retries=0).messages
    fields = {
        "model": client.server.model,
        "max_tokens": 1000,
        "messages": [{"role": "user", "content": client.server.script(BROKEN, step=8).cue}],
        "tools": [{"name": "write", "input_schema": WRITE["function"]["parameters"]}],
    }
    if stream:
        with messages.stream(**fields) as events:
            message = events.get_final_message()
    else:
        message = messages.create(**fields)
    assert message.stop_reason == "max_tokens"
    assert "tool_use" not in [block.type for block in message.content]


@streamed_and_whole
def test_the_responses_id_leads_to_the_log_line_and_the_raw_text(client, stream, capsys):
    clean = chat(client, "</think>" + client.text(OSLO), stream)
    ids = [chat(client, BROKEN, stream) for _ in range(2)]
    log = client.server.log()
    for id in ids:
        record = captured(client, id)
        assert (record["text"], record["reasoning_open"]) == (BROKEN, True)
        assert (record["format"], record["finish"]) == ("glm47", "stop")
        assert record["tools"][1]["parameters"] == WRITE["function"]["parameters"]
        note = record["notes"][0]
        assert f"toolwire: {note['kind']}: {note['message']} (request '{id}')" in log
    assert "confidential" not in log
    assert main(["replay", str(client.capture), "--explain", ids[0]]) == 0
    assert "dropped │ <tool_call>write" in capsys.readouterr().out
    assert clean not in client.capture.read_text()
    assert client.capture.stat().st_mode & 0o777 == 0o600


def test_a_loop_that_the_client_walks_away_from_is_captured(client):
    script = client.server.script(f"</think>{LOOP}" + " word" * 5000, step=32, delay=0.02)
    messages = [{"role": "user", "content": script.cue}]
    loops = count(client, "toolwire_loops_total")
    with client.openai.chat.completions.create(
        model=client.server.model, messages=messages, tools=[WRITE], stream=True
    ) as stream:
        id = next(stream).id
        while count(client, "toolwire_loops_total") == loops:
            assert next(stream, None) is not None
    record = captured(client, id)
    assert record["finish"] == "length" and "loop" in [note["kind"] for note in record["notes"]]


@streamed_and_whole
def test_notes_calls_and_loops_are_counted(client, stream):
    def counts():
        notes = count(client, "toolwire_notes_total", kind="repeated_key")
        return (
            notes,
            count(client, "toolwire_tool_calls_total"),
            count(client, "toolwire_loops_total"),
        )

    before = counts()
    repeated = client.text(OSLO).replace("days", "city")
    chat(client, f"</think>{repeated}{client.text(OSLO)}", stream)
    assert counts() == (before[0] + 1, before[1] + 2, before[2])
    chat(client, f"</think>{LOOP}", stream)
    assert counts()[2] == before[2] + 1


@pytest.mark.parametrize("client", ["vllm"], indirect=True)
@streamed_and_whole
def test_vllms_own_counter_goes_on_counting(client, stream):
    def counts():
        name = "vllm:tool_call_parser_invocations_total"
        labels = {"mode": "streaming" if stream else "non_streaming"}
        labels["request_type"] = "chat_completions"
        return [count(client, name, outcome=o, **labels) for o in ("tool_call", "no_tool_call")]

    calls, others = counts()
    chat(client, "</think>Hello.", stream)
    assert counts() == [calls, others + 1]
    chat(client, "</think>" + client.text(OSLO), stream)
    assert counts()[0] == calls + 1


def test_a_request_id_that_the_client_chose_is_used(client):
    if client.server.engine == "vllm":
        id = chat(client, BROKEN, True, extra_headers={"X-Request-Id": "mine"})
    else:
        id = chat(client, BROKEN, True, extra_body={"rid": "mine"})
    assert id.endswith("mine") and captured(client, id)
