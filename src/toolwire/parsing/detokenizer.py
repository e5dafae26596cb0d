"""Token ids to text, as they arrive."""

from codecs import utf_8_decode
from collections.abc import Sequence
from operator import index
from typing import Any, Final

from toolwire.mistakes import wrong_type
from toolwire.pieces import Pieces

_NONE: Final[frozenset[str]] = frozenset()


class Detokenizer:
    """Gives only whole characters, and never a trailing run of the tokens in `padding`.

    A negative id, such as the label -100, is padding at either end. With `continued`, the tokens
    follow others, so the first one keeps its leading space.
    """

    def __init__(
        self, pieces: Pieces, padding: frozenset[str] = _NONE, continued: bool = False
    ) -> None:
        self._pieces = pieces
        self._known = pieces.known
        self._padding = padding
        self._started = continued
        self._partial = b""
        """The start of a character."""
        self._run: list[str] = []
        """Padding and the whitespace after it, until other text follows. "" is a negative id."""
        self._plain = continued
        """The text has started and nothing is held, so an ordinary token is just its piece."""

    def add(self, ids: object) -> str:
        """The text that these tokens complete. `ids` is a caller's value."""
        if type(ids) is list and len(ids) == 1 and type(id := ids[0]) is int:
            piece = self._known.get(id)
            if self._plain and isinstance(piece, str) and piece not in self._padding:
                return piece
            return self._add(id)
        return "".join([self._add(id) for id in token_ids("ids", ids)])

    def finish(self) -> str:
        """What stands for a character that was cut short."""
        if not self._partial:
            return ""
        partial, self._partial = self._partial, b""
        return partial.decode(errors="replace")

    def trails(self, tokens: frozenset[str]) -> bool:
        """Whether one of `tokens` is in the trailing run."""
        return not tokens.isdisjoint(self._run)

    def locate(self, ids: list[int]) -> tuple[str, list[int], list[int]]:
        """A whole text, and for each token where the characters that it shares in start and stop.

        Those of the trailing run lie past the text.
        """
        texts: list[str] = []
        starts: list[int] = []
        stops: list[int] = []
        given = held = 0
        for id in ids:
            start, run = given + held, len(self._run)
            if self._partial and not self._continues_character(id):
                start += 1
            text = self._add(id)
            texts.append(text)
            given += len(text)
            if not self._run:
                held = 0
            elif len(self._run) > run:
                held += len(self._run[-1])
            starts.append(start)
            stops.append(given + held + (1 if self._partial else 0))
        return "".join(texts) + self.finish(), starts, stops

    def _add(self, id: int) -> str:
        piece = self._known.get(id) if self._started else None
        if piece is None:
            if id < 0:
                return self._hold("") if self._started else ""
            if not self._pieces.get(id):
                return ""
            piece = self._pieces.get(id) if self._started else self._pieces.first(id)
            self._started = True
        if isinstance(piece, bytes):
            data = self._partial + piece
            text, size = utf_8_decode(data, "replace", False)
            self._partial = data[size:]
        elif piece in self._padding or (self._run and piece.isspace()):
            return self._hold(piece)
        else:
            text = self.finish() + piece if self._partial else piece
        if self._run:
            text = self._release() + text
        self._plain = not self._partial
        return text

    def _hold(self, piece: str) -> str:
        self._run.append(piece)
        self._plain = False
        return self.finish()

    def _release(self) -> str:
        run, self._run = self._run, []
        if "" in run:
            raise ValueError(
                "ids has a negative id between other tokens, so part of the text is missing; "
                "pass one reply's own ids, not labels that mask some of them"
            )
        return "".join(run)

    def _continues_character(self, id: int) -> bool:
        piece = self._pieces.get(id) if id >= 0 else "padding"
        return not piece or (isinstance(piece, bytes) and 0x80 <= piece[0] < 0xC0)


def decode(pieces: Pieces, ids: list[int]) -> str:
    """The text of some tokens, without the negative ids that stand for images or padding."""
    detokenizer = Detokenizer(pieces)
    return detokenizer.add([id for id in ids if id >= 0]) + detokenizer.finish()


def token_ids(name: str, given: Any) -> list[int]:
    """A caller's id, or sequence, array or tensor of ids. `name` is the argument's."""
    items = given.tolist() if hasattr(given, "tolist") else given
    if type(items) is int:
        return [items]
    if isinstance(items, str | bytes) or not isinstance(items, Sequence):
        raise wrong_type(name, given, "token ids in a list, an array or a tensor")
    return [item if type(item) is int else _token_id(name, item) for item in items]


def _token_id(name: str, item: Any) -> int:
    if isinstance(item, list | tuple) or (hasattr(item, "ndim") and item.ndim):
        raise TypeError(f"{name} must be one row of token ids, not a batch")
    if isinstance(item, bool) or not hasattr(item, "__index__"):
        raise wrong_type(f"each token in {name}", item, "an integer")
    return index(item)
