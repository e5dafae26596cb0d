"""Finds the next marker in a text that may end in the middle of one."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_SUFFIX = re.compile(r":\w{0,32}")
_NOTHING = "(?!)"


class Scanner(Generic[T]):
    """The longest marker at the earliest position wins.

    `held` are spellings that mean nothing here, but that must not be cut through.
    """

    def __init__(self, markers: Mapping[str, T], held: Iterable[str] = (), suffix: str = ""):
        self.suffix = suffix
        self.markers = dict(markers)
        spellings = [*markers, *held]
        if suffix:
            self.markers |= {text.replace(suffix, ""): found for text, found in markers.items()}
            spellings += [text.replace(suffix, "") for text in spellings]
        self.prefixes = {text[:size] for text in spellings for size in range(1, len(text))}
        self.decided = {text: to for text, to in self.markers.items() if text not in self.prefixes}
        self.longest = max(map(len, spellings), default=0) + (66 if suffix else 0)
        self.initials = sorted({text[0] for text in spellings})

        anything = re.escape(suffix), r"(?::\w{1,32})?" if suffix else ""
        longest_first = sorted(markers, key=len, reverse=True)
        openings = {re.escape(text[:2]) for text in spellings}
        openings |= {re.escape(initial) + r"\Z" for initial in self.initials}
        self._sources = {
            "search": "|".join(re.escape(text).replace(*anything) for text in longest_first),
            "suspect": "|".join(sorted(openings)),
            "_initial": "|".join(map(re.escape, self.initials)),
        }

    search: Any
    match: Any
    suspect: Any
    """Finds where a marker might start, going by two characters."""
    _initial: Any

    def __getattr__(self, name: str) -> Any:
        # Most states are never reached, so each pattern is compiled when it is first used.
        pattern = re.compile(self._sources["search" if name == "match" else name] or _NOTHING)
        method = self.__dict__[name] = pattern.match if name == "match" else pattern.search
        return method

    def next(self, text: str, position: int, end: int) -> tuple[int, int, T | None]:
        """The span of the next marker and its meaning.

        With None for a meaning, the span is the end of the text that may yet become a marker.
        """
        match = self.search(text, position, end)
        if match is None:
            return self.undecided(text, position, end), end, None
        start, stop = match.span()
        near_the_end = end - start < self.longest
        if near_the_end and (undecided := self.undecided(text, position, end)) <= start:
            return undecided, end, None
        return start, stop, self.markers.get(match[0]) or self.meaning(match[0])

    def meaning(self, marker: str) -> T:
        return self.markers.get(marker) or self.markers[_SUFFIX.sub("", marker)]

    def undecided(self, text: str, position: int, end: int) -> int:
        """Where the longest end of the text starts that may yet become a marker."""
        if end - position > self.longest:
            position = end - self.longest
        while match := self._initial(text, position, end):
            position = match.start()
            tail = text[position:end]
            if tail in self.prefixes or (self.suffix and self.may_become(tail)):
                return position
            position += 1
        return end

    def may_become(self, text: str) -> bool:
        """Whether more text could make `text` a marker, or a longer one."""
        return text in self.prefixes or bool(self.suffix and _SUFFIX.sub("", text) in self.prefixes)
