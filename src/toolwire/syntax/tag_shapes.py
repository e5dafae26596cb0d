"""Shapes of calls whose values stand raw between tags."""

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
    Repaired,
    Repeat,
    Word,
    either,
    fixed_text,
)
from toolwire.syntax.tolerance import also, doubled, lost, missing, misspelt, tolerated

Tags = tuple[str, str]
"""An opener and its closer, each with its layout."""


def attribute(before: str, word: Word) -> Node:
    """`before"word"`, or with single quotes, or none."""
    return also((before + '"', word, '"'), (before + "'", word, "'"), (before, word))


def value_closer(closer: str, followers: tuple[str, ...], frame: str = "") -> Node:
    """A raw value's closer, which may be missing before one of the tags that follow it."""
    tag = closer.strip()
    leads = dict.fromkeys(("", frame, "\n"))
    aheads = [Ahead(lead + follower.strip()) for lead in leads for follower in followers]
    spellings = also(Marker(frame + tag), Marker(tag)) if frame else tag
    return either(spellings, *(missing(tag, ahead) for ahead in aheads)), closer.removeprefix(tag)


def raw_value(
    opener: str, raw: Raw, closer: str, followers: tuple[str, ...], frame: str = ""
) -> Node:
    """A raw value. One `frame` on each side, where present, is not part of it."""
    rest = (raw, value_closer(closer, followers, frame))
    if not frame:
        return Marker(opener), rest
    crlf = frame.replace("\n", "\r\n")
    return either(
        (also(Marker(opener + frame), Marker(opener)), rest),
        Accepted((Marker(opener + crlf), raw, value_closer(closer, followers, crlf))),
    )


def section(tags: Tags, call: Node, between: str = "", misspellings: tuple[Tags, ...] = ()) -> Node:
    """All of a turn's calls between two markers."""
    opener, closer = tags
    stray = tolerated(Word("stray"))
    calls = (stray, Repeat((call, stray), between))
    start = misspelt(opener, *(wrong for wrong, _ in misspellings))
    end = misspelt(closer, *(wrong for _, wrong in misspellings))
    return either(
        (start, doubled(opener), calls, end, doubled(closer)),
        missing(opener, (call, tolerated(closer))),
        Accepted(opener + closer),
    )


def _on_a_line(tag: str) -> Node:
    return either(tag, Repaired("\\n" + tag, "a backslash and n stand for a newline"))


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
    closer = value_closer(value[1], (key[0], call[1]))
    # A key with no value leads nowhere, or else the markup after it would be taken for its value.
    no_value = Accepted((either(*map(Ahead, (key[0], *call))), either()))
    # The first key cannot lack its opener, because nothing else would end the name.
    unopened = missing(key[0], Repeat((KEY, key[1], after_key, value[0], Raw(), closer)))
    argument = (
        _on_a_line(key[0]),
        KEY,
        either((key[1], doubled(key[1])), missing(key[1], Ahead(value[0]))),
        after_key,
        either(
            (_on_a_line(value[0]), Raw(), closer), missing(value[0], (Raw(), value[1])), no_value
        ),
        either((), unopened),
    )
    named = (NAME, after_name, also(Arguments(argument, between), json_object()), before_closer)
    body = either(*filter(None, (default_body, named, other_body)))
    end = either(_on_a_line(call[1]), missing(call[1], Ahead(call[0].strip())))
    return Call((call[0], doubled(call[0]), body, end)), doubled(call[1])


def wrapped(
    tags: tuple[Node, Node], opener: str, body: Node, closer: Node, other_body: Node = ()
) -> Node:
    """One call in a wrapper of its own: `body`, which starts with `opener`, or `other_body`."""
    before, after = tags
    next_call = either(_ahead(before), _ahead(opener))
    end = either((closer, doubled(closer), lost(after)), missing(closer, either(after, next_call)))
    inside = either((body, end), *([(other_body, lost(after))] if other_body else []))
    call = either((before, doubled(before), inside), missing(before, (body, end)))
    return Call(call), doubled(after)


def function(
    wrapper: Tags,
    raw: Raw = Raw(),
    *,
    layout: Node = "\n",
    frame: str = "\n",
    other_body: Node = (),
) -> Node:
    """`<function=name><parameter=key>…</parameter>…</function>` in a wrapper."""
    followers = ("<parameter=", "</function>", wrapper[1])
    value = raw_value(">", raw, "</parameter>", followers, frame)
    if frame:
        unclosed = (Marker(frame), raw, value_closer("</parameter>", followers, frame))
        value = either(value, missing(">", unclosed))
    body = ("<function=", NAME, ">", layout, Arguments(("<parameter=", KEY, value, layout)))
    return wrapped(
        ((wrapper[0], layout), wrapper[1]), "<function=", body, ("</function>", layout), other_body
    )


def parameters(
    prefix: str, followers: tuple[str, ...], layout: str = "\n", frame: str = ""
) -> Arguments:
    """`<parameter name="key">…</parameter>`, repeated, each tag's name after `prefix`."""
    opener = f"<{prefix}parameter name="
    closer = f"</{prefix}parameter>{layout}"
    value = raw_value(">", Raw(), closer, (opener, *followers), frame)
    return Arguments((attribute(opener, KEY), value))


def invoke(prefix: str = "", layout: str = "\n", frame: str = "") -> tuple[Node, str]:
    """`<invoke name="name">` with its parameters, and its closer."""
    closer = f"</{prefix}invoke>"
    opener = (attribute(f"<{prefix}invoke name=", NAME), ">" + layout)
    return (opener, parameters(prefix, (closer,), layout, frame)), closer


def invoke_section(tags: Tags, prefix: str = "") -> Node:
    body, closer = invoke(prefix)
    end = closer_before(closer, tags[1], f"<{prefix}invoke name=")
    return section(tags, (Call((body, end)), doubled(closer)), "\n")


def closer_before(closer: str, *followers: Node) -> Node:
    """A call's closer, which may be missing before one of `followers`."""
    return either(closer, *(missing(closer, _ahead(follower)) for follower in followers))


def _ahead(node: Node) -> Ahead:
    return Ahead(fixed_text(node).strip())


def flagged_invoke_section(prefix: str, name: str, misspellings: tuple[str, ...] = ()) -> Node:
    """A section of `invoke` calls whose parameters say `string="true"` or `string="false"`."""
    tags = (f"<{prefix}{name}>\n", f"\n</{prefix}{name}>")
    start, closer = f"<{prefix}invoke name=", f"\n</{prefix}invoke>"
    opener = f"<{prefix}parameter name="
    end = value_closer(f"</{prefix}parameter>", (opener, closer))
    value = either(
        (' string="true">', Raw(STRING)),
        (' string="false">', Raw(SCALAR | CONTAINER)),
        Accepted((">", Raw())),
    )
    arguments = also(Arguments((attribute(opener, KEY), value, end), "\n"), json_object())
    body = also((">\n", arguments, closer_before(closer, tags[1], start)), "/>")
    call = (Call((attribute(start, NAME), body)), doubled(closer))
    wrong = tuple((f"<{prefix}{other}>", f"</{prefix}{other}>") for other in misspellings)
    return section(tags, call, "\n", wrong)
