import json
import struct
from types import SimpleNamespace

import huggingface_hub.errors
import pytest
from jinja2.sandbox import ImmutableSandboxedEnvironment

from toolwire.models import AddedToken, ChatTemplate, Model, TemplateError


def folder(path, **files):
    for name, content in files.items():
        (path / f"{name}.json").write_text(json.dumps(content))
    return path


def test_json_keeps_its_order_and_its_characters():
    template = ChatTemplate("{{ tools[0] | tojson }}")
    assert template.render([], [{"b": "<é>", "a": 1}]) == '{"b": "<é>", "a": 1}'


def test_block_whitespace_loop_controls_and_generation_tags():
    source = """{% for m in messages %}
    {% generation %}{{ m.content }}{% endgeneration %}
    {% break %}
{% endfor %}{{ eos_token }}{{ add_generation_prompt }}"""
    template = ChatTemplate(source, {"eos_token": "$"})
    assert template.render([{"content": "a"}, {"content": "b"}]) == "a$True"
    assert {"messages", "eos_token"} <= template.variables


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% include 'other' %}", "no loader"),
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{{ 1 + 'a' }}", "unsupported operand"),
        ("\n{% if %}", "line 2"),
    ],
)
def test_every_failure_is_a_template_error(source, cause):
    with pytest.raises(TemplateError, match=cause):
        ChatTemplate(source).render([])


def test_a_folder(tmp_path):
    model = Model(
        folder(
            tmp_path,
            config={"model_type": "tiny"},
            tokenizer={"added_tokens": [{"id": 1, "content": "<s>", "special": True}]},
            tokenizer_config={
                "add_bos_token": True,
                "bos_token": {"content": "<s>"},
                "added_tokens_decoder": {"2": {"content": "<call>"}},
                "chat_template": [
                    {"name": "default", "template": "{{ bos_token }}plain"},
                    {"name": "tool_use", "template": "tools"},
                ],
            },
        )
    )
    assert (model.config, model.generation_config) == ({"model_type": "tiny"}, {})
    assert model.added_tokens == {"<s>": AddedToken(1, True), "<call>": AddedToken(2, False)}
    assert (model.template.render([]), model.template.render([], [{}])) == ("<s>plain", "tools")


def test_which_template_wins(tmp_path):
    assert Model(tmp_path).template is None
    folder(tmp_path, tokenizer_config={"chat_template": "config"})
    (tmp_path / "chat_template.jinja").write_text("file")
    assert Model(tmp_path).template.render([]) == "file"
    (tmp_path / "mine").write_bytes(b"\xef\xbb\xbfsaved on\r\nWindows\r\n")
    assert (
        Model(tmp_path, chat_template=tmp_path / "mine").template.render([]) == "saved on\nWindows"
    )


def test_a_tokenizer_object():
    tokenizer = SimpleNamespace(
        chat_template="{{ eos_token }}",
        special_tokens_map={"eos_token": "</s>"},
        added_tokens_decoder={7: SimpleNamespace(content="</s>", special=True)},
    )
    model = Model(tokenizer)
    assert model.template.render([]) == "</s>"
    assert (model.added_tokens, model.config) == ({"</s>": AddedToken(7, True)}, {})


def test_mistakes_name_their_cause(tmp_path):
    (tmp_path / "config.json").write_text("{")
    with pytest.raises(ValueError, match=r"config\.json is not valid JSON"):
        _ = Model(tmp_path).config
    with pytest.raises(ValueError, match="is a file"):
        Model(tmp_path / "config.json")
    with pytest.raises(ValueError, match="neither a folder nor a model"):
        _ = Model(tmp_path / "missing").config


def test_a_mirror_that_answers_every_absence_with_a_plain_404(tmp_path, monkeypatch):
    def download(repository, name):
        if (repository, name) == ("org/model", "params.json"):
            return tmp_path / name
        cause = OSError()
        cause.response = SimpleNamespace(status_code=404)
        raise huggingface_hub.errors.LocalEntryNotFoundError("") from cause

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert Model("org/model").template is None
    with pytest.raises(ValueError, match="neither a folder nor a model"):
        _ = Model("org/other").template


