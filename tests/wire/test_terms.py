import pickle
import subprocess
import sys
from types import SimpleNamespace

import pytest

from toolwire.formats import resolve
from toolwire.wire import Terms

TOOLS = [{"name": "a"}, {"name": "b"}]


def function(name):
    return {"type": "function", "function": {"name": name}}


@pytest.mark.parametrize(
    ("choice", "allowed", "forced", "parallel"),
    [
        (None, "ab", False, True),
        ("auto", "ab", False, True),
        ("none", "", False, True),
        ({"type": "none"}, "", False, True),
        ("required", "ab", True, True),
        ({"type": "any"}, "ab", True, True),
        ({"type": "auto", "disable_parallel_tool_use": True}, "ab", False, False),
        (function("b"), "b", True, False),
        ({"type": "function", "name": "b"}, "b", True, False),
        ({"type": "custom", "name": "b"}, "b", True, False),
        (SimpleNamespace(type="tool", name="b"), "b", True, False),
        (
            {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [function("b")]}},
            "b",
            False,
            True,
        ),
        (
            {
                "type": "allowed_tools",
                "mode": "required",
                "tools": [{"type": "custom", "name": "a"}, {"type": "web_search"}],
            },
            "a",
            True,
            True,
        ),
        ({"type": "allowed_tools", "tools": []}, "", False, True),
    ],
)
def test_every_shape_of_tool_choice(choice, allowed, forced, parallel):
    terms = Terms.of(TOOLS, tool_choice=choice)
    assert (terms.allowed, terms.forces_call, terms.parallel) == (tuple(allowed), forced, parallel)
    assert Terms.of(TOOLS, tool_choice=terms.tool_choice, parallel=terms.parallel) == terms
    assert pickle.loads(pickle.dumps(terms)) == terms


@pytest.mark.parametrize(
    ("tools", "choice", "words"),
    [
        (TOOLS, "sometimes", "is not auto"),
        (TOOLS, function("c"), "'c', which is not offered"),
        (TOOLS, {"type": "function"}, "names no tool"),
        (TOOLS, {"type": "allowed_tools"}, "no list"),
        ([], "required", "no tool is offered"),
    ],
)
def test_a_choice_that_cannot_be_met(tools, choice, words):
    with pytest.raises(ValueError, match=words):
        Terms.of(tools, tool_choice=choice)


def test_chat_and_responses_requests_give_the_same_terms():
    shared = {"tools": TOOLS, "tool_choice": "required", "parallel_tool_calls": False}
    chat = {
        "messages": [{"role": "tool", "tool_call_id": "1"}],
        "response_format": {"type": "json_object"},
    }
    responses = SimpleNamespace(
        input=[SimpleNamespace(call_id="1")], text={"format": {"type": "json_schema"}}, **shared
    )
    expected = Terms.of(
        TOOLS, tool_choice="required", parallel=False, used_ids=["1"], json_answer=True
    )
    assert Terms.of_request(chat | shared) == Terms.of_request(responses) == expected


def test_the_start():
    format, terms = resolve("glm47"), Terms.of()
    assert terms.opens_in_reasoning(format) == format.reasoning_open
    assert terms.starting(prompt="<think>").opens_in_reasoning(format)
    assert not terms.starting(prompt="</think>").opens_in_reasoning(format)
    assert not terms.starting(prompt="<think>", reasoning_open=False).opens_in_reasoning(format)


def test_the_wire_layer_needs_neither_a_server_nor_a_grammar():
    code = "import sys, toolwire.wire; print({'aiohttp', 'toolwire.grammar'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
