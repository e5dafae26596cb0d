"""Streamed and whole, on vLLM and on SGLang, a reply comes out one way.

Constraints are off, so that the model can write what a grammar would forbid.
"""

import pytest

from tests.real.plugins.client import Answer
from tests.real.plugins.schemas import KINDS, SELECT, WEATHER, WRITE

TOOLS = [SELECT, WEATHER, WRITE]
OSLO, ROME = ("weather", {"city": "Oslo", "days": 2}), ("weather", {"city": "Rome", "days": 3})


@pytest.fixture(
    scope="module", params=["glm47", "qwen3_coder", "hermes", "kimi_k2", "deepseek_v4", "openai"]
)
def clients(request, both_engines):
    with both_engines(request.param, env={"TOOLWIRE_CONSTRAIN": "0"}) as clients:
        yield clients


@pytest.fixture
def write(clients):
    return clients[0].text


def answers(clients, text, step=1, **fields):
    fields.setdefault("tools", TOOLS)
    return {
        (client.server.engine, stream): client.ask(
            client.server.script(text, step=step), stream=stream, **fields
        )
        for client in clients
        for stream in (True, False)
    }


def check(clients, text, expected, **fields):
    got = answers(clients, text, **fields)
    assert got == dict.fromkeys(got, expected)
    return list(got.values())


@pytest.mark.parametrize("step", [1, 3, 64])
def test_reasoning_content_and_typed_calls(clients, write, step):
    calls = [*KINDS["oneOf"][1], ("write", {"path": "007", "text": ' a < b\n"海" \\n '})]
    text = write(*calls, reasoning="Let me see.", content="Here goes.")
    expected = Answer("Let me see.", "Here goes.", calls, "tool_calls")
    for answer in check(clients, text, expected, thinking=True, step=step):
        assert len(set(answer.ids)) == 2


def test_a_repeated_key_has_its_last_value(clients, write):
    text = write(("write", {"path": "a", "text": "b", "AGAIN": "c"})).replace("AGAIN", "path")
    check(clients, text, Answer(calls=[("write", {"path": "c", "text": "b"})], finish="tool_calls"))


def test_a_cut_call_is_not_sent_and_earlier_calls_stand(clients, write):
    text = write(OSLO, ("write", {"path": "x", "text": "rm -rf /srv/build"}))
    limit = clients[0].count_tokens(text[: text.index("srv")])
    check(clients, text, Answer(calls=[OSLO], finish="length"), max_tokens=limit)


def test_a_call_cut_by_a_stop_string_is_not_sent(clients, write):
    text = write(("write", {"path": "x", "text": "rm -rf /srv/build"}))
    check(clients, text, Answer(finish="length"), stop=["srv"])


@pytest.mark.parametrize("cause", ["end of turn", "stop string"])
def test_a_long_call_that_breaks_ends_as_length(clients, write, cause):
    text = write(("write", {"path": "x", "text": "word " * 250 + "END and more"}))
    ending = {"stop": ["END"]} if cause == "stop string" else {}
    got = answers(clients, text if ending else text.partition("END")[0], step=16, **ending)
    for (_, stream), answer in got.items():
        assert answer.finish == "length"
        assert [type(arguments) for _, arguments in answer.calls] == [str] * stream


def test_a_long_call_streams_and_stays_unclosed_when_cut(clients, write):
    text = write(("write", {"path": "x", "text": "word " * 400 + "END"}))
    got = answers(clients, text, step=8, max_tokens=350)
    for (_, stream), answer in got.items():
        assert answer.finish == "length"
        if stream:
            [(_, arguments)] = answer.calls
            assert arguments.rstrip().endswith("word word")
        else:
            assert answer.calls == []


def draft(client, *calls):
    """A reply whose reasoning has the text of a call in it."""
    call = client.text(OSLO).strip()
    if client.format == "openai":
        call = call.partition("to=")[2].replace("<|constrain|>", "").replace("<|message|>", " ")
    reasoning = f"I could write {call} but no."
    return reasoning, client.text(*calls, reasoning="REASONING").replace("REASONING", reasoning)


def test_a_draft_in_reasoning_stays_reasoning(clients):
    reasoning, text = draft(clients[0], ROME)
    check(clients, text, Answer(reasoning, "", [ROME], "tool_calls"), thinking=True)


def test_a_draft_that_is_cut_stays_reasoning(clients):
    reasoning, text = draft(clients[0], ROME)
    limit = clients[0].count_tokens(text[: text.index(" but no.")])
    expected = Answer(reasoning.removesuffix(" but no."), finish="length")
    check(clients, text, expected, thinking=True, max_tokens=limit)


@pytest.mark.parametrize("step", [1, 64])
def test_a_call_in_reasoning_counts_if_it_ends_the_turn(clients, write, step):
    if clients[0].format == "openai":
        text = write(OSLO, reasoning="Let me see.").replace("<|end|>", "")
    else:
        text = write(reasoning="REASONING").replace("REASONING", "Let me see." + write(OSLO))
    for answer in answers(clients, text, thinking=True, step=step).values():
        assert (answer.reasoning.strip(), answer.calls) == ("Let me see.", [OSLO])


@pytest.mark.parametrize("step", [1, 64])
def test_text_that_was_held_to_the_end_is_sent(clients, write, step):
    check(clients, write(content="So a <"), Answer(content="So a <"), step=step)
    assert "no complete call parsed" not in clients[1].server.log()


def test_reasoning_is_split_without_tools(clients, write):
    text = write(reasoning="Let me see.", content="Hello.")
    check(clients, text, Answer("Let me see.", "Hello."), thinking=True, tools=None)


def test_without_tools_the_text_of_a_call_is_content(clients, write):
    got = list(answers(clients, write(OSLO), tools=None).values())
    assert got == [got[0]] * 4
    assert "Oslo" in got[0].content and got[0].calls == []


def test_no_call_is_sent_under_tool_choice_none(clients, write):
    check(clients, write(OSLO, content="Hello."), Answer(content="Hello."), tool_choice="none")


def test_one_call_is_sent_when_parallel_calls_are_off(clients, write):
    expected = Answer(calls=[OSLO], finish="tool_calls")
    check(clients, write(OSLO, ROME), expected, parallel_tool_calls=False)


def test_an_empty_reply(clients):
    check(clients, "", Answer())


def test_an_id_from_the_history_is_not_used_again(clients, write):
    text = write(OSLO)
    [first] = clients[0].ask(clients[0].server.script(text), stream=False, tools=TOOLS).ids
    call = {"id": first, "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    history = [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": first, "content": "Rain."},
    ]
    for answer in answers(clients, text, history=history).values():
        [id] = answer.ids
        assert id != first
        assert id == "functions.weather:1" or clients[0].format != "kimi_k2"


def test_an_escape_that_is_not_a_character_fails_no_request(clients, write):
    text = write(("HALF", {"HALF": "HALF"})).replace("HALF", "\\ud800")
    got = list(answers(clients, text).values())
    assert got == [got[0]] * 4
    assert got[0].calls or got[0].content
