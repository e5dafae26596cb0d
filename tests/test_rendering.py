"""`render` takes a message as callers have it."""

from decimal import Decimal

import pytest
from openai.types.chat import ChatCompletionMessage

import toolwire
from toolwire import Call, Message, syntax

TEXT = (
    "<think>Plan.</think>On it.<tool_call>find"
    "<arg_key>q</arg_key><arg_value>thé</arg_value></tool_call>"
)
ARGUMENTS = '{"q": "thé"}'


def openai(arguments=ARGUMENTS, **members):
    call = {"id": "1", "type": "function", "function": {"name": "find", "arguments": arguments}}
    return {"role": "assistant", "content": "On it.", "tool_calls": [call]} | members


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


@pytest.mark.parametrize(
    "message",
    [
        openai(reasoning="Plan."),
        openai(reasoning=None, reasoning_content="Plan."),
        openai({"q": "thé"}, thinking="Plan."),
        openai(reasoning="Plan.", content=parts("On ", "it.")),
        openai(
            reasoning="Plan.",
            tool_calls=None,
            function_call={"name": "find", "arguments": ARGUMENTS},
        ),
        ChatCompletionMessage(**openai(reasoning_content="Plan.")),
        Message("Plan.", "On it.", [Call("1", "find", {"q": "thé"})]),
        toolwire.parse(TEXT, "glm47").to_openai(),
    ],
)
def test_each_shape_of_a_message_gives_the_same_text(message):
    assert toolwire.render(message, "glm47") == TEXT


@pytest.mark.parametrize("arguments", [None, "", {}, "{}"])
def test_a_call_may_have_no_content_and_no_arguments(arguments):
    text = toolwire.render(openai(arguments, content=None), "glm47")
    assert text == "<tool_call>find</tool_call>"


def test_a_refusal_is_the_assistants_text():
    assert toolwire.render({"content": None, "refusal": "No."}, "glm47") == "No."
    assert toolwire.render({"content": [{"type": "refusal", "refusal": "No."}]}, "glm47") == "No."


def test_a_dict_of_arguments_becomes_json_text():
    call = Call("1", "find", {"q": "thé", "n": 2**64})
    assert call == Call("1", "find", '{"q": "thé", "n": 18446744073709551616}')


@pytest.mark.parametrize(
    ("message", "error", "cause"),
    [
        ("Hello", TypeError, "message must be"),
        ([openai()], TypeError, "message must be"),
        ({"choices": [{"message": openai()}]}, TypeError, "message must be"),
        (openai(role="user"), ValueError, "message.role must be 'assistant'"),
        (openai(content=3), TypeError, "message.content must be"),
        (openai(content=[{"type": "tool_use"}]), TypeError, "content[0] must be a text part"),
        (openai(content=parts(None)), TypeError, "message.content[0].text must be"),
        (openai(reasoning={}), TypeError, "message.reasoning must be"),
        (openai(tool_calls={}), TypeError, "message.tool_calls must be"),
        (openai(tool_calls=[{"custom": {}}]), TypeError, "tool_calls[0].function.name must be"),
        (openai([1]), TypeError, "tool_calls[0].function.arguments must be a dict"),
        (openai({"q": Decimal(1)}), TypeError, "arguments must hold only JSON values"),
        (openai({"q": float("nan")}), ValueError, "arguments must hold only JSON values"),
        (openai('{"q": '), ValueError, "the arguments of 'find' are not JSON"),
    ],
)
def test_a_mistake_in_a_message_is_named(message, error, cause):
    with pytest.raises(error) as raised:
        toolwire.render(message, "glm47")
    assert cause in str(raised.value)


def test_a_message_that_was_edited_is_checked_again():
    message = Message()
    message.calls.append({"name": "find"})
    with pytest.raises(TypeError, match="each entry of calls must be a Call"):
        toolwire.render(message, "glm47")


def test_a_description_with_a_slot_after_its_call_is_refused():
    calls = syntax.enclosed("<a>", syntax.envelope(), "</a>"), syntax.Word("name again"), "<b>"
    with pytest.raises(ValueError, match="after the last Call"):
        toolwire.render(openai(), toolwire.Format("odd", calls))
