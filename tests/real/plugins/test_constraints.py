"""The engines' own masks hold a scripted model to our grammar."""

import json
import re

import openai
import pytest

from tests.real.plugins.client import Answer
from tests.real.plugins.schemas import KINDS, STRING, WEATHER, WRITE, is_right, record, tool

TOOLS = [WEATHER, WRITE]
OSLO, NOTE = ("weather", {"city": "Oslo", "days": 2}), ("write", {"path": "a", "text": "b"})
CITY = {"type": "json_schema", "json_schema": {"name": "city", "schema": record(city=STRING)}}


@pytest.fixture(
    scope="module",
    params=["glm45", "glm47", "qwen3_coder", "hermes", "kimi_k2", "deepseek_v4", "openai"],
)
def clients(request, both_engines):
    with both_engines(request.param) as clients:
        yield clients


@pytest.fixture(params=[0, 1], ids=["vllm", "sglang"])
def client(request, clients):
    return clients[request.param]


@pytest.fixture(params=["Let me see.", ""], ids=["thinking", "not thinking"])
def reasoning(request):
    return request.param


def check_blocked(client, attempt, fallback, reasoning, **fields):
    """The model tries one text, and is made to write the other."""
    script = client.server.script(attempt, fallback)
    fields.setdefault("tools", TOOLS)
    answer = client.ask(script, stream=True, thinking=bool(reasoning), **fields)
    assert script.outcome()["written"] == fallback
    assert answer.reasoning == reasoning
    return answer


def test_six_kinds_of_schema_streamed_and_whole(client):
    results = {(k, stream): is_right(client, k, stream) for k in KINDS for stream in (True, False)}
    assert results == dict.fromkeys(results, True)


def test_prose_and_calls_are_free_under_auto(client, reasoning):
    script = client.server.script(client.text(OSLO, NOTE, reasoning=reasoning, content="Sure."))
    answer = client.ask(script, stream=True, thinking=bool(reasoning), tools=TOOLS)
    assert answer == Answer(reasoning, "Sure.", [OSLO, NOTE], "tool_calls")


def test_an_unknown_tool(client, reasoning):
    good = client.text(OSLO, reasoning=reasoning)
    attempt = good.replace("weather", "forecast")
    assert check_blocked(client, attempt, good, reasoning).calls == [OSLO]


def test_a_repeated_key(client, reasoning):
    good = client.text(NOTE, reasoning=reasoning)
    attempt = client.text(("write", {"path": "a", "AGAIN": "c", "text": "b"}), reasoning=reasoning)
    assert check_blocked(client, attempt.replace("AGAIN", "path"), good, reasoning).calls == [NOTE]


def test_prose_under_required(client, reasoning):
    attempt = client.text(reasoning=reasoning, content="No need.")
    good = client.text(OSLO, reasoning=reasoning)
    answer = check_blocked(client, attempt, good, reasoning, tool_choice="required")
    assert answer == Answer(reasoning, "", [OSLO], "tool_calls")


def test_another_tool_under_a_named_choice(client, reasoning):
    attempt, good = (client.text(call, reasoning=reasoning) for call in (NOTE, OSLO))
    named = {"type": "function", "function": {"name": "weather"}}
    assert check_blocked(client, attempt, good, reasoning, tool_choice=named).calls == [OSLO]


def test_a_second_call_when_parallel_calls_are_off(client, reasoning):
    attempt = client.text(OSLO, NOTE, reasoning=reasoning)
    script = client.server.script(attempt, client.text(OSLO, reasoning=reasoning))
    options = {"thinking": bool(reasoning), "parallel_tool_calls": False, "max_tokens": 200}
    assert client.ask(script, stream=True, tools=TOOLS, **options).calls == [OSLO]
    assert "write" not in script.outcome()["written"]


def test_a_call_under_none(client, reasoning):
    script = client.server.script(client.text(OSLO, reasoning=reasoning, content="Sure."))
    options = {"thinking": bool(reasoning), "tool_choice": "none", "max_tokens": 60}
    assert client.ask(script, stream=True, tools=TOOLS, **options).calls == []
    assert "Oslo" not in script.outcome()["written"]


@pytest.mark.parametrize("tools", [TOOLS, None], ids=["tools", "no tools"])
def test_prose_under_a_response_format(client, reasoning, tools):
    attempt = client.text(reasoning=reasoning, content="Oslo.")
    good = client.text(reasoning=reasoning, content='{"city": "Oslo"}')
    unspaced = re.sub(r"\s+\{", "{", good)  # an engine's own JSON grammar allows no layout
    script = client.server.script(attempt, good, unspaced)
    options = {"thinking": bool(reasoning), "tools": tools, "response_format": CITY}
    answer = client.ask(script, stream=False, **options)
    assert (answer.reasoning, json.loads(answer.content)) == (reasoning, {"city": "Oslo"})


def test_a_bad_schema_fails_its_own_request(client):
    script = client.server.script(client.text(OSLO))
    broken = tool("broken", record(a={"$ref": "#/$defs/missing"}))
    broken["function"]["strict"] = True
    with pytest.raises(openai.BadRequestError, match=r"broken|missing"):
        client.ask(script, stream=True, tools=[broken], tool_choice="required")
    assert client.ask(script, stream=True, tools=TOOLS).calls == [OSLO]