@pytest.mark.parametrize(
    "source",
    [
        "{{ dict.clear({1: 2}) }}",
        "{{ namespace(__html__=1) }}",
        "{% set n = namespace() %}{% set n._a = 1 %}",
    ],
)
def test_a_template_reaches_no_class_and_sets_no_private_name(source):
    with pytest.raises(TemplateError):
        ChatTemplate(source).render([])


def test_dict_and_namespace_still_work():
    source = "{% set n = namespace(self=1) %}{% set n.a = dict(b=2) %}{{ n.self }} {{ n.a }} "
    assert ChatTemplate(source + "{{ dict.fromkeys('c') }}").render([]) == "1 {'b': 2} {'c': None}"


def gguf_bytes():
    def string(text):
        return struct.pack("<Q", len(text.encode())) + text.encode()

    entries = {
        "tokenizer.chat_template": struct.pack("<I", 8) + string("{{ eos_token }}é"),
        "tokenizer.ggml.eos_token_id": struct.pack("<II", 4, 1),
        "tokenizer.ggml.token_type": struct.pack("<IIQ3i", 9, 5, 3, 1, 3, 4),
        "tokenizer.ggml.tokens": struct.pack("<IIQ", 9, 8, 3)
        + b"".join(map(string, ["a", "</s>", "<think>"])),
    }
    head = struct.pack("<4sIQQ", b"GGUF", 3, 0, len(entries))
    return head + b"".join(string(key) + value for key, value in entries.items())


def test_a_gguf_file(tmp_path):
    (path := tmp_path / "sha256-blob").write_bytes(gguf_bytes())
    model = Model(path)
    assert model.template.render([]) == "</s>é"
    assert model.added_tokens == {"</s>": AddedToken(1, True), "<think>": AddedToken(2, False)}


def test_a_gguf_file_that_is_cut_anywhere(tmp_path):
    for size in range(4, len(gguf_bytes())):
        (path := tmp_path / "cut.gguf").write_bytes(gguf_bytes()[:size])
        with pytest.raises(ValueError, match="cut short"):
            Model(path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"chat_template": 3}', "chat_template of .* is malformed"),
        ('{"chat_template": [{"name": "default"}]}', "chat_template of .* is malformed"),
        ('{"chat_template": "a", "eos_token": {}}', "eos_token of .* is malformed"),
        ('{"added_tokens_decoder": []}', "added_tokens_decoder of .* is malformed"),
        ('{"added_tokens_decoder": {"x": {"content": "a"}}}', "added_tokens_decoder of "),
        ('{"a": 1,\n}', "not valid JSON.*line 2 has '}'"),
        ("[" * 100_000, "not valid JSON"),
    ],
    ids=range(7),
)
def test_a_malformed_setting_is_named(tmp_path, text, cause):
    (tmp_path / "tokenizer_config.json").write_text(text)
    model = Model(tmp_path)
    with pytest.raises(ValueError, match=cause):
        _ = model.template, model.added_tokens


def test_a_members_name_means_what_it_does_in_jinjas_own_sandbox():
    source = (
        "{% set ns = namespace(a=1, b=[2], c=none) %}{% for m in messages %}"
        "{{ m.role }}|{{ m.absent is defined }}|{{ m.items() | length }}|{{ m._own }}|"
        "{{ m.pop is defined }}|{{ m.__class__ is defined }}|{{ ns.a }}{{ ns.b }}{{ ns.c }}|"
        "{{ ns.absent is defined }}|{{ loop.last }}|{{ loop._length is defined }}{% endfor %}"
    )
    messages = [{"role": "user", "items": 3, "_own": 4, "pop": 5}]
    expected = ImmutableSandboxedEnvironment().from_string(source).render(messages=messages)
    assert ChatTemplate(source).render(messages) == expected
