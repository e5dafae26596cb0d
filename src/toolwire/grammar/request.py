"""What a grammar depends on, as a key to remember it by."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from toolwire.definitions import field
from toolwire.grammar.values.builder import subject
from toolwire.mistakes import expect

MAX_BYTES = 2 << 20
"""The schemas that are read, as JSON. It is half a million tokens of a prompt."""


class Offered(Struct, frozen=True):
    """A tool or a response format, safe from later changes to the caller's dicts."""

    name: str
    strict: bool
    schema: bytes | None
    """As JSON. None if it cannot be read, or is past `MAX_BYTES`."""
    required: tuple[str, ...] = ()
    """The keys that are held even then."""

    @classmethod
    def of(cls, name: str, strict: bool, schema: object) -> "Offered":
        keys = schema.get("required") if isinstance(schema, dict) else None
        required = tuple(filter(_is_text, keys)) if type(keys) is list else ()
        try:
            return cls(name, strict, _encode(schema), required)
        except (TypeError, ValueError, RecursionError) as error:
            if not strict:
                return cls(name, strict, None, required)
            deep = isinstance(error, RecursionError)
            problem = "is nested too deep at #" if deep else f"is not JSON: {error}"
            raise ValueError(f"{subject(name)}: the schema {problem}") from None

    @property
    def priority(self) -> tuple[bool, int]:
        """The budget goes first to strict tools, and then to small ones."""
        return not self.strict, len(self.schema or b"")

    def decoded(self) -> Any:
        if self.schema is None:
            return {"required": list(self.required)}
        try:
            return msgspec.json.decode(self.schema)
        except (msgspec.DecodeError, RecursionError) as error:
            raise ValueError(f"{subject(self.name)}: the schema is not JSON: {error}") from None


_encode = msgspec.json.Encoder().encode
_SURROGATE = re.compile("[\ud800-\udfff]").search


def _is_text(key: object) -> bool:
    """JSON can escape half a character, which no model can write."""
    return type(key) is str and not _SURROGATE(key)


class Request(Struct, frozen=True):
    """All that a grammar depends on besides the format and where the reply starts."""

    tools: tuple[Offered, ...]
    forced: bool
    many: bool
    answer: Offered | None


def within_size(tools: list[Offered], answer: Offered | None) -> tuple[Offered, ...]:
    """The tools, of which the largest lose their schemas if all are past `MAX_BYTES`."""
    room, unread = MAX_BYTES, set()
    for offered in sorted([*tools, *filter(None, [answer])], key=lambda each: each.priority):
        if (room := room - len(offered.schema or b"")) < 0:
            if offered.strict:
                problem = f"the request's strict schemas take more than {MAX_BYTES >> 20} MB"
                raise ValueError(f"{subject(offered.name)}: {problem}")
            unread.add(offered.name)
    return tuple(replace(tool, schema=None) if tool.name in unread else tool for tool in tools)


def answer_schema(response_format: Any) -> object | None:
    """The schema that the answer must have, or None for free text."""
    if hasattr(response_format, "model_dump"):
        response_format = response_format.model_dump(by_alias=True, exclude_none=True)
    if response_format is None:
        return None
    expect("response_format", response_format, Mapping, "a dict")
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
