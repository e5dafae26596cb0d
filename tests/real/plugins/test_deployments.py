"""Models and settings for which an engine has code of its own."""

import json
from importlib import resources

import anthropic
import openai
import pytest

from tests.real.plugins.client import Answer, Client
from tests.real.plugins.families import FAMILIES, parser_flags, serve_family
from tests.real.plugins.schemas import WEATHER
from tests.real.rigs import ENGINES, StartupError, mistral_model, serve, standin_model

OSLO = ("weather", {"city": "Oslo", "days": 2})
ARGUMENTS = json.dumps(OSLO[1])


def test_sglang_lets_kimi_k3_write_more_than_a_token():
    config = {"architectures": ["KimiK3ForCausalLM"]}
    with serve_family("sglang", "kimi_k3", config=config) as client:
        script = client.server.script(client.text(OSLO, reasoning="Hmm.", content="Sure."))
        for stream in (True, False):
            answer = client.ask(script, stream=stream, thinking=True, tools=[WEATHER])
            assert answer == Answer("Hmm.", "Sure.", [OSLO], "tool_calls")


@pytest.fixture(scope="module", params=ENGINES)
def mistral(request, tmp_path_factory):
    model = mistral_model(tmp_path_factory.mktemp("mistral"), version=11)
    with serve(request.param, model, *parser_flags(request.param, "toolwire")) as server:
        yield Client(server, "mistral", None, None)


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    "call",
    [
        f"weather[ARGS]{ARGUMENTS}",
        f"weather[CALL_ID]k3Jd8Lm0P[ARGS]{ARGUMENTS}",
        f'[{{"name": "weather", "arguments": {ARGUMENTS}}}]',
    ],
    ids=["v13", "v11", "v7"],
)
def test_mistrals_own_tokenizer(mistral, call, stream):
    text = f"[THINK]Hmm, 海.[/THINK]Sure.[TOOL_CALLS]{call}"
    script = mistral.server.script(text.replace("weather", "forecast"), text)
    answer = mistral.ask(script, stream=stream, thinking=None, tools=[WEATHER])
    assert answer == Answer("Hmm, 海.", "Sure.", [OSLO], "tool_calls")
    assert answer.ids == ["k3Jd8Lm0P"] or "[CALL_ID]" not in call

    call = {"name": "weather", "arguments": ARGUMENTS}
    history = [
        {"role": "user", "content": "Oslo?"},
        {
            "role": "assistant",
            "tool_calls": [{"id": answer.ids[0], "type": "function", "function": call}],
        },
        {"role": "tool", "tool_call_id": answer.ids[0], "content": "Rain."},
        {"role": "assistant", "content": "It rains."},
    ]
    script = mistral.server.script("Bye.")
    options = {"thinking": None, "tools": [WEATHER], "history": history}
    assert mistral.ask(script, stream=stream, **options) == Answer(content="Bye.")


def test_sglang_refuses_mistrals_sentencepiece_mode(tmp_path):
    """It would send every reply as raw pieces, with no call in it."""
    model = mistral_model(tmp_path, version=3)
    (model / "tekken.json").unlink()
    source = resources.files("mistral_common") / "data/mistral_instruct_tokenizer_240323.model.v3"
    (model / "tokenizer.model.v3").write_bytes(source.read_bytes())
    flags = [*parser_flags("sglang", "toolwire"), "--tokenizer-mode", "mistral"]
    with (
        pytest.raises(StartupError, match="leave out --tokenizer-mode mistral"),
        serve("sglang", model, *flags),
    ):
        pass


def check_runs_free(client):
    script = client.server.script(client.text(OSLO, reasoning="Hmm."))
    options = {"stream": False, "thinking": True, "tools": [WEATHER]}
    assert client.ask(script, **options) == Answer("Hmm.", "", [OSLO], "tool_calls")
    assert client.ask(script, tool_choice="none", **options).calls == []
    with pytest.raises(openai.BadRequestError, match="tool_choice cannot force a call"):
        client.ask(script, tool_choice="required", **options)
    assert client.server.log().count("takes no grammar") == 1


