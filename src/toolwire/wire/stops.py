"""Ends an answer at a stop string.

An engine would match them in the raw text, where a "\\n" ends the reasoning or cuts a call in two.
Here they are matched in the content alone.
"""

from collections.abc import Sequence

from toolwire.events import CallStart, Content, Event


class Stops:
    def __init__(self, stops: Sequence[str]) -> None:
        self.matched: str | None = None
        self._stops = stops
        self._heads = {stop[:end] for stop in stops for end in range(1, len(stop))}
        self._longest = max(map(len, stops))
        self._held = ""

    def filter(self, events: Sequence[Event]) -> list[Event]:
        """The events before the first stop string, less any text that may yet become one."""
        passed: list[Event] = []
        for event in events:
            if type(event) is not Content:
                passed += [*self.flush(), event] if type(event) is CallStart else [event]
                continue
            text = self._held + event.text
            if match := self._first_match(text):
                _, end, self.matched = match
            else:
                starts = range(max(0, len(text) - self._longest), len(text))
                end = next((i for i in starts if text[i:] in self._heads), len(text))
            self._held = "" if self.matched else text[end:]
            if end:
                passed.append(Content(text[:end]))
            if self.matched:
                break
        return passed

    def flush(self) -> list[Event]:
        held, self._held = self._held, ""
        return [Content(held)] if held else []

    def _first_match(self, text: str) -> tuple[int, int, str] | None:
        """Its end, start and text. The first to be complete wins, so chunking does not matter."""
        found = [(at + len(stop), at, stop) for stop in self._stops if (at := text.find(stop)) >= 0]
        return min(found, default=None)
