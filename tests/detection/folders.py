"""Model folders, with chat templates that are written for these tests."""

import json
import re

FRAME = """\
{%- if tools %}<sys>{{ tools | tojson }}INSTRUCTIONS</sys>{% endif %}
{%- for message in messages %}
{%- if message.role == 'user' %}<usr>{{ message.content }}</usr>
{%- else %}<bot>
{%- if message.reasoning_content %}{% set thought = message.reasoning_content %}REASONING{% endif %}
{{- message.content or '' }}
{%- if message.tool_calls %}{% set calls = message.tool_calls | map(attribute='function') | list %}\
CALLS{% endif %}END
{%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}<bot>OPENING{% endif %}"""


def template(calls="", *, instructions="", reasoning="", opening="", end="</bot>"):
    """The parts are Jinja, in which ⏎ is a newline. They see `calls` and `thought`."""
    parts = {
        "CALLS": calls,
        "INSTRUCTIONS": instructions,
        "REASONING": reasoning,
        "OPENING": opening,
        "END": end,
    }
    return re.sub("|".join(parts), lambda at: parts[at[0]], FRAME).replace("⏎", "{{ '\\n' }}")


def each_call(body, between=""):
    again = "{% if not loop.last %}" + between + "{% endif %}"
    return "{% for call in calls %}" + body + again + "{% endfor %}"


def each_argument(body):
    raw = "{% set raw = value if value is string else value | tojson %}"
    return "{% for key, value in call.arguments.items() %}" + raw + body + "{% endfor %}"


def folder(path, template=None, tokens=(), **config):
    settings = {
        "chat_template": template,
        "added_tokens_decoder": {id: {"content": token} for id, token in enumerate(tokens)},
    }
    (path / "tokenizer_config.json").write_text(json.dumps(settings))
    (path / "config.json").write_text(json.dumps(config))
    return path


ENVELOPE = '{"name": "{{ call.name }}", "arguments": {{ call.arguments | tojson }}}'
HERMES = each_call(f"<tool_call>⏎{ENVELOPE}⏎</tool_call>", "⏎")
THINK = "<think>⏎{{ thought }}⏎</think>⏎⏎"


def function_tags(frame):
    argument = "<parameter={{ key }}>" + frame + "{{ raw }}" + frame + "</parameter>⏎"
    body = "<function={{ call.name }}>⏎" + each_argument(argument) + "</function>"
    return each_call(f"<tool_call>⏎{body}⏎</tool_call>")


def pair_tags(layout):
    argument = "<arg_key>{{ key }}</arg_key>" + layout + "<arg_value>{{ raw }}</arg_value>" + layout
    body = "{{ call.name }}" + layout + each_argument(argument)
    return each_call(f"{layout}<tool_call>{body}</tool_call>")