def test_vllms_diffusion_models_run_free():
    with serve_family("vllm", "glm47", config={"canvas_length": 1}) as client:
        check_runs_free(client)


def test_sglangs_uno_speculation_runs_free():
    with serve_family("sglang", "glm47", "--speculative-algorithm", "UNO") as client:
        check_runs_free(client)


BYTE_TOKENIZER = {"tokenizer_class": "ByT5Tokenizer", "extra_ids": 0}


@pytest.mark.parametrize("engine", ENGINES)
def test_a_tokenizer_that_xgrammar_cannot_take_runs_free(engine, tmp_path):
    family = FAMILIES["glm47"]
    config = {"eos_token_id": 1, "vocab_size": 259}
    model = standin_model(tmp_path, chat_template=family.chat_template, config=config)
    (model / "tokenizer.json").unlink()
    (model / "generation_config.json").unlink()
    (model / "tokenizer_config.json").write_text(json.dumps(BYTE_TOKENIZER))
    with serve(engine, model, *parser_flags(engine, "toolwire-glm47")) as server:
        check_runs_free(Client(server, "glm47", family, None))


@pytest.fixture(scope="module", params=["glm47", "hermes"])
def strict(request):
    """GLM's prompt opens the reasoning block, and Qwen's leaves that to the model."""
    with serve_family("sglang", request.param, "--enable-strict-thinking") as client:
        yield client


@pytest.mark.parametrize("tools", [[WEATHER], None], ids=["tools", "no tools"])
def test_sglang_holds_reasoning_to_its_budget(strict, tools):
    opener = "" if strict.family.thinking else "<think>"
    short = opener + " word" * (4 if opener else 5)
    script = strict.server.script(f"{opener}{' word' * 50}</think>Late.", f"{short}</think>Soon.")
    budget = {"custom_params": {"thinking_budget": 5}}
    answer = strict.ask(script, stream=False, thinking=True, tools=tools, extra=budget)
    assert answer.content == "Soon."


HUNYUAN_TEMPLATE = (
    "{% set reasoning_mode_token = '<mode>' %}"
    "{% if reasoning_effort not in ['high', 'low', 'no_think'] %}"
    "{% set reasoning_effort = 'no_think' %}{% endif %}"
    "{{ reasoning_mode_token }}reasoning_effort:{{ reasoning_effort }} {{ messages[-1].content }}"
    "<｜hy_Assistant:opensource｜><think:opensource>"
    "{{ '</think:opensource>' if reasoning_effort == 'no_think' }}"
)


def test_sglang_gives_hunyuan_its_reasoning_effort(tmp_path):
    tokens = ["<think:opensource>", "</think:opensource>"]
    model = standin_model(tmp_path, special_tokens=tokens, chat_template=HUNYUAN_TEMPLATE)
    with serve("sglang", model, *parser_flags("sglang", "toolwire-hy_v3")) as server:
        client, script = Client(server, "hy_v3", None, None), server.script("Hi.")
        for asked, given in [(None, "high"), ("medium", "high"), ("none", "no_think")]:
            client.ask(script, stream=False, thinking=None, reasoning_effort=asked)
            assert f"reasoning_effort:{given} " in script.outcome()["prompt"]
        anthropic.Anthropic(base_url=server.url, api_key="-", max_retries=0).messages.create(
            model=server.model,
            max_tokens=50,
            messages=[{"role": "user", "content": script.cue}],
            thinking={"type": "disabled"},
        )
        assert "reasoning_effort:no_think " in script.outcome()["prompt"]


def test_sglang_refuses_ergo_before_it_loads_the_model():
    config = {"architectures": ["ErgoForCausalLM"], "model_type": "ergo"}
    with (
        pytest.raises(StartupError, match="SGLang parses this model's output itself") as error,
        serve_family("sglang", "hermes", parsers=["toolwire-ergo"], config=config),
    ):
        pass
    assert "Started server process" not in str(error.value)
