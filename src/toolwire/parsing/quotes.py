"""Markdown's code spans and fences."""

from typing import Final

from toolwire.codecs.chars import Openings

LONGEST_SPAN: Final = 16
"""Backticks that open a code span. A longer run in mid-line is decoration."""
_MARKS: Final = Openings("`~")


class Quotes:
    """Follows an answer's prose, in pieces of any size, and knows which quote is open at its end.

    It goes by CommonMark, except that a span ends with its line, and that a fence may be indented
    at will or open in mid-line, as models write them.
    """

    def __init__(self) -> None:
        self.span = 0
        """The number of backticks that opened the span, if one is open."""
        self.closed = 0
        """How many quotes have closed."""
        self._fence = ""
        self._on_first_line = False
        self._in_mid_line = False
        """The fence opened in mid-line, so it may close there too."""
        self._after_space = False
        self._blank = True
        """The line so far is whitespace."""
        # The run of backticks or tildes that the text ends with, which may yet grow.
        self._mark = ""
        self._length = 0
        self._starts_line = self._is_attached = False
        self._unread = ""

    def read_later(self, text: str) -> None:
        """As `read`. Most answers end with no markup after them, and are never asked about."""
        self._catch_up()
        self._unread = text

    def _catch_up(self) -> None:
        if text := self._unread:
            self._unread = ""
            self.read(text)

    def read(self, text: str) -> None:
        self._catch_up()
        position, end = 0, len(text)
        while (start := _MARKS.find(text, position, end)) < end:
            mark, stop = text[start], start + 1
            while stop < end and text[stop] == mark:
                stop += 1
            if start > position:
                self._read_between(text[position:start])
            if mark != self._mark:
                self._end_run(mark)
                self._mark, self._starts_line, self._blank = mark, self._blank, False
                self._is_attached, self._after_space = not self._after_space, False
            self._length += stop - start
            position = stop
        if position < end:
            self._read_between(text[position:])

    def is_open(self) -> bool:
        """Whether markup that comes next is quoted."""
        self._catch_up()
        if self._mark:
            self._end_run("<")
        return bool(self.span or self._fence)

    def is_idle(self) -> bool:
        """Whether text without backticks or tildes, and not ending in space, changes nothing."""
        self._catch_up()
        return not (
            self._blank or self._after_space or self._mark or self.span or self._on_first_line
        )

    def is_in_mid_sentence(self) -> bool:
        """Whether words and then a space come before this place on its line."""
        self._catch_up()
        return self._after_space and not self._blank

    def pass_markup(self) -> None:
        """Markup ends a line for a fence's purposes: one can open or close right after it."""
        self._catch_up()
        self._blank = True

    def drop_span(self) -> None:
        self.span = 0

    def _read_between(self, text: str) -> None:
        if self._mark:
            self._end_run(text[0])
        newline = text.rfind("\n")
        self._after_space = text[-1].isspace()
        if self._on_first_line and self._in_mid_line and " " in text.partition("\n")[0]:
            # Words follow, so the backticks were being talked about.
            self.span, self._fence, self._on_first_line = len(self._fence), "", False
        if newline >= 0:
            self.span, self._on_first_line, self._blank = 0, False, True
        if self._blank and text[newline + 1 :].strip():
            self._blank = False

    def _end_run(self, following: str) -> None:
        mark, length, fence = self._mark, self._length, self._fence
        self._mark, self._length = "", 0
        if fence:
            placed = self._starts_line and not following.isalnum()
            ends_line = (self._in_mid_line or self._is_attached) and following in "\r\n"
            placed = placed or self._on_first_line or ends_line
            if placed and mark == fence[0] and length >= len(fence):
                self._fence, self._on_first_line = "", False
                self.closed += 1
        elif self.span:
            if mark == "`" and length == self.span:
                self.span = 0
                self.closed += 1
        elif length >= 3 and (
            self._starts_line or (mark == "`" and (following.isalpha() or following in "\r\n"))
        ):
            self._fence, self._on_first_line = mark * length, True
            self._in_mid_line = not self._starts_line
        elif mark == "`" and length <= LONGEST_SPAN:
            self.span = length


def unquoted(text: str, positions: list[int]) -> list[int]:
    """Those of some ascending positions that stand in no quote which the text closes."""
    quotes, found, read = Quotes(), [], 0
    waiting: list[int] = []
    for position in [*positions, len(text)]:
        # A span may end with the line, and another quote open and close after that.
        for stop in (text.find("\n", read, position) + 1 or position, position):
            closed = quotes.closed
            quotes.read(text[read:stop])
            read = stop
            if not quotes.is_open() or quotes.closed > closed:
                found += waiting if quotes.closed == closed else []
                waiting = []
        if position < len(text):
            (waiting if quotes.is_open() else found).append(position)
    return found + waiting
