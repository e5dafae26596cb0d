"""A relay's pieces in the shapes of OpenAI's chat completions."""

from collections.abc import Iterable
from typing import Any

from toolwire.events import CallEnd, Content, Reasoning
from toolwire.wire.pieces import CallDelta, Piece, checked, gather


def to_delta(pieces: Iterable[Piece]) -> dict[str, Any]:
    """Merge pieces into one chunk's `delta`. A pulse alone gives an empty one."""
    reasoning: list[str] = []
    content: list[str] = []
    calls: dict[int, list[CallDelta]] = {}
    for piece in checked(pieces):
        if type(piece) is Content:
            content.append(piece.text)
        elif type(piece) is Reasoning:
            reasoning.append(piece.text)
        elif type(piece) is CallDelta:
            calls.setdefault(piece.index, []).append(piece)
    delta: dict[str, Any] = {}
    if reasoning:
        # Clients are split between the two names.
        delta["reasoning"] = delta["reasoning_content"] = "".join(reasoning)
    if content:
        delta["content"] = "".join(content)
    if calls:
        delta["tool_calls"] = [_call(parts) for parts in calls.values()]
    return delta


def to_message(pieces: Iterable[Piece]) -> dict[str, Any]:
    """The assistant message of a whole reply, from all the pieces of a `Relay(hold=None)`."""
    ended: list[Piece] = []
    for piece in checked(pieces):
        if type(piece) is not CallEnd:
            ended += [piece, CallEnd(piece.index)] if type(piece) is CallDelta else [piece]
    return gather(ended).to_openai()


def _call(parts: list[CallDelta]) -> dict[str, Any]:
    first = parts[0]
    arguments = "".join([part.arguments for part in parts])
    if first.id is None:
        return {"index": first.index, "function": {"arguments": arguments}}
    function = {"name": first.name, "arguments": arguments}
    return {"index": first.index, "id": first.id, "type": "function", "function": function}
