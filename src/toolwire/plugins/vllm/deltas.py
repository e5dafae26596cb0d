"""The wire layer's pieces as vLLM's messages."""

from collections.abc import Callable, Sequence
from typing import Any

from vllm.entrypoints.generate.base.protocol import (
    DeltaFunctionCall,
    DeltaMessage,
    DeltaToolCall,
    FunctionCall,
)

from toolwire.events import Content, Reasoning
from toolwire.wire import CallDelta, Piece, to_delta


def delta_message(pieces: Sequence[Piece]) -> Any:
    if len(pieces) == 1:
        piece = pieces[0]
        if type(piece) is Content:
            return _message({"content": piece.text, "tool_calls": []})
        if type(piece) is Reasoning:
            return _message({"reasoning": piece.text, "tool_calls": []})
        if type(piece) is CallDelta and piece.id is None:
            function = _function({"arguments": piece.arguments})
            return _message({"tool_calls": [_call({"index": piece.index, "function": function})]})
    delta = to_delta(pieces)
    delta.pop("reasoning_content", None)
    return DeltaMessage(**delta)


def whole_message(pieces: Sequence[Piece]) -> tuple[str | None, str | None, list[Any]]:
    delta = to_delta(pieces)
    calls = [
        FunctionCall(id=call["id"], **call["function"]) for call in delta.get("tool_calls", ())
    ]
    return delta.get("reasoning"), delta.get("content"), calls


def _unvalidated(model: Any) -> Callable[[dict[str, Any]], Any]:
    """A constructor that trusts its fields. Validation would be most of what a token costs."""
    defaults = dict.fromkeys(model.model_fields)
    takes_extra = model.model_config.get("extra") == "allow"
    new, assign = object.__new__, object.__setattr__

    def construct(fields: dict[str, Any]) -> Any:
        instance = new(model)
        assign(instance, "__dict__", defaults | fields)
        assign(instance, "__pydantic_fields_set__", set(fields))
        assign(instance, "__pydantic_extra__", {} if takes_extra else None)
        assign(instance, "__pydantic_private__", None)
        return instance

    return construct


_message, _call, _function = map(_unvalidated, (DeltaMessage, DeltaToolCall, DeltaFunctionCall))
