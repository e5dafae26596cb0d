import json

import pytest

import toolwire
from tests.detection.folders import (
    ENVELOPE,
    HERMES,
    THINK,
    each_argument,
    each_call,
    folder,
    function_tags,
    pair_tags,
    template,
)
from tests.samples import written
from toolwire import detect
from toolwire.cli import main
from toolwire.formats import resolve

ASKS_FOR_HERMES = 'Write <tool_call>{"name": …, "arguments": …}</tool_call>.'
DEEPSEEK_CALL = (
    "<｜tool▁call▁begin｜>function<｜tool▁sep｜>{{ call.name }}⏎"
    "```json⏎{{ '' + call.arguments }}⏎```<｜tool▁call▁end｜>"
)
COHERE_CALL = (
    '{"tool_call_id": "{{ loop.index0 }}", "tool_name": "{{ call.name }}", '
    '"parameters": {{ call.arguments | tojson }}}'
)
QUOTING = each_argument('{{ key }}="{{ value }}"{{ "" if loop.last else ", " }}')

TEMPLATES = {
    "a JSON envelope": ("hermes", template(HERMES, reasoning=THINK)),
    "no newlines": ("hermes", template(HERMES.replace("⏎", ""))),
    "a family's sign": ("granite4", template(HERMES, instructions="<|start_of_role|>")),
    "framed values": ("qwen3_coder", template(function_tags("⏎"))),
    "unframed values": ("mimo", template(function_tags(""))),
    "pairs on lines": ("glm45", template(pair_tags("⏎"))),
    "compact pairs": ("glm47", template(pair_tags(""))),
    "a sign outweighs layout": ("poolside_v1", template(pair_tags(""), instructions="〈|EOS|〉")),
    "a sign that two generations have": (
        "qwen3_coder",
        template(
            function_tags("⏎"),
            instructions="Reasoning effort is set to low.",
            opening="<think>⏎{% if enable_thinking is false %}⏎</think>⏎⏎{% endif %}",
        ),
    ),
    "markers put together from pieces": (
        "zaya",
        template(function_tags("⏎").replace("tool_call", "{{ 'zyphra_' ~ 'tool_call' }}")),
    ),
    "a comment names other markers": ("hermes", "{# <arg_key> [TOOL_CALLS] #}" + template(HERMES)),
    "an array with ids": ("mistral", template(f"[TOOL_CALLS][{each_call(ENVELOPE, ', ')}]")),
    "a bare object": ("llama3_json", template(each_call(ENVELOPE))),
    "every value in quotes": (
        "llama4_pythonic",
        template(
            "[" + each_call("{{ call.name }}(" + QUOTING + ")") + "]",
            instructions="<|header_start|>",
        ),
    ),
    "arguments wanted as text": ("hermes", template(HERMES.replace(" | tojson", ""))),
    "calls only beside null, and no closer after one call": (
        "deepseek_v3",
        template(
            "{% if message.content is none %}<｜tool▁calls▁begin｜>"
            + each_call(DEEPSEEK_CALL)
            + "{% if calls | length > 1 %}<｜tool▁calls▁end｜>{% endif %}{% endif %}",
            end="<｜end▁of▁sentence｜>",
        ),
    ),
    "a reasoning member is required": (
        "hermes",
        template(HERMES + "{{ raise_exception('no') if message.reasoning_content is undefined }}"),
    ),
    "the prompt shares the start of a marker": (
        "cohere_command4",
        template(
            f"<|START_ACTION|>[{each_call(COHERE_CALL, ',')}]<|END_ACTION|>",
            opening="<|START_THINKING|>",
        ).replace(
            "{{- message.content or '' }}",
            "{%- if message.content %}<|START_TEXT|>{{ message.content }}<|END_TEXT|>{% endif %}",
        ),
    ),
    "the prompt holds the time": (
        "hermes",
        template(HERMES, instructions="{{ strftime_now('%f') }}"),
    ),
    "only instructions": ("hermes", template(instructions=ASKS_FOR_HERMES)),
    "only an opener": ("granite", template(instructions="Write <|tool_call|> and a JSON list.")),
    "instructions that the history does not follow": (
        "phi4_mini_json",
        template(each_call(ENVELOPE), instructions='Write functools[{"name": …}]'),
    ),
}


