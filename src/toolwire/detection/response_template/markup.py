"""A sample's fixed text, cut into markers."""

import re

_BETWEEN_MARKERS = re.compile(
    r"(?<=\n)(?!\n)|(?<=[>}\]])(?=<)|(?<=>)(?=[{\[])|(?<=[:,] )|(?<=\])(?=\[)"
)


def split(text: str) -> list[str]:
    """Layout may differ wherever a line or a tag ends, so a marker ends there too."""
    return [piece for piece in _BETWEEN_MARKERS.split(text) if piece]


def leading_space(text: str) -> str:
    return text[: len(text) - len(text.lstrip())]


def trailing_space(text: str) -> str:
    return text[len(text.rstrip()) :]


def with_layout(marker: str, text: str) -> str:
    """A marker with the whitespace that a sample has on both sides of it, or else its own."""
    before, found, after = text.partition(marker.strip())
    return trailing_space(before) + found + leading_space(after) if found else marker
