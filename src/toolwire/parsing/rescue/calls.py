"""A run of damaged calls, or markup that is left over from one."""

from contextlib import suppress

from toolwire.parsing.offer import Offer
from toolwire.parsing.rescue.body import Body
from toolwire.parsing.rescue.fit import arguments_json
from toolwire.parsing.rescue.head import find_head, read_head
from toolwire.parsing.rescue.lexer import END, TAG, Lexer, NoReading
from toolwire.parsing.rescue.vocabulary import ARGUMENT, CALL, NOTHING, Tag


class Rescued:
    """A call. Its numbers are positions in the text."""

    def __init__(self, body: Body, json: str, id: str | None) -> None:
        self.name = body.head.name
        self.id = id
        self.json = json
        self.keys = len(body.arguments)
        self.values = [(k, v.start, v.stop) for k, v in body.arguments.items() if v.start >= 0]
        self.stop = body.stop
        self.has_spare_closer = body.has_spare_closer


class CallFinder:
    """Looks at the text from `start` on. Its methods raise `NeedsMore` while that is too short."""

    def __init__(self, lexer: Lexer, offer: Offer, start: int, stopped: bool) -> None:
        self._lexer = lexer
        self._offer = offer
        self._start = start
        self._stopped = stopped
        self.is_named = False
        """It has met a call's marker and an offered tool's name."""

    def starts_with_markup(self) -> bool:
        start = self._lexer.skip_space(self._start)
        return self._lexer.text[start : start + 1] in ("<", "[", "]", "}", ",")

    def closers(self, follows_call: bool, with_brackets: bool) -> int:
        """The end of a run of closers, where it follows a call or ends the turn."""
        lexer, stop = self._lexer, self._start
        position = after_tags = stop
        closes_a_call = False
        while True:
            token = lexer.token(position)
            tag, position = token.tag, token.stop
            is_closer = tag.closes and tag.level in (CALL, ARGUMENT)
            if is_closer or (with_brackets and token.is_sign("]}")):
                stop = token.stop
                closes_a_call = closes_a_call or (is_closer and self._closes_a_call(tag))
                after_tags = stop if is_closer else after_tags
            elif not (with_brackets and token.is_sign(",") and token.start == stop):
                break
        if not follows_call:
            return stop if token.kind == END and closes_a_call else self._start
        return stop if token.kind in (END, TAG) else after_tags  # Prose may start with a bracket.

    def _closes_a_call(self, tag: Tag) -> bool:
        """As opposed to an element that XML may have, such as `</param>` or `</action>`."""
        is_own = tag.name in self._lexer.vocabulary.levels
        return is_own or tag.name.endswith(("call", "calls", "invoke", "function"))

    def may_be_call(self, start: int) -> bool:
        """Whether what starts at a position has a call's marker, or reads as one without."""
        head = find_head(self._lexer, self._offer, start)
        if head is None or head.is_marked:
            return head is not None
        with suppress(NoReading):
            self._call(self._body(start, False), False)
            return True
        return False

    def openers(self, not_before: int) -> int:
        """The end of a doubled or misspelt opener, where it is all that precedes a call."""
        token = self._lexer.token(self._start)
        if not token.tag.marks_a_call or token.tag.subject is not None:
            return self._start
        start = self._lexer.skip_space(token.stop)
        if start < not_before or not find_head(self._lexer, self._offer, start):
            return self._start
        return token.stop if self._lexer.token(start).tag.marks_a_call else self._start

    def calls(self, is_marked: bool, is_alone: bool, at_least_to: int) -> list[Rescued]:
        """Calls that have no marker count only if they are all of a finished turn's content.

        A marked run ends at an opener from `at_least_to` on, since the machine can read on there.
        """
        lexer, position = self._lexer, self._start
        found: list[Rescued] = []
        while True:
            try:
                body = self._body(position, is_marked)
                is_marked = is_marked or body.is_marked()
                found.append(self._call(body, is_marked))
            except NoReading:
                if found and is_marked and not lexer.ran_out:
                    return found
                raise
            position = body.stop
            following = lexer.token(position)
            is_opener = following.kind == TAG and following.tag.level != NOTHING
            if is_marked and is_opener and following.start >= at_least_to:
                return found
            if find_head(lexer, self._offer, position) is None:
                break
        if is_marked or (is_alone and self._stopped and following.kind == END):
            return found
        raise NoReading

    def _body(self, position: int, is_marked: bool) -> Body:
        head = read_head(self._lexer, self._offer, position)
        if head.follows_text and not is_marked:
            self._lexer.reached = position
            raise NoReading
        head.is_marked = head.is_marked or is_marked
        self.is_named = self.is_named or head.is_marked
        body = Body(self._lexer, self._offer, head, self._stopped)
        body.read()
        return body

    def _call(self, body: Body, is_marked: bool) -> Rescued:
        head, vocabulary = body.head, self._lexer.vocabulary
        # Without a marker, `{"name": "now"}` and `now` are answers like any other.
        plainly = body.has_wrapper if head.is_labelled else body.has_parentheses or body.arguments
        if not (is_marked or plainly):
            raise NoReading
        # Fenced arguments count only inside a call's own tag, not a mere section's.
        tags = [*head.openers, *body.closers]
        if body.quotes_arguments and not any(name.endswith("call") for name in tags):
            raise NoReading
        signature = self._offer.signature(head.name)
        json = arguments_json(body, signature, vocabulary)
        return Rescued(
            body, json, head.id if vocabulary.ids.fits(head.id or "", head.name) else None
        )
