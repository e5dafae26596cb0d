"""The engines' other endpoints and request options, through the plugins."""

import json
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest
import requests

from tests.real.plugins.client import Answer
from tests.real.plugins.families import serve_family
from tests.real.plugins.schemas import INTEGER, KINDS, SELECT, STRING, WRITE, flat, record
from tests.real.rigs import ENGINES

[CALL] = KINDS["oneOf"][1]
FUNCTION = SELECT["function"]


@pytest.fixture(scope="module", params=ENGINES)
def client(request):
    with serve_family(request.param, "glm47") as client:
        yield client


@pytest.fixture
def script(client):
    """The model tries a tool that is not offered, so the call shows the constraint too."""
    good = client.text(CALL, reasoning="Let me see.", content="Here goes.")
    return client.server.script(good.replace("select", "choose"), good)


def messages_of(client):
    return anthropic.Anthropic(base_url=client.server.url, api_key="-", max_retries=0).messages


def only_on(engine):
    return pytest.mark.parametrize("client", [engine], indirect=True)


@pytest.mark.parametrize("stream", [True, False])
def test_responses(client, script, stream):
    response = client.openai.responses.create(
        model=client.server.model,
        input=script.cue,
        tools=[{"type": "function", **FUNCTION}],
        stream=stream,
    )
    if stream:
        events = list(response)
        response = events[-1].response
        deltas = [e.delta for e in events if e.type == "response.function_call_arguments.delta"]
        assert json.loads("".join(deltas)) == CALL[1]
    reasoning, message, call = response.output
    assert (reasoning.content[0].text, message.content[0].text) == ("Let me see.", "Here goes.")
    assert (call.name, json.loads(call.arguments)) == CALL


@pytest.mark.parametrize("stream", [True, False])
def test_responses_leaves_out_a_cut_call(client, stream):
    text = client.text(CALL, reasoning="Let me see.")
    response = client.openai.responses.create(
        model=client.server.model,
        input=client.server.script(text).cue,
        tools=[{"type": "function", **FUNCTION}],
        max_output_tokens=client.count_tokens(text) - 1,
        stream=stream,
    )
    response = list(response)[-1].response if stream else response
    assert [item.type for item in response.output] == ["reasoning"]


@pytest.mark.parametrize("stream", [True, False])
def test_messages(client, script, stream):
    messages = messages_of(client)
    fields = {
        "model": client.server.model,
        "max_tokens": 500,
        "messages": [{"role": "user", "content": script.cue}],
        "tools": [{"name": "select", "input_schema": FUNCTION["parameters"]}],
    }
    if stream:
        with messages.stream(**fields) as events:
            message = events.get_final_message()
    else:
        message = messages.create(**fields)
    thinking, text, call = message.content
    assert (thinking.thinking, text.text) == ("Let me see.", "Here goes.")
    assert ((call.name, call.input), message.stop_reason) == (CALL, "tool_use")


@pytest.mark.parametrize("stream", [True, False])
def test_each_choice_has_a_parser_of_its_own(client, script, stream):
    messages = [{"role": "user", "content": script.cue}]
    response = client.openai.chat.completions.create(
        model=client.server.model, messages=messages, tools=[SELECT], n=2, stream=stream
    )
    if stream:
        parts = [(c.index, c.delta) for chunk in response for c in chunk.choices]
    else:
        parts = [(choice.index, choice.message) for choice in response.choices]
    calls = {n: json.loads(p.tool_calls[0].function.arguments) for n, p in parts if p.tool_calls}
    assert calls == {0: CALL[1], 1: CALL[1]}


def test_a_held_call_gives_signs_of_life(client):
    call = ("write", {"path": "a", "text": "word " * 30})
    script = client.server.script(client.text(call), delay=0.1)
    answer = client.ask(script, stream=True, tools=[WRITE])
    assert answer == Answer(calls=[call], finish="tool_calls")
    sent = next(position for position, chunk in enumerate(answer.chunks) if chunk.tool_calls)
    assert sent > 1  # more came first than the chunk with the role


@pytest.mark.parametrize("words", [1, 220])
def test_a_sign_of_life_leaves_no_trace_on_the_other_endpoints(client, words):
    """The array is held for some seconds. A long string before it starts the call streaming."""
    schema = record(text=STRING, rows={"type": "array", "items": INTEGER})
    arguments = {"text": "word " * words, "rows": list(range(100))}
    cue = client.server.script(
        "</think>" + client.text(("save", arguments)), step=16, delay=0.22
    ).cue
    model = client.server.model

    def responses():
        tools = [{"type": "function", "name": "save", "parameters": schema}]
        *_, last = client.openai.responses.create(model=model, input=cue, tools=tools, stream=True)
        return [json.loads(item.arguments) for item in last.response.output]

    def messages():
        fields = {"tools": [{"name": "save", "input_schema": schema}], "max_tokens": 1000}
        turns = [{"role": "user", "content": cue}]
        with messages_of(client).stream(model=model, messages=turns, **fields) as events:
            return [block.input for block in events.get_final_message().content]

    with ThreadPoolExecutor() as pool:
        results = [pool.submit(responses), pool.submit(messages)]
    assert [result.result() for result in results] == [[arguments]] * 2