@pytest.mark.parametrize(("name", "source"), TEMPLATES.values(), ids=TEMPLATES)
def test_a_template_gives_its_format_away(tmp_path, name, source):
    assert detect(folder(tmp_path, source)).name == name


@pytest.mark.parametrize("name", sorted(set(toolwire.format_names()) - {"json"}))
def test_every_format_is_told_by_its_calls_and_its_familys_marks(tmp_path, name):
    format = resolve(name)
    call = written(format, ("probe_tool", {"first": "FIRST", "second": "SECOND"}))
    for key in ("first", "second"):
        call = call.replace(key.upper(), "{% endraw %}{{ calls[0].arguments.KEY }}{% raw %}")
        call = call.replace("KEY", key)
    source = template(
        "{% raw %}" + call.replace("\n", "{% endraw %}⏎{% raw %}") + "{% endraw %}",
        instructions="".join(format.signs),
        end="".join(format.end_of_turn[:1]),
    )
    model_type = next(iter(format.model_types), None)
    assert detect(folder(tmp_path, source, model_type=model_type)).name == name


@pytest.mark.parametrize(
    ("calls", "opening", "opens"),
    [(function_tags("⏎"), "<think>⏎", True), (pair_tags(""), "", False)],
)
def test_the_template_says_whether_a_reply_starts_in_reasoning(tmp_path, calls, opening, opens):
    format = detect(folder(tmp_path, template(calls, opening=opening)))
    assert format.reasoning_open is opens is not resolve(format.name).reasoning_open


@pytest.mark.parametrize("suffix", ["", ":6124c78e"])
def test_a_marker_suffix_is_the_checkpoints_own(tmp_path, suffix):
    calls = "<tool_calls>⏎" + pair_tags("⏎").replace("}}⏎{%", "}}<tool_sep>⏎{%") + "</tool_calls>"
    source = template(
        calls.replace(">", suffix + ">"), opening=f"<think{suffix}>", instructions="hy_Assistant"
    )
    format = detect(folder(tmp_path, source))
    assert format.name == "hy_v3"
    assert written(format, ("now", {})).startswith(f"<tool_calls{suffix}>")


DEEPSEEK = ["<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>", "<｜tool▁sep｜>", "｜DSML｜"]


@pytest.mark.parametrize(
    ("name", "tokens", "config"),
    [
        ("mistral", ["[INST]", "[TOOL_CALLS]"], {}),
        ("kimi_k2", ["<|tool_calls_section_begin|>", "<|tool_call_begin|>"], {}),
        ("kimi_k3", ["<|open|>", "<|close|>", "<|sep|>"], {}),
        ("llama3_json", ["<|start_header_id|>", "<|python_tag|>"], {}),
        ("gemma4", ["<|tool_call>", "<tool_call|>", '<|"|>'], {}),
        ("cohere_command3", ["<|START_ACTION|>", "<|START_RESPONSE|>"], {}),
        ("deepseek_v32", DEEPSEEK, {"model_type": "deepseek_v32"}),
        ("deepseek_v41", DEEPSEEK, {"model_type": "deepseek_v41"}),
        (
            "qwen4",
            ["<tool_call>"],
            {"model_type": "wrapper", "text_config": {"model_type": "qwen4"}},
        ),
        ("ergo", [], {"model_type": "ergo"}),
    ],
)
def test_without_a_template_the_config_or_vocabulary_decides(tmp_path, name, tokens, config):
    assert detect(folder(tmp_path, None, tokens, **config)).name == name


def test_so_it_does_where_the_template_only_lists_the_tools(tmp_path):
    tokens = ["<|tool_call_start|>", "<|tool_call_end|>"]
    assert detect(folder(tmp_path, template(), tokens)).name == "lfm2"


