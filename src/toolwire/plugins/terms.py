"""What a request asks for, in no engine's classes."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from toolwire.tools import Tools


class Terms(Struct, frozen=True):
    tools: Tools
    tool_choice: str | dict[str, Any] = "auto"
    parallel: bool = True
    used_ids: Iterable[str] = ()

    @classmethod
    def of(cls, request: Any, tools: Iterable[Any] | None) -> "Terms":
        """Read a chat or Responses request of either engine. `tools` are those the model sees."""
        offered = Tools.of(tools)
        history = getattr(request, "messages", None) or getattr(request, "input", None)
        return cls(
            offered,
            _tool_choice(request.tool_choice) if offered else "none",
            request.parallel_tool_calls is not False,
            _call_ids(history) if isinstance(history, list) else (),
        )

    @property
    def forces_call(self) -> bool:
        if isinstance(self.tool_choice, str):
            return self.tool_choice == "required"
        return self.tool_choice.get("allowed_tools", self.tool_choice).get("mode") != "auto"  # type: ignore[no-any-return]

    def strict_tools(self) -> Tools:
        tools = self.tools.values()
        return Tools({"name": t.name, "parameters": t.parameters, "strict": True} for t in tools)


def _tool_choice(choice: Any) -> str | dict[str, Any]:
    if choice is None or isinstance(choice, str):
        return choice or "auto"
    fields: dict[str, Any] = choice if isinstance(choice, dict) else choice.model_dump()
    # The engines show the model a custom tool as a function.
    return {"type": "function", "name": fields["name"]} if "name" in fields else fields


def _call_ids(history: list[Any]) -> list[str]:
    """The ids of the calls answered so far. The calls themselves may be one-shot iterators."""
    items = (item if isinstance(item, dict) else vars(item) for item in history)
    return [id for item in items if (id := item.get("tool_call_id") or item.get("call_id"))]