@pytest.mark.parametrize("step", [7, 64])
def test_responses_takes_text_in_the_same_delta_as_a_long_calls_end(client, step):
    call = ("write", {"path": "a", "text": "word " * 300})
    script = client.server.script(f"</think>{client.text(call)}Done, I think.", step=step)
    *_, last = client.openai.responses.create(
        model=client.server.model, input=script.cue, tools=[flat(WRITE)], stream=True
    )
    sent, message = last.response.output
    assert (sent.name, json.loads(sent.arguments), sent.status) == (*call, "completed")
    assert message.content[0].text == "Done, I think."


@only_on("vllm")
@pytest.mark.parametrize("mode", ["auto", "required"])
def test_vllm_keeps_a_custom_tool_among_allowed_tools(client, mode):
    custom = {"type": "custom", "name": "patch"}
    script = client.server.script("</think>" + client.text(("patch", {"input": "a b"})))
    response = client.openai.responses.create(
        model=client.server.model,
        input=script.cue,
        tools=[custom, flat(WRITE)],
        tool_choice={"type": "allowed_tools", "mode": mode, "tools": [custom]},
    )
    assert [(item.type, item.input) for item in response.output] == [("custom_tool_call", "a b")]


def test_messages_pings_while_it_holds_a_call(client):
    call = ("write", {"path": "a", "text": "word " * 300})
    script = client.server.script("</think>" + client.text(call), step=16, delay=0.2)
    body = {
        "model": client.server.model,
        "max_tokens": 1000,
        "messages": [{"role": "user", "content": script.cue}],
        "tools": [{"name": "write", "input_schema": WRITE["function"]["parameters"]}],
        "stream": True,
    }
    lines = requests.post(f"{client.server.url}/v1/messages", json=body).text.splitlines()
    assert lines.index("event: ping") < lines.index("event: content_block_start")


def regex_constraint(client, pattern):
    fields = {"regex": pattern}
    return {"structured_outputs": fields} if client.server.engine == "vllm" else fields


def test_a_forced_call_refuses_another_constraint(client, script):
    extra = regex_constraint(client, "a+")
    with pytest.raises(openai.BadRequestError, match="forced tool call cannot be combined"):
        client.ask(script, stream=False, tools=[SELECT], tool_choice="required", extra=extra)


def test_the_requests_own_constraint_waits_for_reasoning(client):
    extra = regex_constraint(client, "[0-9]+")
    script = client.server.script("Hmm.</think>Many.", "Hmm.</think>12")
    assert client.ask(script, stream=True, thinking=True, extra=extra) == Answer("Hmm.", "12")


@only_on("vllm")
@pytest.mark.parametrize("stream", [True, False])
def test_vllm_hides_reasoning_on_request(client, script, stream):
    options = {"thinking": True, "tools": [SELECT], "extra": {"include_reasoning": False}}
    assert client.ask(script, stream=stream, **options) == (
        Answer("", "Here goes.", [CALL], "tool_calls")
    )


@only_on("vllm")
def test_vllm_counts_reasoning_tokens(client, script):
    messages = [{"role": "user", "content": script.cue}]
    create, model = client.openai.chat.completions.create, client.server.model
    whole = create(model=model, messages=messages)
    options = {"include_usage": True, "continuous_usage_stats": True}
    *_, last = create(model=model, messages=messages, stream=True, stream_options=options)
    counts = [reply.usage.completion_tokens_details.reasoning_tokens for reply in (whole, last)]
    assert counts == [client.count_tokens("Let me see.")] * 2


@only_on("sglang")
@pytest.mark.parametrize("stream", [True, False])
def test_sglang_keeps_reasoning_in_content_on_request(client, script, stream):
    options = {"thinking": True, "tools": [SELECT], "extra": {"separate_reasoning": False}}
    assert client.ask(script, stream=stream, **options) == (
        Answer("", "Let me see.</think>Here goes.", [CALL], "tool_calls")
    )


@only_on("sglang")
def test_sglang_sends_reasoning_in_one_piece_on_request(client, script):
    options = {"thinking": True, "tools": [SELECT], "extra": {"stream_reasoning": False}}
    chunks = client.ask(script, stream=True, **options).chunks
    assert [text for c in chunks if (text := c.model_extra.get("reasoning_content"))] == [
        "Let me see."
    ]


@only_on("sglang")
def test_sglangs_own_parsing_endpoints(client):
    name, text = "toolwire-glm47", client.text(CALL, content="Here goes.")
    body = {"text": text, "tools": [SELECT], "tool_call_parser": name}
    parsed = requests.post(f"{client.server.url}/parse_function_call", json=body).json()
    [call] = parsed["calls"]
    assert (parsed["normal_text"], call["name"], json.loads(call["parameters"])) == (
        "Here goes.",
        *CALL,
    )
    body = {"text": f"<think>Hmm.</think>{text}", "reasoning_parser": name}
    parsed = requests.post(f"{client.server.url}/separate_reasoning", json=body).json()
    assert (parsed["reasoning_text"], parsed["text"]) == ("Hmm.", text)
