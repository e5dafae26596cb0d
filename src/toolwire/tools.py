"""The tools of a request, in whichever shape the caller has them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from msgspec import Struct

_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")


class Tool(Struct, frozen=True):
    name: str
    parameters: Any = None
    """The JSON Schema of the arguments, as it was given."""
    strict: bool = False
    description: str = ""


class Tools(Mapping[str, Tool]):
    """Tools by name. Only names are read until a tool is looked up.

    Takes OpenAI chat and Responses tools, Anthropic's and MCP's, as dicts or the SDKs' objects.
    A server's built-in tools, which have a type and no name, are left out.
    """

    def __init__(self, tools: Iterable[Any] = ()) -> None:
        if type(tools) is not list and (
            isinstance(tools, str | bytes | Mapping) or not isinstance(tools, Iterable)
        ):
            raise TypeError(f"tools must be a list, not {type(tools).__name__}")
        self.definitions: dict[str, Any] = {}
        for position, tool in enumerate(tools):
            if type(tool) is dict and type(definition := tool.get("function", tool)) is dict:
                name = definition.get("name")
            else:
                definition = field(tool, "function") or tool
                name = field(definition, "name")
            if name and isinstance(name, str):
                self.definitions.setdefault(name, definition)
            elif field(tool, "type") in (None, "function", "object"):
                raise ValueError(f"tool {position} has no name")

    @classmethod
    def of(cls, tools: Iterable[Any] | None) -> "Tools":
        return tools if type(tools) is Tools else cls([] if tools is None else tools)

    def __getitem__(self, name: str) -> Tool:
        definition = self.definitions[name]
        strict, description = field(definition, "strict"), field(definition, "description")
        return Tool(name, self.schema(name), bool(strict), description or "")

    def schema(self, name: str) -> Any:
        definition = self.definitions.get(name)
        for key in _SCHEMA_KEYS:
            if (schema := field(definition, key)) is not None:
                return schema
        return None

    def __contains__(self, name: object) -> bool:
        return name in self.definitions

    def __iter__(self) -> Iterator[str]:
        return iter(self.definitions)

    def __len__(self) -> int:
        return len(self.definitions)


def field(source: Any, name: str) -> Any:
    if type(source) is dict or isinstance(source, Mapping):
        return source.get(name)
    return getattr(source, name, None)
