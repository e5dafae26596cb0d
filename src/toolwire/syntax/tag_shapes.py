"""Shapes of calls whose values stand raw between tags."""

from __future__ import annotations

from toolwire.syntax.annotations import checked
from toolwire.syntax.literal_shapes import json_object
from toolwire.syntax.nodes import (
    CONTAINER,
    KEY,
    NAME,
    SCALAR,
    STRING,
    Accepted,
    Ahead,
    Arguments,
    Call,
    Marker,
    Node,
    Raw,
    Repeat,
    Word,
    either,
    fixed_text,
)
from toolwire.syntax.tolerance import also, missing, tolerated

Tags = tuple[str, str]
"""An opener and its closer, each with its layout."""


@checked
def attribute(before: str, word: Word) -> Node:
    """`before"word"`, or with single quotes, or none."""
    return also((before + '"', word, '"'), (before + "'", word, "'"), (before, word))


@checked
def value_closer(closer: str, followers: tuple[str, ...], frame: str = "", line: str = "") -> Node:
    """A raw value's closer, which may be missing before one of the tags that follow it.

    `line` is the layout that such a tag has before it.
    """
    tag = closer.strip()
    leads = dict.fromkeys(("", frame, line or closer.removeprefix(tag)))
    aheads = [Ahead(lead + follower.strip()) for lead in leads for follower in followers]
    spellings = also(Marker(frame + tag), Marker(tag)) if frame else tag
    return either(spellings, *(missing(tag, ahead) for ahead in aheads)), closer.removeprefix(tag)


@checked
def closer_before(closer: Node, *followers: Node) -> Node:
    """A call's closer. Where it is missing, one of `followers` shows that the last value ended."""
    aheads = (Ahead(fixed_text(follower).strip()) for follower in followers)
    return either(closer, *(missing(closer, ahead) for ahead in aheads))


@checked
def raw_value(
    opener: str, raw: Raw, closer: str, followers: tuple[str, ...], frame: str = "", line: str = ""
) -> Node:
    """A raw value. One `frame` on each side, where present, is not part of it."""
    rest = (raw, value_closer(closer, followers, frame, line))
    if not frame:
        return Marker(opener), rest
    crlf = frame.replace("\n", "\r\n")
    return either(
        (also(Marker(opener + frame), Marker(opener)), rest),
        Accepted((Marker(opener + crlf), raw, value_closer(closer, followers, crlf))),
    )


@checked
def section(tags: Tags, call: Node, between: str = "") -> Node:
    """All of a turn's calls between two markers. A call streams without the first one, too."""
    opener, closer = tags
    stray = tolerated(Word("stray"))
    return either(
        (opener, stray, also((Repeat((call, stray), between), closer), closer)),
        missing(opener, (call, tolerated(closer))),
    )


@checked
def pairs(
    call: Tags,
    key: Tags,
    value: Tags,
    *,
    after_name: Node = (),
    after_key: Node = (),
    between: Node = (),
    before_closer: str = "",
    default_body: Node = (),
    other_body: Node = (),
) -> Node:
    """`<call>name<key>…</key><value>…</value>…</call>`.

    The tags may hold another body instead. The renderer prefers a `default_body` to the pairs.
    """
    closer = value_closer(value[1], (key[0], call[1]), line=before_closer)
    argument = (key[0], KEY, key[1], after_key, value[0], Raw(), closer)
    named = (NAME, after_name, also(Arguments(argument, between), json_object()), before_closer)
    body = either(*filter(None, (default_body, named, other_body)))
    return Call((call[0], body, closer_before(call[1], call[0])))


@checked
def wrapped(tags: tuple[Node, Node], opener: str, body: Node, other_body: Node = ()) -> Node:
    """One call in a wrapper of its own: `body`, which starts with `opener`, or `other_body`."""
    before, after = tags
    end = closer_before(after, before, opener)
    inside = either(body, other_body) if other_body else body
    return Call(either((before, inside, end), missing(before, (body, tolerated(after)))))


@checked
def function(
    wrapper: Tags,
    raw: Raw = Raw(),
    *,
    layout: Node = "\n",
    frame: str = "\n",
    other_body: Node = (),
) -> Node:
    """`<function=name><parameter=key>…</parameter>…</function>` in a wrapper."""
    value = raw_value(
        ">", raw, "</parameter>", ("<parameter=", "</function>"), frame, fixed_text(layout)
    )
    arguments = Arguments(("<parameter=", KEY, value, layout))
    closer = closer_before(("</function>", layout), *wrapper, "<function=")
    body = ("<function=", NAME, ">", layout, arguments, closer)
    return wrapped(((wrapper[0], layout), wrapper[1]), "<function=", body, other_body)


@checked
def parameters(prefix: str, layout: str = "\n", frame: str = "", closer: str = "") -> Arguments:
    """`<parameter name="key">…</parameter>`, repeated up to `closer`, each tag after `prefix`."""
    opener = f"<{prefix}parameter name="
    followers = (opener, closer or f"</{prefix}invoke>")
    value = raw_value(">", Raw(), f"</{prefix}parameter>{layout}", followers, frame)
    return Arguments((attribute(opener, KEY), value))


@checked
def invoke(
    followers: tuple[str, ...],
    prefix: str = "",
    layout: str = "\n",
    frame: str = "",
    name: Word = NAME,
) -> Node:
    """`<invoke name="name">` with its parameters and its closer; see `closer_before`."""
    opener = f"<{prefix}invoke name="
    closer = closer_before(f"</{prefix}invoke>", opener, *followers)
    return attribute(opener, name), ">" + layout, parameters(prefix, layout, frame), closer


@checked
def invoke_section(tags: Tags, prefix: str = "") -> Node:
    return section(tags, Call(invoke(tags[1:], prefix)), "\n")


@checked
def flagged_invoke_section(prefix: str, name: str) -> Node:
    """A section of `invoke` calls whose parameters say `string="true"` or `string="false"`."""
    tags = (f"<{prefix}{name}>\n", f"\n</{prefix}{name}>")
    start, closer = f"<{prefix}invoke name=", f"\n</{prefix}invoke>"
    opener = f"<{prefix}parameter name="
    value = either(
        (' string="true">', Raw(STRING)),
        (' string="false">', Raw(SCALAR | CONTAINER)),
        Accepted((">", Raw())),
    )
    end = value_closer(f"</{prefix}parameter>", (opener, closer), line="\n")
    arguments = also(Arguments((attribute(opener, KEY), value, end), "\n"), json_object())
    body = also((">\n", arguments, closer_before(closer, start, tags[1])), "/>")
    return section(tags, Call((attribute(start, NAME), body)), "\n")
