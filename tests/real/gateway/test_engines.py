"""The gateway in front of the real vLLM and SGLang servers, whose model is scripted."""

import json

import pytest

from tests.gateway.running import StartupError, calls_of, serve
from tests.gateway.tiny import tool
from tests.real import rigs

MARKERS = ["<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"]
TOOLS = [tool(city={"type": "string"}, days={"type": "integer"})]
OPENING = "<tool_call>weather<arg_key>city</arg_key><arg_value>Oslo</arg_value>"
CALL = f"{OPENING}<arg_key>days</arg_key><arg_value>3</arg_value></tool_call>"
PARSED = ("weather", {"city": "Oslo", "days": 3})


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return rigs.standin_model(tmp_path_factory.mktemp("model"), special_tokens=MARKERS)


@pytest.fixture(scope="module", params=rigs.ENGINES)
def engine(request, model):
    with rigs.serve(request.param, model) as server:
        yield server


@pytest.fixture(scope="module")
def gateway(engine, model):
    with in_front_of(engine, model) as gateway:
        yield gateway


def in_front_of(engine, model, format="glm47"):
    flags = ["--backend", engine.engine, "--url", engine.url, "--format", format]
    return serve("--model", model, *flags)


@pytest.mark.parametrize("stream", [False, True])
def test_a_two_turn_exchange(engine, gateway, stream):
    script = engine.script(f"<think>Hm ☕</think>Sure.{CALL}")
    messages = [{"role": "user", "content": script.cue}]
    message, reason, usage = gateway.ask(messages, stream, tools=TOOLS)
    assert (message["reasoning"], message["content"]) == ("Hm ☕", "Sure.")
    assert (calls_of(message), reason) == ([PARSED], "tool_calls")
    assert 15 < usage.completion_tokens < 30

    script = engine.script("Cold.")
    result = {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": script.cue}
    message, reason, _ = gateway.ask([*messages, message, result], stream, tools=TOOLS)
    assert (message["content"], reason) == ("Cold.", "stop")
    assert '{"city": "Oslo", "days": 3}' in script.outcome()["prompt"]


def test_the_engines_masks_enforce_the_constraint(engine, gateway):
    script = engine.script("I would rather not.", CALL.replace("weather", "wipe"), CALL)
    message, _, _ = gateway.ask(script.cue, True, tools=TOOLS, tool_choice="required")
    assert (calls_of(message), message.get("content")) == ([PARSED], None)


def test_sampling_settings_are_accepted_and_a_limit_cuts_a_call(engine, gateway):
    settings = {"seed": 1, "top_p": 0.9, "logit_bias": {"5": 1}, "extra_body": {"top_k": 5}}
    cue = engine.script(CALL).cue
    message, reason, usage = gateway.ask(cue, True, tools=TOOLS, max_tokens=8, **settings)
    assert (calls_of(message), reason, usage.completion_tokens) == ([], "length", 8)


def test_a_loop_is_aborted(engine, gateway):
    once = "<tool_call>weather</tool_call>"
    script = engine.script(once * 2000, delay=0.001)
    _, reason, usage = gateway.ask(script.cue, True, tools=TOOLS)
    assert reason == "length"
    assert usage.completion_tokens >= 128 * 3
    assert script.outcome()["written"].count(once) < 1000


def test_a_client_that_leaves_aborts_the_generation(engine, gateway):
    script = engine.script("word " * 3000, delay=0.01)
    with gateway.create(script.cue, stream=True) as chunks:
        next(chunks)
    assert script.outcome()["written"].count("word") < 1000


def test_the_engines_masks_hold_a_custom_tool_to_its_grammar(engine, gateway):
    grammar = 'start: "BEGIN\\n" ("+" /.*/ "\\n")+ "END"'
    tool = {"type": "custom", "name": "edit"}
    tool["format"] = {"type": "grammar", "syntax": "lark", "definition": grammar}
    call = "<tool_call>edit<arg_key>input</arg_key><arg_value>{}</arg_value></tool_call>".format
    script = engine.script(call("BEGIN\nno sign\nEND"), call("BEGIN\n+a < b\nEND"))
    [item] = gateway.respond(script.cue, True, tools=[tool]).output
    assert item.input == "BEGIN\n+a < b\nEND"


def test_plain_completions(engine, gateway):
    cue = engine.script("It is cold.").cue
    reply = json.load(gateway.request("POST", "/v1/completions", {"prompt": cue}))
    assert reply["choices"][0]["text"] == "It is cold."


def test_several_choices_and_the_engines_own_fields(engine, gateway):
    extra = {"cache_salt": "tenant", "priority": 0, "min_tokens": 1}
    reply = gateway.create(engine.script("It is cold.").cue, n=2, extra_body=extra)
    assert [choice.message.content for choice in reply.choices] == ["It is cold."] * 2


@pytest.mark.parametrize(("parser", "format"), [("deepseek_r1", "glm47"), ("gemma4", "gemma4")])
def test_vllm_with_a_reasoning_parser_is_found_to_ignore_constraints(tmp_path, parser, format):
    """Gemma's holds constraints back only in a block that the prompt has opened."""
    tokens = ["<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>"]
    model = rigs.standin_model(tmp_path, special_tokens=tokens)
    with (
        rigs.serve("vllm", model, "--reasoning-parser", parser) as engine,
        pytest.raises(StartupError, match=r"ignored a constraint.*--reasoning-parser"),
        in_front_of(engine, model, format),
    ):
        pass
