"""The public names: what they take, and what they refuse."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
from openai.types.chat import ChatCompletionFunctionTool, ChatCompletionMessage
from openai.types.responses import FunctionTool

import toolwire
from tests.replay import calls_of
from tests.samples import written
from toolwire import Call, Message

SCHEMA = {"type": "object", "properties": {"q": {"type": "string"}}}
FUNCTION = {"name": "find", "parameters": SCHEMA}


@pytest.mark.parametrize(
    "tool",
    [
        {"type": "function", "function": FUNCTION},
        {"type": "function", **FUNCTION},
        {"name": "find", "input_schema": SCHEMA},
        {"name": "find", "inputSchema": SCHEMA},
        ChatCompletionFunctionTool(type="function", function=FUNCTION),
        FunctionTool(type="function", strict=False, **FUNCTION),
        SimpleNamespace(name="find", inputSchema=SCHEMA),
    ],
)
def test_tools_come_in_any_shape(tool):
    tools = iter([{"type": "web_search"}, tool])
    message = toolwire.parse(written("glm47", ("find", {"q": "7"})), "glm47", tools)
    assert (calls_of(message), message.notes) == ([("find", {"q": "7"})], [])


@pytest.mark.parametrize(
    ("mistake", "error", "cause"),
    [
        (lambda: toolwire.Parser("glm-4.7"), ValueError, "did you mean 'glm47'"),
        (lambda: toolwire.Parser(None), TypeError, "format must be a name"),
        (lambda: toolwire.Parser("glm47", FUNCTION), TypeError, "tools must be a list"),
        (lambda: toolwire.Parser("glm47", [{"parameters": {}}]), ValueError, "tool 0 has no name"),
        (lambda: toolwire.parse(b"", "glm47"), TypeError, "must be a str"),
        (lambda: toolwire.parse("", "glm47", finish="eos"), ValueError, "not 'eos'"),
    ],
)
def test_a_callers_mistake_is_named(mistake, error, cause):
    with pytest.raises(error, match=cause):
        mistake()


def test_a_finished_parser_takes_no_more_text():
    parser = toolwire.Parser("glm47")
    parser.feed("Plan.")
    parser.finish()
    with pytest.raises(RuntimeError, match="finished"):
        parser.feed("More.")


def test_the_message_is_one_that_openai_takes():
    message = toolwire.parse(written("hermes", ("find", {"q": "a"}), ("find", {})), "hermes")
    first, second = ChatCompletionMessage.model_validate(message.to_openai()).tool_calls
    assert (first.function.name, first.function.arguments) == ("find", '{"q": "a"}')
    assert first.id != second.id
    assert Message(content="Hi.").to_openai() == {"role": "assistant", "content": "Hi."}


@pytest.mark.parametrize(
    ("format", "message"),
    [
        ("glm47", Message(calls=[Call("", "f", '{"a": "x</arg_value><arg_key>b"}')])),
        ("minicpm5", Message(calls=[Call("", "f", '{"a": "<]]></param>"}')])),
        ("minimax_m3", Message(calls=[Call("", "f", '{"a": null}')])),
        ("hermes", Message(calls=[Call("", "f", "[]")])),
        ("hermes", Message(calls=[Call("", "f", '{"a": NaN}')])),
        ("hermes", Message(calls=[Call("", "f", '{"a":' + "[" * 5000 + "]" * 5000 + "}")])),
        ("hermes", Message(reasoning="It ends at </think>, I think.")),
        ("glm47", Message(content="<tool_call>f</tool_call>")),
        ("llama3_json", Message(reasoning="Plan.")),
        (toolwire.Format("no_call", calls="<call>"), Message(calls=[Call("", "f", "{}")])),
    ],
)
def test_render_refuses_what_the_format_cannot_spell(format, message):
    with pytest.raises(ValueError, match=f"{format} cannot spell"):
        toolwire.render(message, format)


def test_render_takes_another_spelling_where_the_templates_would_not_read_back():
    arguments = {"code": "f('a', b='c')"}
    assert calls_of(toolwire.parse(written("lfm2", ("f", arguments)), "lfm2")) == [("f", arguments)]


def test_render_replaces_only_a_foreign_id():
    ids = ["call_1", "functions.f:9", "functions.other:2"]
    text = toolwire.render(Message(calls=[Call(id, "f", "{}") for id in ids]), "kimi_k2")
    read = [call.id for call in toolwire.parse(text, "kimi_k2").calls]
    assert read == ["functions.f:0", "functions.f:9", "functions.f:2"]


def test_importing_loads_no_format_and_nothing_heavy():
    code = "import sys; from toolwire import parse; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = {"toolwire.formats.zai", "toolwire.grammar", "jinja2", "huggingface_hub", "aiohttp"}
    assert "toolwire.parsing" in modules and heavy.isdisjoint(modules)
