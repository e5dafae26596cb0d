"""Every grammar, run by xgrammar and by llama.cpp."""

import pytest

from tests.grammar import cases
from tests.grammar.properties import check_complete, check_sound, check_tangle
from tests.real.grammar.engines import LlamaCpp, Xgrammar
from toolwire import constrain, format_names, parse

pytestmark = pytest.mark.parametrize("backend", [Xgrammar, LlamaCpp])


@pytest.mark.parametrize("name", cases.TURNS)
def test_turns(backend, name):
    cases.TURNS[name].check(backend)


@pytest.mark.parametrize("format", ["glm47", "qwen3_coder", "minimax_m2", "deepseek_v4", "kimi_k3"])
def test_an_ordinary_value_may_hold_whole_calls(backend, format):
    tools = [cases.FIND | {"strict": False}]
    example = cases.written(format, {"q": "inner", "n": "x"}, {"other": 1})
    text = cases.written(format, {"q": f"Use:\n{example}\nlike so.", "n": 1})
    assert len(parse(text, format, tools, reasoning_open=False).calls) == 1
    assert backend(constrain(format, tools)).accepts(text)


@pytest.mark.parametrize(("name", "format"), cases.VALUE_CASES)
def test_values(backend, format, name):
    cases.value_case(name, format).check(backend)


@pytest.mark.parametrize("format", format_names())
def test_complete(backend, format):
    strict = check_complete(backend, format, f"{backend.__name__}/0", strict=True, replies=4)
    assert strict + check_complete(
        backend, format, f"{backend.__name__}/1", strict=False, replies=3
    )


@pytest.mark.parametrize("format", format_names())
def test_sound(backend, format):
    seeds = (f"{backend.__name__}/{seed}" for seed in range(10))
    assert any(check_sound(backend, format, seed, walks=5) for seed in seeds)


@pytest.mark.parametrize("format", cases.VALUE_FORMATS)
def test_sound_on_tangled_schemas(backend, format):
    seeds = [f"{backend.__name__}/{format}/{seed}" for seed in range(6)]
    assert sum(check_tangle(backend, format, seed, walks=3) for seed in seeds)
