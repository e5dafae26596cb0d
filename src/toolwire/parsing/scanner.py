"""Finds the next marker in a text that may end in the middle of one."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_SUFFIX = re.compile(r":\w{0,32}")


def compile_on_use(
    owner: object, attribute: str, source: Callable[[], str], method: str = "search"
) -> None:
    """Gives `owner` a pattern's method. Most states are never reached, so it is compiled late."""

    def first_use(*arguments: Any) -> Any:
        compiled = getattr(re.compile(source() or "(?!)"), method)
        setattr(owner, attribute, compiled)
        return compiled(*arguments)

    setattr(owner, attribute, first_use)


class Scanner(Generic[T]):
    """The longest marker at the earliest position wins.

    `held` are spellings that mean nothing here, but that must not be cut through. Where a marker
    holds `suffix`, it may have another suffix or none.
    """

    search: Callable[..., re.Match[str] | None]
    match: Callable[..., re.Match[str] | None]
    suspect: Callable[..., re.Match[str] | None]
    """Finds where a marker might start, going by two characters."""
    _initial: Callable[..., re.Match[str] | None]
    _anchor: Callable[..., re.Match[str] | None]

    def __init__(self, markers: Mapping[str, T], held: Iterable[str] = (), suffix: str = ""):
        self.suffix = suffix
        self.markers = dict(markers)
        self.spellings = spellings = [*markers, *held]
        if suffix:
            self.markers |= {text.replace(suffix, ""): found for text, found in markers.items()}
            spellings += [text.replace(suffix, "") for text in spellings]
        self.prefixes = {text[:size] for text in spellings for size in range(1, len(text))}
        self.longest = max(map(len, spellings), default=0) + (66 if suffix else 0)
        self._lead = max((len(text) - len(text.lstrip()) for text in markers), default=0)

        def any_of(texts: Iterable[str]) -> str:
            source = "|".join(map(re.escape, sorted(set(texts), key=len, reverse=True)))
            return source.replace(re.escape(suffix), r"(?::\w{1,32})?") if suffix else source

        def openings() -> str:
            ends = {re.escape(text[0]) + r"\Z" for text in spellings}
            return "|".join(sorted(ends | {re.escape(text[:2]) for text in spellings}))

        compile_on_use(self, "search", lambda: any_of(markers))
        compile_on_use(self, "match", lambda: any_of(markers), "match")
        compile_on_use(self, "suspect", openings)
        compile_on_use(self, "_initial", lambda: any_of(text[0] for text in spellings))
        compile_on_use(self, "_anchor", lambda: any_of(t.lstrip() or t for t in markers))

    def next(self, text: str, position: int, end: int) -> tuple[int, int, T | None]:
        """The span of the next marker and its meaning.

        With None for a meaning, the span is the end of the text that may yet become a marker.
        """
        if self._lead and end - position > 200:
            # Without their whitespace the markers tend to share a first character, and a search
            # for one character is ten times as fast.
            match = self._anchor(text, position, end)
            match = match and self.search(text, max(position, match.start() - self._lead), end)
        else:
            match = self.search(text, position, end)
        if match is None:
            return self._undecided(text, position, end), end, None
        start, stop = match.span()
        near_the_end = end - start < self.longest
        if near_the_end and (undecided := self._undecided(text, position, end)) <= start:
            return undecided, end, None
        return start, stop, self.markers.get(match[0]) or self.meaning(match[0])

    def meaning(self, marker: str) -> T:
        return self.markers.get(marker) or self.markers[_SUFFIX.sub("", marker)]

    def may_become(self, text: str) -> bool:
        """Whether more text could make `text` a marker, or a longer one."""
        return text in self.prefixes or bool(self.suffix and _SUFFIX.sub("", text) in self.prefixes)

    def _undecided(self, text: str, position: int, end: int) -> int:
        if end - position > self.longest:
            position = end - self.longest
        while match := self._initial(text, position, end):
            position = match.start()
            if self.may_become(text[position:end]):
                return position
            position += 1
        return end
