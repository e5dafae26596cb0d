"""Reads the definition of a tool, in each API's shape, as a dict or as an SDK's object."""

from collections.abc import Iterable, Mapping
from typing import Any, Final

from toolwire.mistakes import wrong_type

_SCHEMA_KEYS: Final = ["parameters", "input_schema", "inputSchema"]


def by_name(tools: Any) -> dict[str, Any]:
    """A server's built-in tools, which have a type and no name, are left out."""
    if not isinstance(tools, list):
        if isinstance(tools, (str, bytes, Mapping)) or not isinstance(tools, Iterable):
            raise wrong_type("tools", tools, "a list")
        tools = list(tools)
    listed: list[Any] = tools
    definitions: dict[str, Any] = {}
    for position, tool in enumerate(listed):
        definition = field(tool, "function") or tool
        name = field(definition, "name")
        if name and isinstance(name, str):
            if name not in definitions:
                definitions[name] = definition
        elif field(tool, "type") in (None, "function", "object"):
            raise ValueError(f"tool {position} has no name")
    return definitions


def schema_of(definition: Any) -> Any:
    for key in _SCHEMA_KEYS:
        if (schema := field(definition, key)) is not None:
            return schema
    return None


def field(source: Any, name: str) -> Any:
    if isinstance(source, dict):
        return source.get(name)
    found = getattr(source, name, None)
    return source.get(name) if found is None and isinstance(source, Mapping) else found
