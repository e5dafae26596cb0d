"""Puts a conversation into the shape that a model's chat template expects."""

import itertools
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from toolwire.gateway.errors import unsupported
from toolwire.gateway.request import Function, Message, ToolCall
from toolwire.models import ChatTemplate, TemplateError
from toolwire.syntax import Format

_VALUE = "Ouagadougou"
_ARGUMENTS = {"city": _VALUE}
_BARE_TOOL = {"type": "function", "function": {"name": "find"}}
_TOOL = {
    "type": "function",
    "function": {
        "name": "find",
        "description": "Find a city.",
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string", "description": "Its name."}},
            "required": ["city"],
        },
    },
}
_QUESTION = Message("user", "Where?")
_CALL = Message("assistant", tool_calls=[ToolCall(Function("find", _ARGUMENTS), "1")])
_RESULT = Message("tool", "Here.", tool_call_id="1")


@dataclass(frozen=True)
class History:
    """Templates disagree on each of these points, and `suited_to` finds out by trying."""

    format: Format
    arguments_as_text: bool = False
    empty_content: str | None = ""
    reasoning_beside_content: bool = True
    developer_role: bool = False
    bare_tools: bool = True

    @classmethod
    def suited_to(cls, template: ChatTemplate, format: Format) -> "History":
        shapes = [cls(format, *shape) for shape in itertools.product((False, True), ("", None))]
        # A template that wants text prints a dict as Python does, if it prints it at all.
        texts = {shape: shape.sample(template) for shape in shapes}
        history = max(shapes, key=lambda s: (_VALUE in texts[s], repr(_ARGUMENTS) not in texts[s]))
        wordy = msgspec.structs.replace(_CALL, content="Wait.", reasoning="Hm.")
        return replace(
            history,
            reasoning_beside_content=bool(history.sample(template, wordy)),
            developer_role=any(
                quoted in template.source for quoted in ("'developer'", '"developer"')
            ),
            bare_tools=bool(history.sample(template, tool=_BARE_TOOL)),
        )

    def sample(
        self, template: ChatTemplate, turn: Message = _CALL, tool: dict[str, Any] = _TOOL
    ) -> str:
        """The prompt for a short exchange with a call, or "" if the template fails on it."""
        try:
            return template.render(self.messages([_QUESTION, turn, _RESULT]), self.tools([tool]))
        except TemplateError:
            return ""

    def tools(self, tools: list[dict[str, Any]]) -> list[dict[str, Any]] | None:
        if self.bare_tools:
            return tools or None
        return [tool | {"function": _in_full(tool["function"])} for tool in tools] or None

    def messages(self, messages: Sequence[Message]) -> list[dict[str, Any]]:
        shaped = []
        numbers = itertools.count()
        # By the client's id. Some clients give every call the same one, and answer in order.
        unanswered: dict[str | None, deque[dict[str, Any]]] = {}
        for position, message in enumerate(messages):
            turn: dict[str, Any] = {"role": message.role, "content": _text(message, position)}
            if message.name:
                turn["name"] = message.name
            if message.role == "developer" and not self.developer_role:
                turn["role"] = "system"
            elif message.role == "assistant":
                calls = [self._call(call, next(numbers)) for call in message.tool_calls or ()]
                turn |= self._assistant(message, turn["content"], calls)
                unanswered = {}
                for original, call in zip(message.tool_calls or (), calls, strict=True):
                    unanswered.setdefault(original.id, deque()).append(call)
            elif message.role == "tool":
                turn["tool_call_id"] = message.tool_call_id or ""
                if waiting := unanswered.get(message.tool_call_id):
                    call = waiting.popleft()
                    turn |= {"tool_call_id": call["id"], "name": call["function"]["name"]}
            shaped.append(turn)
        return shaped

    def _assistant(self, message: Message, text: str, calls: list[Any]) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        if calls:
            fields |= {"tool_calls": calls, "content": text or self.empty_content}
        reasoning = message.reasoning_content or message.reasoning
        if reasoning and (self.reasoning_beside_content or not (calls and text)):
            fields |= dict.fromkeys(("reasoning_content", "reasoning", "thinking"), reasoning)
        return fields

    def _call(self, call: ToolCall, number: int) -> dict[str, Any]:
        name, ids = call.function.name, self.format.ids
        arguments: Any = _arguments(call.function.arguments)
        if self.arguments_as_text:
            arguments = msgspec.json.format(msgspec.json.encode(arguments), indent=0).decode()
        call_id = call.id
        if not (call_id and ids.fits(call_id, name)):
            # Nothing random: the prompt must be the same next turn, for the engine's cache.
            serial = str(number).zfill(ids.random_length)
            call_id = ids.form.format(name=name, index=number, random=serial)
        function = {"name": name, "arguments": arguments}
        return {"id": call_id, "type": "function", "function": function}


def _text(message: Message, position: int) -> str:
    if not isinstance(message.content, list):
        return message.content or message.refusal or ""
    texts = []
    for part in message.content:
        kind = part.get("type")
        if kind not in ("text", "refusal") or not isinstance(part.get(kind), str):
            raise unsupported(
                f"only text content is supported, and this part of type {kind!r} has none",
                f"messages[{position}].content",
            )
        texts.append(part[kind])
    return "\n".join(texts)


def _arguments(given: Any) -> dict[str, Any]:
    """A call that was cut has no arguments that can be trusted, so it is shown with none."""
    while isinstance(given, str):
        try:
            given = msgspec.json.decode(given)
        except (msgspec.DecodeError, RecursionError):
            return {}
    return given if isinstance(given, dict) else {}


def _in_full(function: dict[str, Any]) -> dict[str, Any]:
    parameters = function.get("parameters") or {"type": "object"}
    return function | {
        "description": function.get("description") or "",
        "parameters": parameters | {"properties": parameters.get("properties", {})},
    }
