"""Coverage-guided fuzzing with atheris. It is no part of the test suite; a finding becomes a test.

pip install atheris
python -m tests.fuzz parser|schema|grammar -max_total_time=300 -timeout=20 -len_control=0

A parse that takes too many steps is a finding, and so is one that outlasts the timeout.
"""

import json
import random
import sys

import atheris

with atheris.instrument_imports(include=["toolwire"]):
    from toolwire import constrain, format_names, parse
    from toolwire.formats import resolve

from tests import samples
from tests.grammar.backends import Llguidance
from tests.parsing.test_properties import check_damaged
from tests.replay import read, tool_with

FORMATS = format_names()
RAW_FORMATS = ["glm47", "qwen3_coder", "deepseek_v4", "minimax_m3", "minicpm5", "gemma4", "hermes"]
KEYS = ["a", "b", "item", "arguments", 'q"', "<x>", "", "é"]
SCALARS = [
    *KEYS,
    0,
    1,
    -1,
    7,
    2.5,
    300,
    1e30,
    True,
    False,
    None,
    "7",
    "null",
    "\n",
    "^a+$",
    "[",
    "date",
]
TYPES = ["string", "integer", "number", "boolean", "null", "array", "object"]
REFERENCES = ["#", "#/$defs/a", "#/$defs/b", "#/properties/a", "#/anyOf/0", "#a", "other.json"]
ONE_SCHEMA = ["items", "additionalProperties", "not", "if", "then", "contains", "propertyNames"]
MANY_SCHEMAS = ["anyOf", "oneOf", "allOf", "prefixItems"]
NAMED_SCHEMAS = ["properties", "properties", "$defs", "patternProperties"]
OTHER_KEYWORDS = [
    "const", "nullable", "minimum", "maximum", "exclusiveMinimum", "multipleOf", "minLength",
    "maxLength", "pattern", "format", "minItems", "maxItems", "minProperties", "maxProperties",
]  # fmt: skip


class Source:
    def __init__(self, data):
        self.data = atheris.FuzzedDataProvider(data)
        self.pick = self.data.PickValueInList

    def number(self, most):
        return self.data.ConsumeIntInRange(0, most)

    def several(self, make, most=3):
        return [make() for _ in range(self.number(most))]

    def value(self, depth=2):
        kind = self.number(5) if depth else 0
        if kind == 4:
            return self.several(lambda: self.value(depth - 1))
        if kind == 5:
            return dict(self.several(lambda: (self.pick(KEYS), self.value(depth - 1))))
        return self.pick(SCALARS)

    def schema(self, depth=3):
        if self.number(15) == 15:
            return self.value(1)

        def inner():
            return self.schema(depth - 1) if depth else {}

        keywords = [
            lambda: ("type", self.pick(TYPES)),
            lambda: ("type", self.several(lambda: self.pick(TYPES))),
            lambda: ("enum", self.several(self.value)),
            lambda: ("required", self.several(lambda: self.pick(KEYS))),
            lambda: ("$ref", self.pick(REFERENCES)),
            lambda: (self.pick(OTHER_KEYWORDS), self.pick(SCALARS)),
            lambda: (self.pick(ONE_SCHEMA), inner()),
            lambda: (self.pick(MANY_SCHEMAS), self.several(inner)),
            lambda: (
                self.pick(NAMED_SCHEMAS),
                dict(self.several(lambda: (self.pick(KEYS), inner()))),
            ),
        ]
        return dict(self.several(lambda: self.pick(keywords)(), 4))


def parser(source):
    """A rendered reply, edited, ends in time, reads alike in any chunks and loses nothing."""
    format = source.pick(FORMATS)
    description = resolve(format)
    text, reasoning_open = samples.reply(format, random.Random(source.number(255)))
    pieces = [*description.markers, *description.end_of_turn, *samples.NOISE, " " * 70, "q", "n"]
    pieces += [samples.written(name, samples.CALLS[0]) for name in (format, source.pick(FORMATS))]
    for _ in range(source.number(12)):
        start = source.number(len(text))
        insert = source.pick(pieces) if source.number(3) else source.data.ConsumeUnicode(3)
        text = text[:start] + insert + text[start + source.pick([0, 0, 1, 4, 12, 40, 999]) :]
    reasoning_open ^= source.number(3) == 3
    check_damaged(format, text, reasoning_open, source.pick(["stop", "length"]))


def schema(source):
    """No schema makes a parse fail, or lose a call."""
    format, parameters = source.pick(RAW_FORMATS), source.schema()
    arguments = dict(source.several(lambda: (source.pick(KEYS), source.value())))
    try:
        text = samples.written(format, ("f", arguments))
    except ValueError:
        return
    odd_keys = {'q"', "<x>", ""} & set(arguments)
    assert read(text, format, [tool_with("f", parameters)]).calls or odd_keys


def grammar(source):
    """A schema is refused by name, or else all printers take it and its walks parse to calls."""
    format = source.pick(FORMATS)
    definition = tool_with("f", {"type": "object", "properties": {"a": source.schema()}})
    definition["function"]["strict"] = True
    try:
        constraint = constrain(format, [definition], tool_choice="required", parallel=False)
        json.dumps([constraint.structural_tag(), constraint.gbnf(), constraint.json_schema()])
    except ValueError as error:
        assert "'f'" in str(error), error
        return
    if text := Llguidance(constraint).walk(random.Random(source.number(255))):
        message = parse(text, format, [definition], reasoning_open=False)
        assert len(message.calls) == 1, (format, text, definition)


if __name__ == "__main__":
    target = {"parser": parser, "schema": schema, "grammar": grammar}[sys.argv.pop(1)]
    atheris.Setup(sys.argv, lambda data: target(Source(data)))
    atheris.Fuzz()
