"""A caller's mistake gets the same error in both builds, and it names the argument."""

import pytest

from toolwire import Parser, parse

MISTAKES = [
    ("tools", "read", "tools must be a list, not str"),
    ("prompt", [1, 2], "prompt must be a str, not list"),
    ("reasoning_open", "no", "reasoning_open must be a bool, not str"),
    ("rescue", 2.5, "rescue must be a bool, not float"),
    ("seed", 0.5, "seed must be an int or a str, not float"),
]


@pytest.mark.parametrize(("name", "value", "message"), MISTAKES)
def test_an_option_of_the_wrong_type(name, value, message):
    with pytest.raises(TypeError, match=message):
        Parser("hermes", **{name: value})
    with pytest.raises(TypeError, match=message):
        parse("", "hermes", **{name: value})


@pytest.mark.parametrize("text", [b"Hello", None, 7, ["Hello"]])
def test_text_of_the_wrong_type(text):
    with pytest.raises(TypeError, match=f"text must be a str, not {type(text).__name__}"):
        parse(text, "hermes")
    with pytest.raises(TypeError, match=f"chunk must be a str, not {type(text).__name__}"):
        Parser("hermes").feed(text)


@pytest.mark.parametrize("finish", [None, 1, "tool_calls"])
def test_an_unknown_finish(finish):
    with pytest.raises(ValueError, match='finish must be "stop" or "length"'):
        parse("", "hermes", finish=finish)
    with pytest.raises(ValueError, match='reason must be "stop" or "length"'):
        Parser("hermes").finish(finish)


def test_a_format_of_the_wrong_type():
    with pytest.raises(TypeError, match=r"format .* not NoneType"):
        Parser(None)
    with pytest.raises(TypeError, match=r"format .* not list"):
        parse("", [])
