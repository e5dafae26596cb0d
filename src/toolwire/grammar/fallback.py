"""What is left where xgrammar cannot hold our tags: a probe, and a JSON schema for calls."""

from __future__ import annotations

from copy import deepcopy
from functools import cache
from typing import Any

from toolwire.grammar.printers.tag import tag_of
from toolwire.schema import Document
from toolwire.tools import Tool

_PROBE = r"""
root ::= short "|" inside "\""
short[max_chars=3] ::= text
text ::= TagDispatch(excludes=("|", "é<",))
inside ::= "" | [^\u0022] inside (="\"")
"""
_ALLOWED = {'aéc|x"': True, 'abcd|x"': False, 'é<|x"': False}

_MAPS = ("properties", "patternProperties", "dependentSchemas", "dependencies")
_DATA = ("const", "enum", "default", "examples")
_RESOLVED = ("$defs", "definitions", "$id", "$anchor", "$schema")


@cache
def xgrammar_holds_tags() -> bool:
    """Whether xgrammar is installed and does what our tags ask. Some releases compile a
    `max_chars` and then ignore it, so this tries it."""
    try:
        import xgrammar

        compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo([]), cache_enabled=False)
        compiled = compiler.compile_structural_tag(tag_of(_PROBE))
        return all(
            xgrammar.GrammarMatcher(compiled).accept_string(text) == allowed
            for text, allowed in _ALLOWED.items()
        )
    except Exception:  # Each release fails in its own way.
        return False


def calls_schema(tools: list[Tool], single: bool) -> dict[str, Any]:
    """An array of calls to these tools, as the format "json" reads it."""
    definitions: dict[str, Any] = {}
    calls = [
        {
            "type": "object",
            "properties": {
                "name": {"type": "string", "enum": [tool.name]},
                "arguments": _Rooted(Document(tool.parameters), definitions).arguments(),
            },
            "required": ["name", "arguments"],
            "additionalProperties": False,
        }
        for tool in tools
    ]
    schema: dict[str, Any] = {
        "type": "array",
        "items": calls[0] if len(calls) == 1 else {"anyOf": calls},
    }
    schema |= {"minItems": 1, "maxItems": 1} if single else {"minItems": 1}
    return schema | ({"$defs": definitions} if definitions else {})


class _Rooted:
    """Copies one tool's schema, with whatever it refers to moved into shared definitions."""

    def __init__(self, document: Document, definitions: dict[str, Any]) -> None:
        self.document = document
        self.definitions = definitions
        self.names: dict[int, str] = {}

    def arguments(self) -> Any:
        schema = self.copy(self.document.root)
        if not isinstance(schema, dict):
            return {"type": "object"} | ({"additionalProperties": False} if schema is None else {})
        implied = {"$ref", "allOf", "anyOf", "oneOf"}.intersection(schema)
        return schema if implied else schema | {"type": "object"}

    def copy(self, schema: Any) -> Any:
        if isinstance(schema, list):
            return list(map(self.copy, schema))
        if not isinstance(schema, dict):
            return schema
        copied: dict[str, Any] = {}
        for keyword, value in schema.items():
            if keyword == "$ref" and isinstance(value, str):
                copied[keyword] = "#/$defs/" + self._define(self.document.target(schema))
            elif keyword in _MAPS and isinstance(value, dict):
                copied[keyword] = {key: self.copy(member) for key, member in value.items()}
            elif keyword not in _RESOLVED:
                copied[keyword] = deepcopy(value) if keyword in _DATA else self.copy(value)
        return copied

    def _define(self, target: object) -> str:
        if id(target) not in self.names:
            name = self.names[id(target)] = f"d{len(self.definitions)}"
            self.definitions[name] = {}
            if target is not None:
                self.definitions[name] = self.copy(target)
        return self.names[id(target)]
