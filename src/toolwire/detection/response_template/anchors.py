"""A response template's literals and patterns, as the few texts that each can stand for."""

import re
from collections.abc import Iterator
from typing import NamedTuple, NoReturn, Self

from toolwire.schema import patterns
from toolwire.schema.chars import WHITESPACE, Chars

MAX_ANCHOR = 1024
"""Characters of a literal or a pattern."""
MAX_SPELLINGS = 16
"""Texts that one anchor may stand for."""

_GAP = "\0"
"""In a spelling, stands for text that the pattern leaves open."""
_CAPTURE_OR_ESCAPE = re.compile(
    r"\(\?P?<(\w+)>(?:\[(?:\\.|[^\]\\])*+\]|\\.|[^()\[\\])*+\)|(\(\?P?<\w)|\\(.)", re.DOTALL
)
_WORD = re.compile(rf"[^\s{_GAP}]+")


class _TooIntricate(Exception):
    pass


class FieldAnchor(NamedTuple):
    key: str
    source: object
    spellings: tuple[str, ...]
    """The longest first. There are none if the anchor is absent or matches no text."""
    looks_ahead: bool = False

    @classmethod
    def of(
        cls,
        key: str,
        literals: str | list[str] | None,
        pattern: str | None,
        captures: dict[str, str] | None = None,
    ) -> Self:
        """`captures` gives the sample's text for a pattern's named groups."""
        if pattern is None:
            spellings = [literals] if isinstance(literals, str) else literals or []
            return cls(key, literals, _ordered(spellings))
        anchor = cls(f"{key}_pattern", pattern, ())
        if literals is not None:
            anchor.refuse(f"stands beside `{key}`")
        try:
            tree = patterns.parse(_without_captures(pattern, captures or {}))
            if tree is None:
                raise _TooIntricate("is malformed, or has a look-behind, a back reference or flags")
            # Whitespace at a pattern's ends is only what may be there.
            spellings = [spelling.strip() for spelling in _spellings(tree)]
        except _TooIntricate as why:
            anchor.refuse(str(why))
        return anchor._replace(spellings=_ordered(spellings), looks_ahead=_looks_ahead(tree))

    def refuse(self, why: str) -> NoReturn:
        shown = repr(self.source)
        raise ValueError(f"`{self.key}` {why}: {shown[:120]}{'…' * (len(shown) > 120)}")

    def unconditional(self) -> Self:
        if self.looks_ahead:
            self.refuse("has a look-ahead")
        return self

    def markers(self) -> list[str]:
        """The spellings of an anchor that is fixed text."""
        if any(_GAP in spelling for spelling in self.spellings):
            self.refuse("is not fixed text")
        return list(self.spellings)

    def find(self, text: str, start: int = 0) -> tuple[int, int]:
        """The start and end of the first stretch of a sample that the anchor stands for."""
        spans = [span for spelling in self.spellings for span in _spans(spelling, text, start)]
        if not spans:
            self.refuse(f"matches nothing in the chat template's {text[start : start + 200]!r}")
        return min(spans, key=lambda span: (span[0], -span[1]))

    def written(self, text: str) -> list[str]:
        """The spellings that a sample has."""
        return [each for each in self.spellings if any(_spans(each, text, 0))]


def words(spelling: str) -> list[str]:
    return _WORD.findall(spelling)


def _spans(spelling: str, text: str, start: int) -> Iterator[tuple[int, int]]:
    """The stretch that has a spelling's words in order, whatever the template puts between them."""
    end = start
    for word in words(spelling):
        if (found := text.find(word, end)) < 0:
            return
        end = found + len(word)
    start = end
    for word in reversed(words(spelling)):
        start = text.rfind(word, 0, start)
    yield start, end


def _ordered(spellings: list[str]) -> tuple[str, ...]:
    by_words = {tuple(words(spelling)): spelling for spelling in spellings if words(spelling)}
    return tuple(sorted(by_words.values(), key=lambda spelling: -len(spelling.strip())))


def _without_captures(pattern: str, captures: dict[str, str]) -> str:
    """Also drops `\\b` and the like, which match no text."""

    def replaced(match: re.Match[str]) -> str:
        name, nesting, escaped = match.groups()
        if nesting:
            raise _TooIntricate("has a group inside a named group")
        if name:
            return f".*{captures[name]}.*" if name in captures else ".*"
        return "" if escaped in "bAZ" else match[0]

    return _CAPTURE_OR_ESCAPE.sub(replaced, pattern)


def _spellings(pattern: patterns.Pattern) -> list[str]:
    match pattern:
        case Chars(((first, last),)) if first == last:
            return [chr(first)]
        case Chars():
            return [_GAP if pattern - WHITESPACE else "\n"]
        case patterns.Concat(parts):
            found = [""]
            for options in map(_spellings, parts):
                found = _limited([before + after for before in found for after in options])
            return found
        case patterns.Alternation(options):
            return _limited([each for option in options for each in _spellings(option)])
        case patterns.Repetition(body, least, most):
            once = _spellings(body)
            if not any(map(words, once)):
                return [_GAP if _GAP in "".join(once) else "\n"]
            if most != 1:
                raise _TooIntricate("repeats fixed text")
            return once if least else [*once, ""]
    return [""]


def _limited(spellings: list[str]) -> list[str]:
    if len(spellings) > MAX_SPELLINGS:
        raise _TooIntricate(f"stands for more than {MAX_SPELLINGS} texts")
    return spellings


def _looks_ahead(pattern: patterns.Pattern) -> bool:
    match pattern:
        case patterns.Concat(parts) | patterns.Alternation(parts):
            return any(map(_looks_ahead, parts))
        case patterns.Repetition(body):
            return _looks_ahead(body)
    return isinstance(pattern, patterns.Lookahead)
