"""The decisions that both plugins share, with a tokenizer that has one token a character."""

from types import SimpleNamespace

import pytest

import toolwire
from toolwire.formats import resolve
from toolwire.plugins.deployment import Decoder, Deployment
from toolwire.plugins.terms import Terms
from toolwire.plugins.tokens import Tokens

TOOLS = [
    {"name": "find", "parameters": {"type": "object", "properties": {"q": {"type": "string"}}}}
]
OPEN, CLOSED = "<|assistant|><think>", "<|assistant|></think>"
JSON = {"type": "json_object"}


class Characters:
    eos_token_id = 0

    def encode(self, text, add_special_tokens=False):
        return [ord(character) for character in text]

    def decode(self, ids, skip_special_tokens):
        return "".join(map(chr, ids))


encode = Characters().encode


def deploy(format="glm47", **decoder):
    deployment = Deployment("vllm", f"toolwire-{format}", Characters())
    deployment.decoder = Decoder(**decoder)
    return deployment


def terms(tool_choice="auto", tools=TOOLS, **fields):
    request = SimpleNamespace(tool_choice=tool_choice, parallel_tool_calls=None, **fields)
    return Terms.of(request, tools)


@pytest.fixture
def tags_hold(monkeypatch):
    monkeypatch.setattr("toolwire.plugins.deployment.xgrammar_holds_tags", lambda: True)


def tag(format="glm47", tools=TOOLS, **options):
    return toolwire.constrain(format, tools, **options).structural_tag()


@pytest.mark.parametrize(
    ("choice", "forced"),
    [
        (None, False),
        ("auto", False),
        ("none", False),
        ("required", True),
        ({"type": "function", "function": {"name": "find"}}, True),
        ({"type": "custom", "name": "find"}, True),
        ({"type": "allowed_tools", "mode": "auto", "tools": []}, False),
        ({"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": []}}, True),
    ],
)
def test_which_choices_force_a_call(choice, forced):
    assert terms(choice).forces_call is forced
    assert not terms(choice, tools=None).forces_call


def test_ids_are_found_in_either_kind_of_history():
    messages = [{"role": "user"}, {"tool_call_id": "a"}, SimpleNamespace(tool_call_id="b")]
    assert terms(messages=messages).used_ids == ["a", "b"]
    assert terms(input=[{"type": "function_call_output", "call_id": "c"}]).used_ids == ["c"]
    assert terms(input="Hello.").used_ids == ()


def test_a_closer_is_found_at_its_last_token_only():
    tokens, ids = Tokens(resolve("glm47"), Characters()), encode("a > b</think>>")
    assert [at for at in range(len(ids)) if tokens.completes_closer(ids, at)] == [12]


def test_a_continued_turn_is_read_back_to_its_opener():
    tokens, ids = Tokens(resolve("glm47"), Characters()), encode(OPEN + "Hmm. " * 100)
    assert tokens.opens_reasoning(tokens.prompt_tail(ids, continued=True))


def test_placeholders_in_a_prompt_are_passed_over():
    tokens = Tokens(resolve("glm47"), Characters())
    assert tokens.prompt_tail([-1, 2**40, *encode(OPEN)]) == OPEN


def test_a_name_has_its_engines_meaning():
    name = next(a for f in map(resolve, toolwire.format_names()) for a in f.aliases if ":" in a)
    engine, _, name = name.partition(":")
    assert Deployment(engine, f"toolwire-{name}", Characters()).format is resolve(name, engine)


@pytest.mark.parametrize("waits", [True, False])
@pytest.mark.parametrize("one_token", [True, False])
def test_the_engine_owns_an_open_block_if_it_can_see_the_end(tags_hold, waits, one_token):
    deployment = deploy(waits_for_reasoning=waits)
    deployment.tokens.closer_is_one_token = one_token
    guidance = deployment.guide(terms(), OPEN)
    assert guidance.from_first_token is not (waits and one_token)
    assert guidance.value == tag(reasoning_open=guidance.from_first_token)


def test_a_block_that_the_prompt_closed_cannot_be_opened_again(tags_hold):
    assert deploy().guide(terms(), CLOSED).value == tag(reasoning_open=False)


def test_json_is_left_to_the_engine_unless_the_model_may_open_its_reasoning(tags_hold):
    deployment, request = deploy("hermes"), terms(tools=None)
    assert deployment.guide(request, "assistant\n<think>\n", JSON) is None
    assert deployment.guide(request, "assistant\n<think>\n\n</think>\n\n", JSON) is None
    assert deployment.guide(request, "assistant\n", JSON).kind == "structural_tag"
    assert deployment.guide(request, "assistant\n") is None


def test_the_engines_strict_level_makes_every_tool_strict(tags_hold):
    assert all(tool.strict for tool in terms().strict_tools().values())
    expected = tag(tools=[{**TOOLS[0], "strict": True}], reasoning_open=False)
    assert deploy(strict=True).guide(terms(), CLOSED).value == expected


def test_an_xgrammar_that_fails_the_probe_gets_json_for_forced_calls(monkeypatch, caplog):
    monkeypatch.setattr("toolwire.plugins.deployment.xgrammar_holds_tags", lambda: False)
    deployment = deploy()
    assert deployment.guide(terms("auto"), OPEN) is None
    assert deployment.guide(terms("required"), OPEN).kind == "json_schema"
    assert caplog.text.count("cannot hold structural tags") == 1

    parser = deployment.parser(terms("required"), prompt=OPEN)
    events = parser.feed('Hmm.</think>[{"name": "find", "arguments": {"q": "tea"}}]')
    message = toolwire.Message.from_events([*events, *parser.finish("stop")])
    assert (message.reasoning, [call.name for call in message.calls]) == ("Hmm.", ["find"])


@pytest.mark.parametrize("format", toolwire.format_names())
def test_the_json_fallback_is_read_after_any_formats_reasoning(format):
    deployment = deploy(format, backend="outlines")
    calls = '[{"name": "find", "arguments": {"q": "tea"}}]'
    after_reasoning = [(True, f"Hmm.{closer}{calls}") for closer in deployment.tokens.closers[:1]]
    for is_open, text in [(False, calls), *after_reasoning]:
        parser = deployment.parser(terms("required"), reasoning_open=is_open)
        message = toolwire.Message.from_events([*parser.feed(text), *parser.finish("stop")])
        assert (message.reasoning, message.content) == ("Hmm." * is_open, "")
        assert [call.name for call in message.calls] == ["find"]
