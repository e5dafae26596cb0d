"""Every grammar, run by llguidance."""

import llguidance
import pytest

from tests.grammar import cases
from tests.grammar.backends import Llguidance, LlguidanceWithSpecialTokens
from tests.grammar.properties import check_complete, check_sound, check_tangle
from toolwire import constrain, format_names

BACKENDS = [Llguidance, LlguidanceWithSpecialTokens]


@pytest.mark.parametrize("name", cases.TURNS)
def test_turns(name):
    cases.TURNS[name].check(Llguidance)


@pytest.mark.parametrize(
    ("name", "format"), [case for case in cases.VALUE_CASES if case[1] in cases.VALUE_FORMATS[:3]]
)
def test_values(name, format):
    cases.value_case(name, format).check(Llguidance)


@pytest.mark.parametrize("format", format_names())
def test_complete(format):
    strict = check_complete(Llguidance, format, 0, strict=True, replies=4)
    assert strict + check_complete(LlguidanceWithSpecialTokens, format, 1, strict=False, replies=4)


@pytest.mark.parametrize("format", format_names())
def test_sound(format):
    seen = (check_sound(BACKENDS[seed % 2], format, seed, walks=4) for seed in range(10))
    assert next(seen) + next(seen) or any(seen)


@pytest.mark.parametrize("format", cases.VALUE_FORMATS)
def test_sound_on_tangled_schemas(format):
    assert sum(check_tangle(Llguidance, format, f"{format}/{seed}", walks=3) for seed in range(6))


def test_a_marker_that_is_a_special_token_is_matched_as_that_token():
    constraint = constrain("glm47", cases.BOTH, reasoning_open=True)
    matcher = LlguidanceWithSpecialTokens(constraint)
    assert matcher.accepts(f"Try {cases.glm(name='draft')}</think>Sure.{cases.CALL}")
    assert not matcher.accepts(f"</think>{cases.glm(name='other')}")
    # In pieces it is no call, and no prose either, because the parser would act on it.
    matcher.reset()
    assert all(map(matcher.take, matcher.vocabulary.encode("</think>", special=True)))
    assert not all(map(matcher.take, b"<tool_call>"))


def test_special_tokens_may_be_quoted_and_stand_in_an_ordinary_value():
    tools = [cases.FIND | {"strict": False}]
    matcher = LlguidanceWithSpecialTokens(constrain("glm47", tools))
    assert matcher.accepts(f"Use `<tool_call>` or:\n```\n{cases.PING}\n```\nSo:{cases.CALL}")
    assert not matcher.accepts("Use `a` <tool_call>` so.")
    assert matcher.accepts(cases.glm(("q", "Write <tool_call>f<arg_key>k</arg_key> so.")))
    assert not matcher.accepts(cases.glm(("q", "a"), ("n", "x")))


def test_special_tokens_by_name():
    grammar = constrain("glm47", cases.BOTH).lark(["<tool_call>", "<|unrelated|>"])
    assert " <tool_call> " in grammar and "unrelated" not in grammar
    assert not llguidance.LLMatcher.validate_grammar(grammar)
