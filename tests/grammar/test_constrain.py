"""What `constrain` takes, refuses and admits to, and its fallback."""

import json
import random
import subprocess
import sys

import jsonschema
import pytest

from tests import generate
from tests.grammar.cases import BOTH, FIND, INTEGER, STRING, tool
from toolwire import constrain, parse
from toolwire.cli import main
from toolwire.grammar import Unenforced


def nested(depth):
    schema = STRING
    for _ in range(depth):
        schema = {"type": "array", "items": schema}
    return schema


def endless():
    return {"type": "object", "properties": {"v": {"$ref": "#/properties/v"}}, "required": ["v"]}


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ({"$ref": "#/$defs/gone"}, "dangling $ref '#/$defs/gone' at #/properties/v"),
        (
            {"$ref": "https://example.org/s"},
            "remote $ref 'https://example.org/s' at #/properties/v",
        ),
        (INTEGER | {"minimum": 2, "maximum": 1}, "satisfies the schema at #/properties/v"),
        (STRING | {"pattern": "^a{5}$", "maxLength": 4}, "satisfies the schema at #/properties/v"),
        (tool({"w": {"enum": []}}, "w")["parameters"], "schema at #/properties/v/properties/w"),
        (endless(), "satisfies the schema"),
        (nested(100), "nested more than 64 deep at #/properties/v/items"),
        (nested(5000), "nested too deep"),
        (
            {"allOf": [{"anyOf": [{"minimum": n}, {"maximum": n}]} for n in range(30)]},
            "4096 altern",
        ),
        ({"enum": list(range(60_000))}, "more than 50000 values"),
        ({"type": "array", "minItems": 10**9}, "minItems is over 10000 at #/properties/v"),
        ({"const": object()}, "not JSON"),
    ],
)
def test_a_schema_that_cannot_be_held_is_refused_with_its_tool_and_place(schema, words):
    with pytest.raises(ValueError, match=r"^tool 'broken': ") as error:
        constrain("hermes", [FIND, tool({"v": schema}, "v", name="broken")])
    assert words in str(error.value)


def test_only_the_tools_that_may_be_called_are_looked_at():
    tools = [FIND, tool({"v": {"$ref": "#/gone"}}, name="broken")]
    assert constrain("hermes", tools, tool_choice={"type": "function", "name": "find"}).forced
    assert not constrain("hermes", tools, tool_choice="none").forced


@pytest.mark.parametrize(
    ("tools", "choice", "words"),
    [
        (BOTH, {"type": "function", "function": {"name": "gone"}}, "'gone', which is not offered"),
        (BOTH, {"type": "allowed_tools", "tools": [{"name": "gone"}]}, "'gone', which is not"),
        (BOTH, {"type": "function"}, "names no tool"),
        (BOTH, "sometimes", "'sometimes' is not auto"),
        ([], "required", "no tool is offered"),
        ([{"name": f"t{n}"} for n in range(5000)], "auto", "holds 4096"),
    ],
)
def test_a_choice_that_cannot_be_met_is_refused(tools, choice, words):
    with pytest.raises(ValueError, match=words):
        constrain("hermes", tools, tool_choice=choice)


def test_keywords_that_no_grammar_holds_are_listed():
    properties = {
        "tags": {"type": "array", "uniqueItems": True},
        "step": INTEGER | {"multipleOf": 5},
        "twice": STRING | {"pattern": "(a)\\1"},
        "usual": STRING | {"format": "uri", "minLength": 1, "maxLength": 2083, "pattern": "^h"},
    }
    assert constrain("glm47", [tool(properties), tool(properties, name="again")]).unenforced == [
        Unenforced(name, f"#/properties/{key}", keyword)
        for name in ("find", "again")
        for key, keyword in [("tags", "uniqueItems"), ("step", "multipleOf"), ("twice", "pattern")]
    ]


def test_a_union_that_raw_text_cannot_tell_apart_is_listed():
    branches = [{"properties": {"v": STRING | {"minLength": 3}}}, {"properties": {"v": INTEGER}}]
    tools = [tool({}, anyOf=branches)]
    assert constrain("glm47", tools).unenforced == [Unenforced("find", "#", "anyOf")]
    assert constrain("hermes", tools).unenforced == []