@pytest.mark.parametrize(
    ("file", "data"),
    [
        ("tekken.json", b'{"special_tokens": [{"rank": 9, "token_str": "[TOOL_CALLS]"}]}'),
        ("tekken.json", b'{"config": {"version": "v3"}, "vocab": []}'),
        ("tokenizer.model.v3", b"\n\x15\n\x0c[TOOL_CALLS]\x15\0\0\0\0\x18\x03"),
    ],
)
def test_mistrals_own_vocabulary_files(tmp_path, file, data):
    (tmp_path / file).write_bytes(data)
    assert detect(tmp_path).name == "mistral"


@pytest.mark.parametrize("data", ["{", "[]", '{"special_tokens": [1]}'])
def test_a_damaged_vocabulary_is_named(tmp_path, data):
    (tmp_path / "tekken.json").write_text(data)
    with pytest.raises(ValueError, match=r"tekken\.json is not a Tekken vocabulary"):
        detect(tmp_path)


@pytest.mark.parametrize(
    ("source", "tokens", "candidates"),
    [
        (None, ["<tool_call>", "</tool_call>"], "glm47.*hermes.*qwen3_coder"),
        (None, ["<tool_call>", "<arg_key>", "[gMASK]"], "glm45, glm47"),
        (None, ["<tool_call>", "<arg_key>", "<|role_end|>"], "glm47, ling3"),
        (None, DEEPSEEK, "deepseek_v3, deepseek_v31, deepseek_v32, deepseek_v4"),
        (template(instructions="Use <tool_call>…</tool_call>."), ["<tool_call>"], "hermes"),
    ],
)
def test_evidence_that_fits_several_formats_lists_them(tmp_path, source, tokens, candidates):
    with pytest.raises(ValueError, match=f"cannot tell the format.*candidates: .*{candidates}"):
        detect(folder(tmp_path, source, tokens))


@pytest.mark.parametrize(
    ("source", "tokens", "why"),
    [
        (None, ["<|im_end|>", "<answer>", "<|message|>"], "it has no chat template"),
        ("{{ messages[0].content }}", ["<|python_tag|>"], "takes no tools"),
        (template(), [], "does not show how to call a tool"),
        (template(each_call("CALL {{ call.name }}")), ["[TOOL_CALLS]"], "a call as 'CALL probe"),
        (template(f"<all>{HERMES}</all>"), [], "a call as '<all><tool_call>"),
        (
            template(HERMES, reasoning="((({{ thought }})))"),
            [],
            r"calls as hermes does, but reasoning as 'Let me see\.\)\)\)",
        ),
    ],
)
def test_a_model_with_no_known_format_is_told_why(tmp_path, source, tokens, why):
    with pytest.raises(ValueError, match=f"has no tool format that toolwire knows: .*{why}"):
        detect(folder(tmp_path, source, tokens))


def test_a_template_that_fails_is_quoted(tmp_path):
    with pytest.raises(ValueError, match=r"cannot tell the format.*needs a system message"):
        detect(folder(tmp_path, "{{ raise_exception('needs a system message') }}"))


def test_none_of_the_models_code_is_run(tmp_path):
    ran = tmp_path / "ran"
    (tmp_path / "custom.py").write_text(f"open({str(ran)!r}, 'w')")
    folder(tmp_path, template(HERMES), auto_map={"AutoConfig": "custom.Config"})
    settings = json.loads((tmp_path / "tokenizer_config.json").read_text())
    settings["auto_map"] = {"AutoTokenizer": ["custom.Tokenizer", None]}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    assert detect(tmp_path).name == "hermes"
    assert not ran.exists()


def test_the_command_prints_the_name_or_one_line(tmp_path, capsys):
    model, other = str(folder(tmp_path, template())), tmp_path / "other.jinja"
    other.write_text(template(pair_tags("")), encoding="utf-8")
    assert main(["detect", model, "--chat-template", str(other)]) == 0
    assert capsys.readouterr().out == "glm47\n"
    assert main(["detect", model]) != 0
    out, error = capsys.readouterr()
    assert out == "" and "has no tool format" in error and error.count("\n") == 1
