"""Looks for characters without a regular expression, whose call costs more than a short search."""

from collections.abc import Iterable
from typing import Final

COMPILED: Final = not __file__.endswith(".py")
"""Whether this is the build that mypyc compiled."""
_FIRST_STRETCH: Final = 256


class CharTable:
    """A set of characters. Compiled, it is asked without an object being made for each."""

    def __init__(self, chars: str) -> None:
        self._ascii: Final = bytes([chr(code) in chars for code in range(128)])
        self._others: Final = {ord(char) for char in chars if not char.isascii()}
        if not COMPILED:  # An interpreted loop is far slower than the set's own.
            vars(self)["none_in"] = frozenset(chars).isdisjoint

    def has(self, code: int) -> bool:
        return self._ascii[code] != 0 if code < 128 else code in self._others

    def none_in(self, text: str) -> bool:
        ascii, has_others = self._ascii, bool(self._others)
        for at in range(len(text)):
            code = ord(text[at])
            if ascii[code] if code < 128 else has_others and self.has(code):
                return False
        return True


class Openings:
    """Finds where one of some spellings may start, going by two characters."""

    def __init__(self, spellings: Iterable[str]) -> None:
        seconds: dict[str, list[str]] = {}
        for text in spellings:
            seconds.setdefault(text[0], []).append(text[1:2])
        self._starts: Final = [
            (initial, None if "" in following else CharTable("".join(following)))
            for initial, following in seconds.items()
        ]

    def find(self, text: str, position: int, end: int) -> int:
        """The first such place, or `end`."""
        # Stretches double, so that a far initial is not looked for anew after each near one.
        size = _FIRST_STRETCH
        while position < end:
            nearest = stop = end if end - position < size else position + size
            for initial, seconds in self._starts:
                at = text.find(initial, position, nearest)
                while at >= 0:
                    if seconds is None or at + 1 == end or seconds.has(ord(text[at + 1])):
                        nearest = at
                        break
                    at = text.find(initial, at + 1, nearest)
            if nearest < stop:
                return nearest
            position, size = stop, size * 2
        return end
