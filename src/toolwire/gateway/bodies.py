"""The bytes of a chat completion, whole or as server-sent events."""

import secrets
import time
from collections.abc import Sequence
from typing import Any

from msgspec.json import encode

from toolwire.events import Content, Reasoning
from toolwire.wire import CallDelta, Piece, to_delta, to_message

DONE = b"data: [DONE]\n\n"
_ARGUMENTS = b'{"tool_calls":[{"index":%d,"function":{"arguments":%b}}]}'


def event(data: Any) -> bytes:
    return b"data: %b\n\n" % encode(data)


class Completion:
    def __init__(self, model: str) -> None:
        self.id = f"chatcmpl-{secrets.token_hex(16)}"
        self._head = {"id": self.id, "created": int(time.time()), "model": model}
        self._before, _, self._after = self.chunk("DELTA").rpartition(b'"DELTA"')

    def whole(self, pieces: Sequence[Piece], reason: str, usage: dict[str, Any]) -> bytes:
        message = {**to_message(pieces), "refusal": None}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": reason}
        return encode(
            self._head | {"object": "chat.completion", "choices": [choice], "usage": usage}
        )

    def chunk(self, delta: Any, reason: str | None = None) -> bytes:
        return self._event(choices=[{"index": 0, "delta": delta, "finish_reason": reason}])

    def usage_chunk(self, usage: dict[str, Any]) -> bytes:
        return self._event(choices=[], usage=usage)

    def pieces_chunk(self, pieces: Sequence[Piece]) -> bytes:
        """The same as `chunk(to_delta(pieces))`, with no dicts built for an ordinary token."""
        piece = pieces[0] if len(pieces) == 1 else None
        if type(piece) is Content:
            delta = b'{"content":%b}' % encode(piece.text)
        elif type(piece) is Reasoning:
            text = encode(piece.text)
            delta = b'{"reasoning":%b,"reasoning_content":%b}' % (text, text)
        elif type(piece) is CallDelta and piece.id is None:
            delta = _ARGUMENTS % (piece.index, encode(piece.arguments))
        else:
            delta = encode(to_delta(pieces))
        return self._before + delta + self._after

    def _event(self, **fields: Any) -> bytes:
        return event({**self._head, "object": "chat.completion.chunk", **fields})
