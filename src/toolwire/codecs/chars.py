"""Looks for characters without a regular expression, whose call costs more than a short search."""

from collections.abc import Iterable
from typing import Final

COMPILED: Final = not __file__.endswith(".py")
"""Whether this is the build that mypyc compiled."""
_FIRST_STRETCH: Final = 256


class CharTable:
    def __init__(self, chars: str) -> None:
        self._ascii: Final = bytes([chr(code) in chars for code in range(128)])
        self._others: Final = [ord(char) for char in set(chars) if not char.isascii()]
        if not COMPILED:  # An interpreted loop is far slower than the set's own.
            vars(self)["none_in"] = frozenset(chars).isdisjoint

    def has(self, code: int) -> bool:
        if code < 128:
            return self._ascii[code] != 0
        return bool(self._others) and code in self._others

    def none_in(self, text: str) -> bool:
        for at in range(len(text)):  # noqa: SIM110 (compiled, this makes no object)
            if self.has(ord(text[at])):
                return False
        return True


class Openings:
    """Finds where one of some spellings may start, going by two characters."""

    def __init__(self, spellings: Iterable[str]) -> None:
        seconds: dict[str, list[str]] = {}
        for text in spellings:
            seconds.setdefault(text[0], []).append(text[1:2])
        self._initials: Final = [_Initial(char, following) for char, following in seconds.items()]

    def find(self, text: str, position: int, end: int) -> int:
        """The first such place, or `end`."""
        # Stretches double, so that a far initial is not looked for anew after each near one.
        size = _FIRST_STRETCH
        while position < end:
            nearest = stop = min(end, position + size)
            for initial in self._initials:
                nearest = initial.find(text, position, nearest, end)
            if nearest < stop:
                return nearest
            position, size = stop, size * 2
        return end


class _Initial:
    def __init__(self, char: str, following: list[str]) -> None:
        self._char: Final = char
        self._is_enough: Final = "" in following
        self._following: Final = CharTable("".join(following))

    def find(self, text: str, position: int, before: int, end: int) -> int:
        at = text.find(self._char, position, before)
        while at >= 0:
            if self._is_enough or at + 1 == end or self._following.has(ord(text[at + 1])):
                return at
            at = text.find(self._char, at + 1, before)
        return before