def test_a_large_tool_list_is_within_the_limits():
    zones = {"oneOf": [{"const": f"zone/{n}", "title": str(n)} for n in range(600)]}
    actions = [tool({"do": {"const": n}, "n": INTEGER}, ["do"])["parameters"] for n in range(300)]
    wide = {f"key{n}": STRING for n in range(150)} | {"zone": zones, "action": {"oneOf": actions}}
    tools = [tool(wide), *(tool({"q": STRING}, name=f"t{n}") for n in range(1000))]
    assert constrain("glm47", tools).unenforced == []


def test_a_schema_that_the_caller_changes_gives_another_grammar():
    tools = [tool({"q": {"enum": ["tea"]}})]
    first = constrain("glm47", tools)
    tools[0]["parameters"]["properties"]["q"]["enum"] = ["milk"]
    assert "milk" in constrain("glm47", tools).gbnf()
    assert "milk" not in first.gbnf() + json.dumps(first.json_schema())


@pytest.mark.parametrize("seed", range(10))
def test_the_json_schema_takes_valid_calls_and_the_json_format_reads_them(seed):
    tools, rng = generate.tools(seed, 3), random.Random(seed)
    definitions = [each.definition for each in tools]
    schema = constrain("glm47", definitions, tool_choice="required").json_schema()
    calls = [{"name": each.name, "arguments": each.arguments(rng)} for each in tools]
    jsonschema.validate(calls, schema)
    read = parse(json.dumps(calls), "json", definitions).calls
    assert [{"name": c.name, "arguments": json.loads(c.arguments)} for c in read] == calls


def test_the_json_schema_keeps_each_tools_references_apart():
    def refers(name, target):
        properties = {"v": {"$ref": "#/$defs/d"}, "$ref": {"$ref": "#"}}
        return tool(properties, name=name, **{"$defs": {"d": target}})

    schema = constrain(
        "glm47", [refers("s", STRING), refers("i", INTEGER)], parallel=False
    ).json_schema()
    valid = jsonschema.Draft202012Validator(schema).is_valid
    assert valid([{"name": "i", "arguments": {"$ref": {"v": 1}}}])
    assert not valid([{"name": "s", "arguments": {"$ref": {"v": 1}}}])
    assert not valid([]) and not valid([{"name": "i", "arguments": {}}] * 2)


def test_without_xgrammar_a_forced_call_falls_back_and_auto_warns_once():
    program = """
import sys; sys.modules["xgrammar"] = None
from toolwire import constrain
tools = [{"name": "ping"}]
print(constrain("glm47", tools, tool_choice="required").for_xgrammar()[0])
print(constrain("glm47", tools).for_xgrammar(), constrain("hermes", tools).for_xgrammar())
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert run.stdout.split() == ["json_schema", "None", "None"]
    assert run.stderr.count("xgrammar is missing or too old") == 1


@pytest.mark.parametrize(
    ("to", "expected"),
    [
        ("xgrammar", lambda constraint: json.dumps(constraint.structural_tag(), indent=2) + "\n"),
        ("json-schema", lambda constraint: json.dumps(constraint.json_schema(), indent=2) + "\n"),
        ("lark", lambda constraint: constraint.lark()),
        ("gbnf", lambda constraint: constraint.gbnf()),
    ],
)
def test_the_command_prints_each_notation(to, expected, tmp_path, capsys):
    tools = [tool({"tags": {"type": "array", "uniqueItems": True}}), BOTH[1]]
    (path := tmp_path / "tools.json").write_text(json.dumps({"tools": tools}), "utf-8-sig")
    command = ["grammar", "--format", "glm47", "--tools", str(path), "--to", to]
    assert main([*command, "--tool-choice", "find"]) == 0
    printed = capsys.readouterr()
    choice = {"type": "function", "name": "find"}
    assert printed.out == expected(constrain("glm47", tools, tool_choice=choice))
    assert printed.err == "not enforced: find: uniqueItems at #/properties/tags\n"
    assert main([*command, "--tool-choice", "gone"]) != 0
    assert "'gone', which is not offered" in capsys.readouterr().err
