"""The description of a turn's calls, from the field `tool_calls` and a sample of them.

A sample is cut into `head body tail`, once for each call. The field's content says what a body
is. What the calls share of the rest is a call's own markup, and what is left is a section's.
"""

import json
import re
from itertools import takewhile
from typing import NamedTuple

from toolwire import syntax
from toolwire.detection.response_template.anchors import FieldAnchor, words
from toolwire.detection.response_template.fields import CallsField
from toolwire.detection.response_template.markup import leading_space, split, trailing_space
from toolwire.detection.response_template.samples import ARGUMENTS, IDS, NAMES
from toolwire.syntax import KEY, NAME, Call, Ids, Node, Word

_FIELD = "tool_calls"
_SLOT = re.compile(rf"({'|'.join(NAMES)}|{IDS.form.format(index='[01]')})")
_TOKEN = re.compile(r"<[^\s<>]+>|\s+|\w+|.")
_BRACKET = re.compile(r"[\[\]{}]")
_TAG = re.compile(r"<|\[[A-Za-z]").match


class _Body(NamedTuple):
    node: Node
    start: int
    end: int


class CallsDescriber:
    def __init__(self, field: CallsField, text: str, python_words: bool) -> None:
        """`text` is the sample's calls and no more. `python_words` is as `Raw` has it."""
        self._field, self._text, self._python_words = field, text, python_words
        self._named_in_opener = field.sources[1] == "content"
        self._openers = [
            field.opener(_FIELD, {field.sources[0]: name}).unconditional()
            for name in NAMES
            if name in text
        ]
        self._closer = field.closer(_FIELD).unconditional()
        if not self._openers[0].spellings:
            self._openers[0].refuse("is needed")
        if field.content == "xml-inline" and not self._named_in_opener:
            raise ValueError(f"`fields.{_FIELD}.transform` must take the name from the opener")
        self._others = self._other_markers()
        self.ids = Ids()
        """As far as the sample shows them."""

    def describe(self, join: str) -> Node:
        """`join` stands between two calls if each is a message of its own."""
        text, first = self._text, self._body(0)
        head, tail = text[: first.start], text[first.end :]
        if self._field.transform_each:
            return self._marked(head, (self._fixed(head), first.node, self._fixed(tail)))
        if len(self._openers) == 1:
            call = self._call(head, first, tail)
            return call if join else self._marked(head, syntax.Repeat(call))

        second = self._body(1, first.end)
        middle, end = _as_first(text[first.end : second.start]), _as_first(text[second.end :])
        if join:
            return self._call(head, first, end)
        own_head = "".join(_shared(_tokens(head)[::-1], _tokens(middle)[::-1])[::-1]).lstrip()
        rest = middle.removesuffix(own_head)
        own_tail = "".join(_shared(_tokens(rest), _tokens(end))).rstrip()
        between = rest.removeprefix(own_tail)
        around = head.removesuffix(own_head), end.removeprefix(own_tail)
        call = self._call(own_head, first, own_tail)
        if all(_TAG(side.strip()) for side in around) and not between.strip():
            return syntax.section(around, call, between)
        calls = syntax.Repeat(call, self._fixed(between))
        return self._marked(head, (self._fixed(around[0]), calls, self._fixed(around[1])))

    def _marked(self, head: str, calls: Node) -> Node:
        """Calls that open as JSON or a list does would be found in any such answer."""
        opening = head.strip()
        is_plain = not opening or (opening[0] in "{[" and not _TAG(opening))
        return syntax.Unmarked(calls) if is_plain else calls

    def _call(self, head: str, body: _Body, tail: str) -> Node:
        before, named, after = head.rpartition(NAMES[0])
        if not (named and self._named_in_opener):
            return Call((self._fixed(head), self._ended(body, tail)))
        # A message's header may name the tool too. The call starts with the tag that counts.
        start = self._openers[0].find(head)[0] if NAMES[0] in before else 0
        own = (self._fixed(before[start:]), NAME, self._fixed(after), self._ended(body, tail))
        return self._fixed(before[:start]), Call(own)

    def _ended(self, body: _Body, tail: str) -> Node:
        if self._field.content == "xml-inline":
            return self._tags(body, tail)
        is_open_ended = not tail.strip() and body.node == syntax.json_body(self._dialect())
        return syntax.last_json_body() if is_open_ended else body.node, self._fixed(tail)

    def _fixed(self, text: str) -> tuple[Node, ...]:
        """Markers, with a slot wherever the sample repeats the name or has an id."""
        nodes: list[Node] = []
        for at, part in enumerate(_SLOT.split(text)):
            if at % 2:
                nodes.append(Word("name again" if part in NAMES else "id"))
                continue
            for marker in split(part):
                others = self._others.get(marker.strip())
                nodes.append(syntax.also(marker, *others) if others else marker)
        return tuple(nodes)

    def _other_markers(self) -> dict[str, list[str]]:
        """For each of the sample's markers, those that the anchors allow in its place."""

        def markers(spelling: str) -> list[str]:
            return [m for word in words(spelling) for m in split(word)]

        ours = {marker.strip() for part in _SLOT.split(self._text) for marker in split(part)}
        others: dict[str, list[str]] = {}
        for anchor in (self._openers[0], self._closer):
            written = list(map(markers, anchor.written(self._text)))
            for spelling in map(markers, anchor.unwritten(self._text) if written else ()):
                twin = next((each for each in written if len(each) == len(spelling)), [])
                changes = {old: new for old, new in zip(twin, spelling, strict=False) if old != new}
                if not twin or not changes.keys() <= ours:
                    anchor.refuse("has an alternative of another shape than the chat template's")
                for old, new in changes.items():
                    others[old] = [*dict.fromkeys([*others.get(old, ()), new])]
        return others

    def _body(self, index: int, after: int = 0) -> _Body:
        field, text = self._field, self._text
        _, start = self._openers[index].find(text, after)
        if field.content == "xml-inline":
            start, _ = self._tag(0).find(text, start)
            return _Body((), start, self._tag(1).find(text, start)[1])
        start, end = _bracketed(text, start)
        body = text[start:end]
        if field.content == "python-call-list":
            dialect = syntax.PYTHON_REPR if "'" in body else syntax.PYTHON
            dialect = dialect if self._python_words else syntax.Dialect(quote=dialect.quote)
            return _Body(syntax.array(syntax.python_call(syntax.Literal(dialect))), start, end)
        if not self._named_in_opener:
            return _Body(self._envelopes(body), start, end)
        if not (delimiters := field.content_args.string_delims):
            return _Body(syntax.json_body(self._dialect()), start, end)
        opener, closer = delimiters[0]
        if opener != closer or len(opener) == 1 or not field.content_args.unquoted_keys:
            raise ValueError(
                f"`fields.{_FIELD}.content_args.string_delims` must be one token on both sides, "
                "with `unquoted_keys`"
            )
        return _Body(syntax.delimited_object(opener), start, end)

    def _dialect(self) -> syntax.Dialect:
        return syntax.COMPACT_JSON if '":"' in self._text else syntax.JSON

    def _envelopes(self, body: str) -> Node:
        """One JSON object that holds a name and arguments, or an array of them."""
        name, arguments = (source.removeprefix("content.") for source in self._field.sources)
        try:
            found = json.loads(body)
        except (ValueError, RecursionError):
            found = None
        members = found[0] if self._field.transform_each and isinstance(found, list) else found
        if not isinstance(members, dict) or members.get(name) not in NAMES:
            raise ValueError(f"`fields.{_FIELD}.transform` finds no name in {body[:200]!r}")
        id = next((key for key, value in members.items() if value in (IDS.new("", 0), "0")), None)
        if id and members[id] == "0":
            self.ids = Ids("{index}", strict=True)
        envelope = syntax.envelope(name, arguments, id=id, dialect=self._dialect())
        if not self._field.transform_each:
            return envelope
        opener, closer = body[: body.index("{")], body[body.rindex("}") + 1 :]
        return syntax.array(envelope, opener, "," + (opener[1:] or " "), closer)

    def _tag(self, index: int) -> FieldAnchor:
        key, value = list(ARGUMENTS.items())[index]
        pattern, captures = self._field.content_args.tag_pattern, {"key": key, "value": value}
        anchor = FieldAnchor.of(f"fields.{_FIELD}.content_args.tag", None, pattern or "", captures)
        if len(anchor.spellings) > 1:
            anchor.refuse("has alternatives")
        found = [word for spelling in anchor.unconditional().spellings for word in words(spelling)]
        if not (key in found[1:] and value in found[found.index(key) + 2 : -1]):
            anchor.refuse("must have fixed text before, between and after `key` and `value`")
        return anchor

    def _tags(self, body: _Body, tail: str) -> Node:
        """Arguments as a raw value between tags each, and the rest of the call."""
        start, end = self._tag(0).find(self._text, body.start)
        key, value = next(iter(ARGUMENTS.items()))
        opener, _, rest = self._text[start:end].partition(key)
        middle, _, closer = rest.partition(value)
        between = self._text[end : self._tag(1).find(self._text, end)[0]]
        layout = ""
        if not between.strip() and tail.startswith(between):
            layout, between, tail = between, "", tail.removeprefix(between)

        frame = trailing_space(middle) if trailing_space(middle) == leading_space(closer) else ""
        *after_key, before_value = split(middle.removesuffix(frame))
        ending = self._fixed(tail)
        if not tail.strip():
            self._closer.refuse("must end a call of tags with a marker")
        followers = (split(opener)[0], next(marker for marker in split(tail) if marker.strip()))
        raw = syntax.Raw(python_words=self._python_words)
        value_node = syntax.raw_value(before_value, raw, closer.strip(), followers, frame, layout)
        argument = (self._fixed(opener), KEY, tuple(after_key), value_node, layout)
        return syntax.Arguments(argument, self._fixed(between)), ending


def _bracketed(text: str, after: int) -> tuple[int, int]:
    """The first stretch in brackets. A sample has none inside its strings."""
    brackets, depth = list(_BRACKET.finditer(text, after)), 0
    for bracket in brackets:
        depth += 1 if bracket[0] in "[{" else -1
        if not depth:
            return brackets[0].start(), bracket.end()
    raise ValueError(f"`fields.{_FIELD}.content` does not fit {text[after : after + 200]!r}")


def _as_first(text: str) -> str:
    """The second call's markup, as the first call would have it."""
    return text.replace(NAMES[1], NAMES[0]).replace(IDS.new("", 1), IDS.new("", 0))


def _tokens(text: str) -> list[str]:
    return _TOKEN.findall(text)


def _shared(left: list[str], right: list[str]) -> list[str]:
    """What two lists start with."""
    pairs = takewhile(lambda pair: pair[0] == pair[1], zip(left, right, strict=False))
    return [token for token, _ in pairs]
