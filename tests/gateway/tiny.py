"""A model folder whose tokens are bytes, so that tests need no download."""

import json

from tokenizers import Tokenizer, decoders, models, pre_tokenizers

SPECIAL = ["<|im_start|>", "<|im_end|>"]
ADDED = ["<tool_call>", "</tool_call>", "<think>", "</think>", "<tool_response>"]
TEMPLATE = """\
{% if tools %}<|im_start|>tools
{{ tools | tojson }}<|im_end|>
{% endif %}
{% for message in messages %}
{% if message.role == "system" and not loop.first %}{{ raise_exception("system goes first") }}
{% elif message.content == "Refuse this." %}{{ raise_exception("the template's reason") }}
{% endif %}
<|im_start|>{{ message.role }}
{{ "<tool_response>" if message.role == "tool" }}
{{- message.reasoning_content }}{{ message.content }}
{%- for call in message.tool_calls %}<tool_call>
{{ call.function | tojson }}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
<|im_start|>assistant
{{ "<think>\\n" if enable_thinking }}"""


def tokenizer():
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    result = Tokenizer(models.BPE({letter: id for id, letter in enumerate(alphabet)}, []))
    result.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    result.decoder = decoders.ByteLevel()
    result.add_special_tokens(SPECIAL)
    result.add_tokens(ADDED)
    return result


def write_model(folder, template=TEMPLATE, vocabulary=None):
    folder.mkdir(exist_ok=True)
    (vocabulary or tokenizer()).save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(template)
    (folder / "generation_config.json").write_text(json.dumps({"temperature": 0.6, "top_k": 20}))
    return folder


def tool(name="weather", **properties):
    properties = properties or {"city": {"type": "string"}}
    parameters = {"type": "object", "properties": properties}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def call(name="weather", **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"
