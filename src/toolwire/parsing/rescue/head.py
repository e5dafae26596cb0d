"""The start of a damaged call: markup, and then the name of an offered tool."""

from typing import Final

from toolwire.codecs.jsontext import load
from toolwire.parsing.offer import Offer
from toolwire.parsing.rescue import values
from toolwire.parsing.rescue.lexer import END, FENCE, SIGN, TAG, WORD, Lexer, NoReading, Token
from toolwire.parsing.rescue.vocabulary import ARGUMENT, CALL, NOTHING

MAX_HEAD: Final = 32
"""Tags, words and signs before the name."""
ARGUMENTS_LABELS: Final = frozenset(
    {"arguments", "parameters", "args", "params", "input", "action_input", "tool_input"}
)
ID_LABELS: Final = frozenset({"id", "tool_call_id", "call_id"})
OTHER_LABELS: Final = ID_LABELS | {"index", "type"}
NAME_LABELS: Final = frozenset(
    {"name", "tool", "tool_name", "function", "function_name", "action", "recipient_name"}
)
FILLERS: Final = NAME_LABELS | (
    {"call", "calls", "to", "json", "xml", "assistant", "functools", "functions."}
    | {"tool_call", "tool_calls", "function_call"}
)
"""Words that formats put before a call's name or its arguments."""
_SIGNS: Final = "{[(\"':=,;]}"


class Head:
    def __init__(self, start: int) -> None:
        self.stop = start
        self.name = ""
        self.id: str | None = None
        self.is_marked = False
        """It has a marker that some format opens calls with."""
        self.follows_text = False
        """Words or signs come before that marker, and may as well be prose."""
        self.is_labelled = False
        """The name is a member of an object, as in `"name": "find"`."""
        self.openers: list[str] = []
        """The names of its tags."""
        self.depth = 0
        """Braces and parentheses that it leaves open."""
        self.is_fenced = False
        self.arguments: values.Value | None = None
        """Where they come before the name."""


def read_head(lexer: Lexer, offer: Offer, start: int) -> Head:
    head, previous = Head(start), None
    for _ in range(MAX_HEAD):
        word = lexer.unfinished_word(head.stop)
        if word and not (is_header_word(previous) or _may_belong(word, lexer, offer)):
            break
        token = lexer.token(head.stop)
        head.stop = token.stop
        if token.kind == END:
            lexer.run_out()
        if previous is not None and (token.tag.closes or token.is_sign("]}")):
            break
        if token.kind == TAG:
            if previous is not None and token.tag.marks_a_call and not head.is_marked:
                head.follows_text = head.follows_text or previous.kind in (WORD, SIGN)
            _read_tag(head, token, offer)
        elif token.kind == WORD:
            _read_word(lexer, head, token, previous, offer)
        elif token.kind == FENCE and token.text.startswith("```"):
            head.is_fenced = True
        elif token.kind == SIGN and (token.text in _SIGNS or token.text in lexer.vocabulary.words):
            head.depth += token.is_sign("{(")
        else:
            break
        if head.name:
            return head
        previous = token
    raise NoReading


def find_head(lexer: Lexer, offer: Offer, start: int) -> Head | None:
    try:
        return read_head(lexer, offer, start)
    except NoReading:
        return None


def value_after_label(lexer: Lexer, stop: int) -> int:
    """Where the value starts if the word that ends at `stop` is a label or a key, or else -1."""
    token = lexer.token(stop)
    if token.is_sign("\"'") and token.start == stop:
        token = lexer.token(token.stop)
    return token.stop if token.is_sign(":=") else -1


def is_header_word(previous: Token | None) -> bool:
    """Whether a word after this token is a channel, a content type or an id, and so may be any."""
    return previous is not None and previous.tag.name in ("channel", "constrain", "callid")


def _may_belong(start: str, lexer: Lexer, offer: Offer) -> bool:
    """Whether a word that starts so may be part of a head. If not, prose need not wait for it."""
    words = (*FILLERS, *OTHER_LABELS, *ARGUMENTS_LABELS, *lexer.vocabulary.words, "functions")
    if any(word.startswith(start) for word in words) or start.startswith("functions"):
        return True
    return any(name.startswith(start) or start.startswith(name) for name in offer.names)


def _read_tag(head: Head, token: Token, offer: Offer) -> None:
    tag = token.tag
    if not tag.closes and tag.inside in offer.names:
        head.name = tag.inside
    elif tag.level in (NOTHING, ARGUMENT):
        raise NoReading
    elif tag.subject is not None:
        head.name = _unprefixed(tag.subject, offer)
        if tag.level != CALL or head.name not in offer.names:
            raise NoReading
    head.is_marked = head.is_marked or tag.marks_a_call
    head.is_labelled = head.is_labelled or tag.name.endswith("name")
    if not tag.closes and (tag.level == CALL or head.name):
        head.openers.append(tag.name)


def _read_word(
    lexer: Lexer, head: Head, token: Token, previous: Token | None, offer: Offer
) -> None:
    word = token.text
    is_filler = word in FILLERS or word in lexer.vocabulary.words
    is_label = is_filler or word in OTHER_LABELS or word in ARGUMENTS_LABELS
    value_start = value_after_label(lexer, token.stop) if is_label else -1
    if value_start >= 0 and word in OTHER_LABELS:
        value = values.literal(lexer, value_start, set())
        head.stop = value.after
        if word in ID_LABELS and value.text.startswith('"'):
            head.id = load(value.text)
    elif (
        value_start >= 0 and word in ("arguments", "parameters", "args") and head.arguments is None
    ):
        head.arguments = values.literal(lexer, value_start, set())
        head.stop = head.arguments.after
    elif value_start >= 0 and is_filler:
        head.is_labelled = head.is_labelled or word in NAME_LABELS
    elif not _read_name(lexer, head, token, offer):  # noqa: SIM102
        if word == "final" or not (is_filler or is_header_word(previous)):
            raise NoReading


def _unprefixed(name: str, offer: Offer) -> str:
    return name if name in offer.names else name.removeprefix("functions.")


def _read_name(lexer: Lexer, head: Head, token: Token, offer: Offer) -> bool:
    word, names = token.text, offer.names
    for odd in offer.odd_names():
        if lexer.has(odd, token.start) and len(odd) >= len(word):
            head.name, head.stop = odd, token.start + len(odd)
            return True
    if _unprefixed(word, offer) in names:
        head.name = _unprefixed(word, offer)
        if rest := lexer.tag_end(token.stop):
            head.stop = rest.stop
        elif lexer.has(":", token.stop) and lexer.token(token.stop + 1).text.isdigit():
            head.stop = lexer.token(token.stop + 1).stop
            head.id = lexer.text[token.start : head.stop]
    elif word.startswith("functions"):
        head.name = offer.name_in_mangled(word, "functions") or ""
    elif head.is_marked:
        # If the opener of the first key is missing, the name runs into the key.
        sizes = [size for size in range(1, min(len(word), 128)) if word[:size] in names]
        sizes = [size for size in sizes if word[size:] in offer.signature(word[:size]).keys]
        if len(sizes) == 1 and lexer.token(token.stop).tag.name.endswith("key"):
            head.name, head.stop = word[: sizes[0]], token.start + sizes[0]
    return bool(head.name)
