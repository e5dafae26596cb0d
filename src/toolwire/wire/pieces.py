"""What a client is sent, in no API's shapes.

One call is open at a time. Where ends are marked, its deltas are followed by `CallEnd` or by
`CallDropped`, with the same index, before any text or other call.
"""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from toolwire.events import Arguments, CallDropped, CallEnd, CallStart, Content, Event, Reasoning
from toolwire.message import Message
from toolwire.mistakes import expect


class CallDelta(Struct, frozen=True, gc=False):
    """More of a call. Only a call's first delta has its `id` and `name`."""

    index: int
    arguments: str
    id: str | None = None
    name: str | None = None


class Pulse(Struct, frozen=True, gc=False):
    """A sign of life: the model is writing, and all of it is being held."""


Piece = Reasoning | Content | CallDelta | CallEnd | CallDropped | Pulse


def gather(pieces: Iterable[Piece]) -> Message:
    """The message that a reply's pieces add up to. A call counts once its end is marked."""
    return Message.from_events(_events(pieces))


def checked(pieces: Iterable[Piece]) -> Iterator[Piece]:
    if type(pieces) is not list:
        expect("pieces", pieces, Iterable, "a list of a reply's pieces")
    for piece in pieces:
        expect("each of pieces", piece, Piece, "a reply's piece")
        yield piece


def _events(pieces: Iterable[Piece]) -> Iterator[Event]:
    for piece in checked(pieces):
        if isinstance(piece, CallDelta):
            if piece.id is not None:
                yield CallStart(piece.index, piece.id, piece.name or "")
            yield Arguments(piece.index, piece.arguments)
        elif not isinstance(piece, Pulse):
            yield piece
