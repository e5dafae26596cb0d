"""What the field `tool_calls` holds between its anchors: where a sample has that, and its shape."""

import json
import re
from typing import NamedTuple

from msgspec import structs

from toolwire import syntax
from toolwire.detection.response_template.anchors import FieldAnchor, words
from toolwire.detection.response_template.fields import CALLS_KEY, CallsField
from toolwire.detection.response_template.markup import leading_space, split, trailing_space
from toolwire.detection.response_template.samples import ARGUMENTS, IDS, NAMES
from toolwire.syntax import KEY, Dialect, Ids, Node

_BRACKET = re.compile(r"[\[\]{}]")


class CallsBody(NamedTuple):
    node: Node
    start: int
    end: int
    ids: Ids = Ids()


def body_in(text: str, start: int, field: CallsField, python_words: bool) -> CallsBody:
    """The body after the opener that ends at `start`. `python_words` is as `Raw` has it."""
    if field.content == "xml-inline":
        return _tags(text, start, field, syntax.Raw(python_words=python_words))
    start, end = _bracketed(text, start)
    body = text[start:end]
    if field.content == "python-call-list":
        dialect = syntax.PYTHON if python_words else syntax.JSON
        value = syntax.Literal(structs.replace(dialect, quote="'" if "'" in body else '"'))
        return CallsBody(syntax.array(syntax.python_call(value)), start, end)
    dialect = syntax.COMPACT_JSON if '":"' in body else syntax.JSON
    if not field.named_in_opener:
        node, ids = _envelopes(body, field, dialect)
        return CallsBody(node, start, end, ids)
    if field.content_args.string_delims:
        return CallsBody(_delimited(field), start, end)
    following = split(text[end:].strip())[:1]
    is_closed = following and following != split(text.strip())[:1]  # Or the next call opens.
    node = syntax.json_body(dialect) if is_closed else syntax.last_json_body()
    return CallsBody(node, start, end)


def _bracketed(text: str, after: int) -> tuple[int, int]:
    """The first stretch in brackets. A sample has none inside its strings."""
    brackets, depth = list(_BRACKET.finditer(text, after)), 0
    for bracket in brackets:
        depth += 1 if bracket[0] in "[{" else -1
        if not depth:
            return brackets[0].start(), bracket.end()
    raise ValueError(f"`{CALLS_KEY}.content` does not fit {text[after : after + 200]!r}")


def _delimited(field: CallsField) -> Node:
    [(opener, closer)] = field.content_args.string_delims
    if opener != closer or len(opener) == 1 or not field.content_args.unquoted_keys:
        raise ValueError(
            f"`{CALLS_KEY}.content_args.string_delims` must be one token on both sides, "
            "with `unquoted_keys`"
        )
    return syntax.delimited_object(opener)


def _envelopes(body: str, field: CallsField, dialect: Dialect) -> tuple[Node, Ids]:
    """One JSON object that holds a name and arguments, or an array of them."""
    name, arguments = (source.removeprefix("content.") for source in field.sources)
    try:
        found = json.loads(body)
    except (ValueError, RecursionError):
        found = None
    members = found[0] if field.transform_each and found and isinstance(found, list) else found
    if not isinstance(members, dict) or members.get(name) not in NAMES:
        raise ValueError(f"`{CALLS_KEY}.transform` finds no name in {body[:200]!r}")
    # A template writes the id that it is given, or numbers the calls itself.
    id = next((key for key, value in members.items() if value in (IDS.new("", 0), "0")), None)
    ids = Ids("{index}", strict=True) if id and members[id] == "0" else Ids()
    envelope = syntax.envelope(name, arguments, id=id, dialect=dialect)
    if not field.transform_each:
        return envelope, ids
    opener, closer = body[: body.index("{")], body[body.rindex("}") + 1 :]
    return syntax.array(envelope, opener, "," + (opener[1:] or " "), closer), ids


def _tags(text: str, after: int, field: CallsField, raw: syntax.Raw) -> CallsBody:
    """Each argument is a key and a raw value between markers."""
    if not field.named_in_opener:
        raise ValueError(f"`{CALLS_KEY}.transform` must take the name from the opener")
    (key, value), second = ARGUMENTS.items()
    start, first_end = _tag(field, key, value).find(text, after)
    second_start, end = _tag(field, *second).find(text, first_end)
    opener, _, rest = text[start:first_end].partition(key)
    middle, _, closer = rest.partition(value)
    between, layout = text[first_end:second_start], ""
    if not between.strip() and text.startswith(between, end):  # It follows the last one too.
        between, layout, end = "", between, end + len(between)
    if not (following := split(text[end:].strip())):
        raise ValueError(f"`{CALLS_KEY}.close` is needed after tags")

    frame = trailing_space(middle) if trailing_space(middle) == leading_space(closer) else ""
    *after_key, before_value = split(middle.removesuffix(frame))
    followers = (split(opener)[0], following[0])
    value_node = syntax.raw_value(before_value, raw, closer.strip(), followers, frame, layout)
    argument = (*split(opener), KEY, *after_key, value_node, layout)
    return CallsBody(syntax.Arguments(argument, tuple(split(between))), start, end)


def _tag(field: CallsField, key: str, value: str) -> FieldAnchor:
    pattern, captures = field.content_args.tag_pattern or "", {"key": key, "value": value}
    anchor = FieldAnchor.of(f"{CALLS_KEY}.content_args.tag", None, pattern, captures)
    if len(anchor.unconditional().spellings) > 1:
        anchor.refuse("has alternatives")
    found = words("".join(anchor.spellings))
    if not (key in found[1:] and value in found[found.index(key) + 2 : -1]):
        anchor.refuse("must have fixed text before, between and after `key` and `value`")
    return anchor
