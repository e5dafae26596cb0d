"""From a parser's events to what an OpenAI client is sent."""

from toolwire.wire.openai import to_delta, to_message
from toolwire.wire.relay import DEFAULT_HOLD, CallDelta, Piece, Pulse, Relay, parse_hold

__all__ = [
    "DEFAULT_HOLD",
    "CallDelta",
    "Piece",
    "Pulse",
    "Relay",
    "parse_hold",
    "to_delta",
    "to_message",
]
