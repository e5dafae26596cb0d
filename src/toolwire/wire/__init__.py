"""From a request's terms and a model's raw text to what a client is sent."""

from toolwire.wire.openai import to_delta, to_message
from toolwire.wire.pieces import CallDelta, Piece, Pulse, gather
from toolwire.wire.relay import DEFAULT_HOLD, FinishReason, Relay, parse_hold
from toolwire.wire.reply import Ending, Reply
from toolwire.wire.terms import Terms

__all__ = [
    "DEFAULT_HOLD",
    "CallDelta",
    "Ending",
    "FinishReason",
    "Piece",
    "Pulse",
    "Relay",
    "Reply",
    "Terms",
    "gather",
    "parse_hold",
    "to_delta",
    "to_message",
]
