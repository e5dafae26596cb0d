"""Reads `tool_choice` and `response_format` in the shapes that requests have them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from toolwire.tools import Tool, Tools, field

MAX_TOOLS = 4096
"""Tools that one grammar offers. The largest MCP servers have a few hundred."""

MAX_BYTES = 16 << 20
"""All the schemas as JSON. No model's context holds a quarter of that."""

_MODES = {"auto": "auto", "none": "none", "required": "required", "any": "required"}


class Request(Struct, frozen=True):
    """All that a grammar depends on besides the format and where the reply starts."""

    tools: list[Tool]
    forced: bool
    many: bool
    answer: Any

    def encoded(self) -> bytes:
        """A key to remember its grammar by, safe from later changes to the caller's dicts."""
        try:
            encoded = msgspec.json.encode(self)
        except (TypeError, ValueError, RecursionError):
            raise ValueError(self._unreadable()) from None
        if len(encoded) > MAX_BYTES:
            largest = max(self.tools, key=lambda tool: len(msgspec.json.encode(tool)), default=None)
            blame = f"; the largest tool is {largest.name!r}" if largest else ""
            raise ValueError(f"the schemas take more than {MAX_BYTES >> 20} MB{blame}")
        return encoded

    @classmethod
    def decoded(cls, encoded: bytes) -> "Request":
        return _decode(encoded)

    def _unreadable(self) -> str:
        subjects = {f"tool {tool.name!r}": tool for tool in self.tools} | {
            "response_format": self.answer
        }
        for subject, schema in subjects.items():
            try:
                msgspec.json.encode(schema)
            except RecursionError:
                return f"{subject}: the schema is nested too deep at #"
            except (TypeError, ValueError) as error:
                return f"{subject}: the schema is not JSON: {error}"
        return "a schema is nested too deep"


_decode = msgspec.json.Decoder(Request).decode


class Choice(NamedTuple):
    names: list[str]
    """The tools that may be called."""
    forced: bool
    single: bool = False


def choose(tool_choice: Any, tools: Tools) -> Choice:
    kind = tool_choice if isinstance(tool_choice, str) else field(tool_choice, "type")
    if tool_choice is None:
        kind = "auto"
    if kind in ("function", "tool"):
        return Choice([_offered(tool_choice, tools)], forced=True, single=True)

    names = list(tools)
    if kind == "allowed_tools":
        allowed = field(tool_choice, "allowed_tools") or tool_choice
        if not isinstance(listed := field(allowed, "tools"), list | tuple):
            raise ValueError("tool_choice allowed_tools has no list of tools")
        named = [tool for tool in listed if field(tool, "type") in (None, "function")]
        names = list(dict.fromkeys(_offered(tool, tools) for tool in named))
        kind = field(allowed, "mode") or "auto"
    if not isinstance(kind, str) or kind not in _MODES:
        raise ValueError(
            f"tool_choice {tool_choice!r} is not auto, none, required, a function or allowed_tools"
        )
    if _MODES[kind] == "none":
        return Choice([], forced=False)
    if _MODES[kind] == "required" and not names:
        raise ValueError("tool_choice requires a call, but no tool is offered")
    if len(names) > MAX_TOOLS:
        raise ValueError(f"{len(names)} tools are offered, and a grammar holds {MAX_TOOLS}")
    return Choice(names, forced=_MODES[kind] == "required")


def _offered(reference: Any, tools: Tools) -> str:
    name = field(field(reference, "function") or reference, "name")
    if not isinstance(name, str):
        raise ValueError("tool_choice names no tool")
    if name not in tools:
        raise ValueError(f"tool_choice names the tool {name!r}, which is not offered")
    return name


def answer_schema(response_format: Any) -> object | None:
    """The schema that the answer must have, or None for free text."""
    if hasattr(response_format, "model_dump"):
        response_format = response_format.model_dump(by_alias=True, exclude_none=True)
    if response_format is None:
        return None
    if not isinstance(response_format, Mapping):
        raise TypeError(f"response_format must be a dict, not {type(response_format).__name__}")
    match response_format.get("type"):
        case "text":
            return None
        case "json_object":
            return {"type": "object"}
        case "json_schema":
            schema = field(response_format.get("json_schema") or response_format, "schema")
            if not isinstance(schema, dict | bool):
                raise ValueError("response_format has the type json_schema, but no schema")
            return schema
        case "structural_tag" | "grammar" | "regex" as kind:
            raise ValueError(f"a response_format of the type {kind} cannot be joined with tools")
    return dict(response_format)
