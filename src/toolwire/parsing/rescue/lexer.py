"""Cuts the markup around a damaged call's values into tags, words and signs."""

import re
from typing import Final, NoReturn

from toolwire.parsing.rescue.vocabulary import ARGUMENT, NOTHING, Tag, TagVocabulary

END: Final = 0
TAG: Final = 1
WORD: Final = 2
SIGN: Final = 3
FENCE: Final = 4

_LONGEST: Final = 256
"""Characters of a tag."""
_TOKEN_START: Final = re.compile(r"(?:\s++|\\[nrt])*+")
_WORD: Final = re.compile(r"[\w@$][\w.@$/-]*+")
_FENCE: Final = re.compile(r"`++\w*+")
_TAG: Final = re.compile(
    r"<\|(?P<side>open|close)\|>(?P<sided>[^<\n]{0,200})<\|sep\|>"
    r"|<(?P<whole>[^<>\n]{1,200})>"
    r"|<(?P<unclosed>[^<>\n=]{1,40}=[^<>\n]{1,200})(?=[\n<])"
    r"|\[(?P<bracketed>TOOL_CALLS|CALL_ID|ARGS)\]"
)
_PARTIAL_TAG: Final = re.compile(
    r"<\|(?:open|close)\|>[^<\n]*+(?:<[|sep]*+)?\Z|<[^<>\n]*+\Z|\[[A-Z_]*+\Z"
    r'|<[^\n=]{1,48}="?<[^\n]{0,49}\Z'
)
_STUTTER: Final = re.compile(r'(<[^\n=]{1,48}="?)(?=\1)')
"""The start of a tag, which is written again before the tag goes on."""
_TAG_END: Final = re.compile(r'"?(?: \w{1,8}="\w{1,8}")?(?:>|<\|sep\|>)')
_PARTIAL_TAG_END: Final = re.compile(r'"?(?: \w{0,8}(?:=[\w"]{0,10})?)?(?:<[|sep]{0,5})?\Z')
_NO_TAG: Final = Tag("", False, NOTHING)


class NeedsMore(Exception):
    """The text so far does not decide."""


class NoReading(Exception):
    """The text is no call, or has several readings."""


class Token:
    def __init__(self, kind: int, start: int, stop: int, text: str, tag: Tag = _NO_TAG) -> None:
        self.kind = kind
        self.start = start
        self.stop = stop
        self.text = text
        self.tag = tag

    def is_sign(self, signs: str) -> bool:
        return self.kind == SIGN and self.text in signs


class Lexer:
    """Unless the text is `whole`, whatever more text could change raises `NeedsMore`."""

    def __init__(self, text: str, end: int, whole: bool, vocabulary: TagVocabulary) -> None:
        self.text = text
        self.end = end
        self.whole = whole
        self.vocabulary = vocabulary
        self.reached = 0
        """The start of the furthest token that has been looked at."""
        self.ran_out = False

    def token(self, position: int) -> Token:
        text, end = self.text, self.end
        start = self.skip_space(position)
        if start == end:
            return Token(END, end, end, "")
        if tag := self._tag_at(start):
            if tag.tag.hides_text:
                raise NoReading
            return tag
        for kind, pattern in ((WORD, _WORD), (FENCE, _FENCE)):
            if match := pattern.match(text, start, end):
                self._need_more_at(match.end())
                return Token(kind, start, match.end(), match[0])
        return Token(SIGN, start, start + 1, text[start])

    def skip_space(self, position: int) -> int:
        """A backslash and `n` between tokens is a newline that the model escaped."""
        match = _TOKEN_START.match(self.text, position, self.end)
        assert match is not None
        stop: int = match.end()
        self._need_more_at(stop + self.text.startswith("\\", stop, self.end))
        self.reached = max(self.reached, stop)
        return stop

    def unfinished_word(self, position: int) -> str:
        """The next token if it is a word that more text could make longer."""
        match = None if self.whole else _WORD.match(self.text, self.skip_space(position), self.end)
        return match[0] if match is not None and match.end() == self.end else ""

    def tag_end(self, position: int) -> Token | None:
        """What is left of a tag after its first attribute's value, where its start is missing."""
        if _PARTIAL_TAG_END.match(self.text, position, self.end):
            self._need_more_at(self.end)
        match = _TAG_END.match(self.text, position, self.end)
        if match is None:
            return None
        tag = Tag("parameter", False, ARGUMENT)
        tag.flags = match[0]
        return Token(TAG, position, match.end(), match[0], tag)

    def has(self, spelling: str, position: int) -> bool:
        text, end = self.text, self.end
        if end - position < len(spelling) and spelling.startswith(text[position:end]):
            self._need_more_at(end)
        return text.startswith(spelling, position, end)

    def find(self, spelling: str, position: int) -> int:
        """Where a spelling comes next, or -1."""
        found = self.text.find(spelling, position, self.end)
        if found < 0:
            self._need_more_at(self.end)
        self.reached = max(self.reached, self.end if found < 0 else found)
        return found

    def next_markup(self, position: int) -> Token:
        """The next tag that some format has, or the end."""
        while match := _TAG.search(self.text, position, self.end):
            start: int = match.start()
            position = start + 1
            for prefix in self.vocabulary.prefixes:
                if self.text.endswith(prefix, 0, start):
                    start -= len(prefix)
            token = self._tag_at(start)
            if token is not None and token.tag.level != NOTHING:
                self.reached = max(self.reached, start)
                return token
        self._need_more_at(self.end)
        self.reached = self.end
        return Token(END, self.end, self.end, "")

    def run_out(self) -> NoReturn:
        """The text ends where a call cannot."""
        self._need_more_at(self.end)
        self.reached, self.ran_out = self.end, True
        raise NoReading

    def is_partial_tag(self, position: int) -> bool:
        near_the_end = self.end - position < _LONGEST
        return near_the_end and _PARTIAL_TAG.match(self.text, position, self.end) is not None

    def _tag_at(self, start: int) -> Token | None:
        position = start
        for prefix in self.vocabulary.prefixes:
            if self.has(prefix, start):
                position += len(prefix)
                self._need_more_at(position)
        if self.text[position : position + 1] not in ("<", "["):
            return None
        if self.is_partial_tag(position):
            self._need_more_at(self.end)
        if stutter := _STUTTER.match(self.text, position, self.end):
            position = stutter.end()
            if self.is_partial_tag(position):
                self._need_more_at(self.end)
        match = _TAG.match(self.text, position, self.end)
        if match is None:
            return None
        if match["side"]:
            inside = f"|{match['side']}|{match['sided']}"
        else:
            inside = match["whole"] or match["unclosed"] or f"|{match['bracketed']}|"
        stop: int = match.end()
        return Token(TAG, start, stop, self.text[start:stop], self.vocabulary.tag(inside))

    def _need_more_at(self, position: int) -> None:
        if position >= self.end and not self.whole:
            raise NeedsMore
