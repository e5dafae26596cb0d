"""The grammar allows each form that one of a family's current templates writes."""

import pytest

import toolwire
from tests.formats.test_examples import EXAMPLES, TOOLS
from tests.grammar.backends import Llguidance
from tests.replay import calls_of, read
from tests.samples import written

CALL = ("get_tide", {"port": "Brest", "days": 2})
ENVELOPE = '{"name": "get_tide", "arguments": {"port": "Brest", "days": 2}}'

OTHER_EXAMPLES = [(case["format"], case["text"]) for case in EXAMPLES if "rendered" in case]
FORMS = [
    *((format, text) for format, text in OTHER_EXAMPLES if '"id"' not in text),
    ("mistral", f"[TOOL_CALLS][{ENVELOPE}]"),
    ("poolside_v1", written("glm47", CALL)),
    ("ling3", written("glm45", CALL).strip()),
    ("mimo", written("mimo", CALL).replace("><", ">\n<")),
    ("nanbeige", written("hermes", CALL)),
    (
        "k2_horizon",
        f"<ifm|tool_calls>\n<ifm|tool_call>{ENVELOPE}</ifm|tool_call>\n</ifm|tool_calls>",
    ),
    (
        "longcat",
        written("glm45", CALL)
        .strip()
        .replace("<", "<longcat_")
        .replace("<longcat_/", "</longcat_"),
    ),
    ("hunyuan", written("hy_v4", CALL)),
    ("hunyuan_a13b", f"<tool_calls>[{ENVELOPE}]</tool_calls>"),
    (
        "openai",
        ' to=functions.get_tide<|channel|>commentary json<|message|>{"port": "Brest", "days": 2}',
    ),
]


@pytest.mark.parametrize(("format", "text"), FORMS, ids=[format for format, _ in FORMS])
def test_another_generations_call_is_allowed_and_read(format, text):
    grammar = Llguidance(toolwire.constrain(format, TOOLS, prompt=""))
    assert grammar.refusal(text) is None
    message = read(text, format, TOOLS)
    assert (calls_of(message), message.notes) == ([CALL], [])
