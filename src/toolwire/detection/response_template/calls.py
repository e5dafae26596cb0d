"""The description of a turn's calls, from the field `tool_calls` and a sample of them.

A sample is cut into `head body tail`, once for each call. What the calls share of their heads and
tails is a call's own markup, and what is left stands around or between them.
"""

import re
from itertools import takewhile

from toolwire import syntax
from toolwire.detection.response_template.anchors import FieldAnchor, words
from toolwire.detection.response_template.bodies import CallsBody, body_in
from toolwire.detection.response_template.fields import CallsField
from toolwire.detection.response_template.markup import split
from toolwire.detection.response_template.samples import IDS, NAMES
from toolwire.syntax import NAME, Call, Ids, Node, Word

_SLOT = re.compile(f"({'|'.join(NAMES)}|{IDS.form.format(index='[01]')})")
_TOKEN = re.compile(r"<[^\s<>]+>|\s+|\w+|.")
_TAG = re.compile(r"\s*(?:<|\[[A-Za-z])")


def describe_calls(
    field: CallsField, text: str, *, in_messages: bool, python_words: bool
) -> tuple[Node, Ids]:
    """`text` is the sample's calls and no more. With `in_messages`, each is a message."""
    openers = [field.call_opener(name) for name in NAMES if name in text]
    markup = _Markup(field, openers[0], text)

    def body(opener: FieldAnchor, after: int) -> CallsBody:
        return body_in(text, opener.find(text, after)[1], field, python_words)

    first = body(openers[0], 0)
    head, tail = text[: first.start], text[first.end :]
    if field.transform_each:
        return _guarded(head, (markup.fixed(head), first.node, markup.fixed(tail))), first.ids
    middle = tail + head
    if openers[1:]:
        second = body(openers[1], first.end)
        middle, tail = _as_first(text[first.end : second.start]), _as_first(text[second.end :])
    if in_messages:
        return markup.call(head, first.node, tail), first.ids

    own_head = _shared_end(head, middle).lstrip()
    own_tail = _shared_start(middle.removesuffix(own_head), tail).rstrip()
    between = middle.removesuffix(own_head).removeprefix(own_tail)
    before, after = head.removesuffix(own_head), tail.removeprefix(own_tail)
    call = markup.call(own_head, first.node, own_tail)
    if _TAG.match(before) and _TAG.match(after) and not between.strip():
        return syntax.section((before, after), call, between), first.ids
    calls = markup.fixed(before), syntax.Repeat(call, markup.fixed(between)), markup.fixed(after)
    return _guarded(head, calls), first.ids


class _Markup:
    """Turns the sample's fixed text into nodes."""

    def __init__(self, field: CallsField, opener: FieldAnchor, text: str) -> None:
        self._opener, self._named_in_opener = opener, field.named_in_opener
        self._others: dict[str, dict[str, None]] = {}
        """For a marker of the sample, those that an anchor allows in its place."""
        for anchor in (opener, field.closer("tool_calls").unconditional()):
            self._add_others(anchor, text)

    def call(self, head: str, body: Node, tail: str) -> Node:
        before, named, after = head.rpartition(NAMES[0])
        if not (named and self._named_in_opener):
            return Call((self.fixed(head), body, self.fixed(tail)))
        # A message's header may name the tool too. The call starts with the tag that counts.
        start = self._opener.find(head)[0] if NAMES[0] in before else 0
        own = self.fixed(before[start:]), NAME, self.fixed(after), body, self.fixed(tail)
        return self.fixed(before[:start]), Call(own)

    def fixed(self, text: str) -> tuple[Node, ...]:
        """Markers, with a slot wherever the sample repeats the name or has an id."""
        nodes: list[Node] = []
        for part in _SLOT.split(text):
            if _SLOT.fullmatch(part):
                nodes.append(Word("name again" if part in NAMES else "id"))
                continue
            for marker in split(part):
                others = self._others.get(marker.strip())
                nodes.append(syntax.also(marker, *others) if others else marker)
        return tuple(nodes)

    def _add_others(self, anchor: FieldAnchor, text: str) -> None:
        ours = {marker.strip() for part in _SLOT.split(text) for marker in split(part)}
        written = anchor.written(text)
        twins = [_markers(spelling) for spelling in written]
        for spelling in anchor.spellings if written else ():
            if spelling in written:
                continue
            other = _markers(spelling)
            twin = next((each for each in twins if len(each) == len(other)), [])
            changes = {old: new for old, new in zip(twin, other, strict=False) if old != new}
            if not twin or not changes.keys() <= ours:
                anchor.refuse("has an alternative of another shape than the chat template's")
            for old, new in changes.items():
                self._others.setdefault(old, {})[new] = None


def _markers(spelling: str) -> list[str]:
    return [marker for word in words(spelling) for marker in split(word)]


def _guarded(head: str, calls: Node) -> Node:
    """Calls that open as JSON or a list does would be found in any such answer."""
    is_plain = head.lstrip()[:1] in ("", "{", "[") and not _TAG.match(head)
    return syntax.Unmarked(calls) if is_plain else calls


def _as_first(text: str) -> str:
    """The second call's markup, as the first call would have it."""
    return text.replace(NAMES[1], NAMES[0]).replace(IDS.new("", 1), IDS.new("", 0))


def _shared_start(left: str, right: str) -> str:
    return "".join(_shared(_TOKEN.findall(left), _TOKEN.findall(right)))


def _shared_end(left: str, right: str) -> str:
    return "".join(reversed(_shared(_TOKEN.findall(left)[::-1], _TOKEN.findall(right)[::-1])))


def _shared(left: list[str], right: list[str]) -> list[str]:
    """Whole tags and words, since any two tags share their brackets."""
    pairs = takewhile(lambda pair: pair[0] == pair[1], zip(left, right, strict=False))
    return [token for token, _ in pairs]
